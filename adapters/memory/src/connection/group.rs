//! One group: its queue, and how its members share it.

use std::{collections::VecDeque, sync::Arc};

use anymq_core::{Group, GroupSpec, Inbound, Lease, QueueMessage};
use slab::Slab;
use tokio::sync::Notify;

type Stored = (u64, QueueMessage);

pub(crate) struct GroupState {
    pub(crate) name: Option<Group>,
    pub(crate) ordered: bool,
    /// One queue per priority, each in publish order.
    waiting: [VecDeque<Stored>; 10],
    /// A bit for each of those queues that is not empty.
    filled: u16,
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
    /// By their tokens' positions.
    unacked: Slab<Stored>,
}

impl Member {
    pub(crate) fn new(lease: Lease, wake: Arc<Notify>, prefetch: usize) -> Self {
        Self { lease, wake, prefetch, fresh: VecDeque::new(), unacked: Slab::new() }
    }

    pub(crate) fn take_no_more(&mut self) {
        self.prefetch = 0;
    }

    fn give(&mut self, (position, message): Stored) {
        let place = self.unacked.insert((position, message.clone()));
        self.fresh.push_back(Inbound::new(message, self.lease.token(place as u64)));
        if self.fresh.len() == 1 {
            self.wake.notify_one();
        }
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
        Self { name, ordered, waiting: Default::default(), filled: 0, members: Vec::new(), turn: 0, len: 0 }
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
        // While anything waits, no member has room.
        match (self.filled == 0).then(|| self.next_with_room()).flatten() {
            Some(at) => self.members[at].give((position, message)),
            None => self.queue_for(&message).push_back((position, message)),
        }
    }

    pub(crate) fn join(&mut self, member: Member) {
        self.members.push(member);
        self.dispatch();
    }

    /// Puts the member's unacked messages back where they were.
    pub(crate) fn leave(&mut self, lease: &Lease) {
        let Some(at) = self.members.iter().position(|member| member.lease.id() == lease.id()) else { return };
        let mut unacked: Vec<_> = self.members.remove(at).unacked.drain().collect();
        unacked.sort_unstable_by_key(|(position, _)| *position);
        for (position, message) in unacked.into_iter().rev() {
            let queue = self.queue_for(&message);
            queue.insert(queue.partition_point(|(earlier, _)| *earlier < position), (position, message));
        }
        self.dispatch();
    }

    /// Whether the ack was for a member of this group.
    pub(crate) fn ack(&mut self, lease: &Lease, position: u64) -> bool {
        let Some(member) = self.member(lease) else { return false };
        self.len -= usize::from(member.unacked.try_remove(position as usize).is_some());
        self.dispatch();
        true
    }

    /// The queue that the message is about to be put in.
    fn queue_for(&mut self, message: &QueueMessage) -> &mut VecDeque<Stored> {
        let priority = if self.ordered || self.name.is_none() { 0 } else { message.priority().min(9) };
        self.filled |= 1 << priority;
        &mut self.waiting[usize::from(priority)]
    }

    /// Members take turns. In an ordered group only the oldest gets anything, as on AMQP.
    fn next_with_room(&mut self) -> Option<usize> {
        let active = if self.ordered { self.members.len().min(1) } else { self.members.len() };
        let first = self.turn.min(active);
        let has_room = |&at: &usize| self.members[at].unacked.len() < self.members[at].prefetch;
        (first..active).chain(0..first).find(has_room).inspect(|at| self.turn = at + 1)
    }

    fn dispatch(&mut self) {
        while let Some(priority) = self.filled.checked_ilog2()
            && let Some(at) = self.next_with_room()
        {
            let queue = &mut self.waiting[priority as usize];
            queue.pop_front().into_iter().for_each(|stored| self.members[at].give(stored));
            self.filled &= !(u16::from(queue.is_empty()) << priority);
        }
    }
}
