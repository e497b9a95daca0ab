//! One group: its queue, and how its members share it.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use anymq_core::{Group, GroupSpec, Inbound, Lease, QueueMessage};
use tokio::sync::Notify;

type Stored = (u64, QueueMessage);

pub(crate) struct GroupState {
    pub(crate) name: Option<Group>,
    pub(crate) ordered: bool,
    /// One queue per priority, each in publish order.
    waiting: [VecDeque<Stored>; 10],
    members: Vec<Member>,
    turn: usize,
    /// Messages that are waiting or unacked.
    len: usize,
}

pub(crate) struct Member {
    lease: Lease,
    wake: Arc<Notify>,
    prefetch: usize,
    /// Given to this member, and not yet received by it.
    pub(crate) fresh: VecDeque<Inbound>,
    unacked: BTreeMap<u64, QueueMessage>,
}

impl Member {
    pub(crate) fn new(lease: Lease, wake: Arc<Notify>, prefetch: usize) -> Self {
        Self { lease, wake, prefetch, fresh: VecDeque::new(), unacked: BTreeMap::new() }
    }

    pub(crate) fn take_no_more(&mut self) {
        self.prefetch = 0;
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.lease.revoke();
        self.wake.notify_one();
    }
}

impl GroupState {
    pub(crate) fn new(spec: &GroupSpec) -> Self {
        let (name, ordered) = (spec.group().cloned(), spec.ordered());
        Self { name, ordered, waiting: Default::default(), members: Vec::new(), turn: 0, len: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub(crate) fn member(&mut self, lease: &Lease) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.lease.id() == lease.id())
    }

    pub(crate) fn wake_members(&self) {
        self.members.iter().for_each(|member| member.wake.notify_one());
    }

    pub(crate) fn push(&mut self, position: u64, message: QueueMessage) {
        self.len += 1;
        self.queue_for(&message).push_back((position, message));
        self.dispatch();
    }

    pub(crate) fn join(&mut self, member: Member) {
        self.members.push(member);
        self.dispatch();
    }

    /// Puts the member's unacked messages back where they were.
    pub(crate) fn leave(&mut self, lease: &Lease) {
        let Some(at) = self.members.iter().position(|member| member.lease.id() == lease.id()) else { return };
        let unacked = std::mem::take(&mut self.members.remove(at).unacked);
        for (position, message) in unacked.into_iter().rev() {
            let queue = self.queue_for(&message);
            queue.insert(queue.partition_point(|(earlier, _)| *earlier < position), (position, message));
        }
        self.dispatch();
    }

    /// Whether the ack was for a member of this group.
    pub(crate) fn ack(&mut self, lease: &Lease, position: u64) -> bool {
        let Some(member) = self.member(lease) else { return false };
        self.len -= usize::from(member.unacked.remove(&position).is_some());
        self.dispatch();
        true
    }

    fn queue_for(&mut self, message: &QueueMessage) -> &mut VecDeque<Stored> {
        let priority = if self.ordered || self.name.is_none() { 0 } else { message.priority().min(9) };
        &mut self.waiting[usize::from(priority)]
    }

    /// Deals messages in turn to members with room. In an ordered group only the oldest member gets any, as on AMQP.
    fn dispatch(&mut self) {
        let active = if self.ordered { self.members.len().min(1) } else { self.members.len() };
        loop {
            let has_room = |&at: &usize| self.members[at].unacked.len() < self.members[at].prefetch;
            let Some(at) = (0..active).map(|step| (self.turn + step) % active).find(has_room) else { return };
            let Some((position, message)) = self.waiting.iter_mut().rev().find_map(VecDeque::pop_front)
            else {
                return;
            };
            let member = &mut self.members[at];
            member.unacked.insert(position, message.clone());
            member.fresh.push_back(Inbound::new(message, member.lease.token(position)));
            if member.fresh.len() == 1 {
                member.wake.notify_one();
            }
            self.turn = at + 1;
        }
    }
}
