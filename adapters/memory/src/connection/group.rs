//! One group: its queue, and how its members share it.
//!
//! A message is assigned to a member as soon as one has room. So while any message waits, no active member has room.
//! An ack makes room once it has been counted.

use std::collections::VecDeque;

use anymq_core::{Group, GroupSpec, Lease, QueueMessage};

use super::{member::Member, received::StoredMessage, spent::Spent};
use crate::like::Like;

const MAX_PRIORITY: u8 = 9;

pub(crate) struct GroupState {
    /// `None` for the group of a broadcast subscriber, which is its only member.
    pub(crate) name: Option<Group>,
    pub(super) ordered: bool,
    /// Ordered groups and broadcasts ignore priority.
    by_priority: bool,
    /// The messages that no member holds: one queue per priority, each in publish order.
    waiting: [VecDeque<StoredMessage>; MAX_PRIORITY as usize + 1],
    /// Bit `n` is set while `waiting[n]` is not empty.
    waiting_priorities: u16,
    /// The oldest comes first.
    members: Vec<Member>,
    /// The index at which the search for a member with room begins.
    next_member: usize,
    backlog: usize,
    /// It is emptied whenever the backlog is.
    pub(super) spent: Spent,
}

impl GroupState {
    pub(super) fn new(spec: &GroupSpec, like: Like) -> Self {
        Self {
            name: spec.group().cloned(),
            ordered: spec.ordered(),
            by_priority: like.has_priority() && !spec.ordered() && spec.group().is_some(),
            waiting: Default::default(),
            waiting_priorities: 0,
            members: Vec::new(),
            next_member: 0,
            backlog: 0,
            spent: Spent::default(),
        }
    }

    /// How many messages are waiting or unacked, as of the last count of acks.
    pub(crate) fn backlog(&self) -> usize {
        self.backlog
    }

    pub(crate) fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    pub(crate) fn member_count(&self) -> usize {
        self.members.len()
    }

    pub(crate) fn unacked_count(&self) -> usize {
        self.members.iter().map(Member::held).sum()
    }

    /// The first messages of the backlog, in publish order.
    pub(crate) fn oldest(&self, count: usize) -> Vec<QueueMessage> {
        let waiting = self.waiting.iter().flat_map(|queue| queue.iter().take(count).cloned());
        let mut all: Vec<_> = self.members.iter().flat_map(Member::unacked).chain(waiting).collect();
        all.sort_by_key(|stored| stored.sequence);
        all.into_iter().take(count).map(|stored| stored.message).collect()
    }

    /// Drops the backlog of a group that has no members.
    pub(crate) fn clear(&mut self) {
        self.waiting = Default::default();
        self.waiting_priorities = 0;
        self.backlog = 0;
        self.spent.clear();
    }

    pub(crate) fn member(&mut self, lease: &Lease) -> Option<&mut Member> {
        self.members.iter_mut().find(|member| member.has_lease(lease))
    }

    pub(crate) fn join(&mut self, member: Member) {
        self.members.push(member);
        self.assign_waiting();
    }

    /// Removes the member with this lease, if it is here, and puts its uncommitted messages back where they were.
    pub(super) fn leave(&mut self, lease: &Lease) {
        let Some(index) = self.members.iter().position(|member| member.has_lease(lease)) else { return };
        let member = self.members.remove(index);
        self.backlog -= member.held();
        // The newest goes first, so that each is inserted near the front of its queue, which is cheap.
        for stored in member.into_uncommitted().into_iter().rev() {
            self.backlog += 1;
            let queue = self.queue_to_fill(&stored.message);
            let place = queue.partition_point(|other| other.sequence < stored.sequence);
            queue.insert(place, stored);
        }
        self.assign_waiting();
    }

    /// Changes how many messages the member with this lease may hold, if it is here.
    pub(super) fn set_window(&mut self, lease: &Lease, window: usize) {
        if let Some(member) = self.member(lease) {
            member.set_window(window);
            self.count_acks(|member| member.has_lease(lease));
        }
    }

    pub(super) fn wake_members(&self) {
        for member in &self.members {
            member.wake();
        }
    }

    pub(super) fn push(&mut self, stored: StoredMessage) {
        self.backlog += 1;
        if self.waiting_priorities == 0
            && let Some(index) = self.next_member_with_room()
        {
            self.members[index].assign(stored);
        } else {
            self.queue_to_fill(&stored.message).push_back(stored);
        }
    }

    /// Takes the acks of the chosen members off the backlog, and fills the room that they have made.
    pub(super) fn count_acks(&mut self, is_chosen: impl Fn(&Member) -> bool) {
        for member in self.members.iter_mut().filter(|member| is_chosen(member)) {
            self.backlog -= member.count_acks(&mut self.spent);
        }
        if self.backlog == 0 {
            self.spent.clear();
        }
        self.assign_waiting();
    }

    pub(super) fn await_ack(&self) {
        self.members.iter().for_each(Member::await_ack);
    }

    /// The queue that the caller must put this message in.
    fn queue_to_fill(&mut self, message: &QueueMessage) -> &mut VecDeque<StoredMessage> {
        let priority = if self.by_priority { message.priority().min(MAX_PRIORITY) } else { 0 };
        self.waiting_priorities |= 1 << priority;
        &mut self.waiting[usize::from(priority)]
    }

    /// Goes round robin over the active members. In an ordered group only the oldest is active, as on RabbitMQ.
    fn next_member_with_room(&mut self) -> Option<usize> {
        let active = if self.ordered { self.members.len().min(1) } else { self.members.len() };
        let first = self.next_member.min(active);
        let index = (first..active).chain(0..first).find(|&index| self.members[index].has_room())?;
        self.next_member = index + 1;
        Some(index)
    }

    /// Assigns waiting messages, the highest priority first, until none is left or no member has room.
    fn assign_waiting(&mut self) {
        while let Some(priority) = self.waiting_priorities.checked_ilog2()
            && let Some(index) = self.next_member_with_room()
        {
            let queue = &mut self.waiting[priority as usize];
            if let Some(stored) = queue.pop_front() {
                self.members[index].assign(stored);
            }
            if queue.is_empty() {
                self.waiting_priorities &= !(1 << priority);
            }
        }
    }
}
