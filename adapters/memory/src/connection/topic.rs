//! One topic: its groups and its delayed messages.

use std::collections::{BTreeMap, VecDeque};

use anymq_core::{GroupSpec, Lease, Position, QueueMessage, Result, Start};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{clock::Clock, group::GroupState, member::Member, received::StoredMessage};
use crate::like::Like;

pub(crate) struct SharedTopic {
    state: Mutex<TopicState>,
    /// Wakes the publishers that wait for room in a full group.
    pub(crate) has_room: Notify,
}

impl SharedTopic {
    /// It keeps its last `max_history` messages for a replay.
    pub(super) fn new(like: Like, max_history: usize) -> Self {
        Self {
            state: Mutex::new(TopicState { like, max_history, ..TopicState::default() }),
            has_room: Notify::new(),
        }
    }

    /// The state, with every ack counted.
    pub(crate) fn lock(&self) -> MutexGuard<'_, TopicState> {
        let mut state = self.state.lock();
        state.count_acks(|_| true);
        state
    }

    /// The state as it is, in which groups and members may seem fuller than they are. This takes no member's lock.
    pub(crate) fn lock_uncounted(&self) -> MutexGuard<'_, TopicState> {
        self.state.lock()
    }
}

#[derive(Default)]
pub(crate) struct TopicState {
    /// Durable groups, and a nameless one for each broadcast subscriber.
    pub(crate) groups: Vec<GroupState>,
    /// By due time, then by sequence.
    delayed: BTreeMap<(u64, u64), QueueMessage>,
    last_sequence: u64,
    /// How many messages have gone to the groups.
    pub(crate) appended: u64,
    like: Like,
    /// The last of those, oldest first.
    history: VecDeque<StoredMessage>,
    max_history: usize,
}

impl TopicState {
    /// Gives every group a copy.
    pub(crate) fn append(&mut self, message: QueueMessage) {
        let stored = StoredMessage { sequence: self.next_sequence(), message };
        self.appended += 1;
        if self.max_history > 0 {
            if self.history.len() == self.max_history {
                self.history.pop_front();
            }
            self.history.push_back(stored.clone());
        }
        // The last group gets the original, which saves a clone.
        if let Some((last, others)) = self.groups.split_last_mut() {
            for group in others {
                group.push(stored.clone());
            }
            last.push(stored);
        }
    }

    /// An acked message for a publisher to drop, once it has unlocked the topic.
    pub(crate) fn take_spent(&mut self) -> Option<QueueMessage> {
        self.groups.iter_mut().find_map(|group| group.spent.pop())
    }

    pub(crate) fn clear_spent(&mut self) {
        self.groups.iter_mut().for_each(|group| group.spent.clear());
    }

    pub(crate) fn delay(&mut self, due_ms: u64, message: QueueMessage) {
        // Waiting consumers sleep until the next due time, so they must learn of an earlier one.
        if self.next_due_ms().is_none_or(|next| due_ms < next) {
            for group in &self.groups {
                group.wake_members();
            }
        }
        let sequence = self.next_sequence();
        self.delayed.insert((due_ms, sequence), message);
    }

    /// Appends the delayed messages that are due. There is no timer, so whoever uses the topic calls this first.
    pub(crate) fn release_due(&mut self, clock: &Clock) {
        // Most topics have none, and are spared reading the clock.
        if self.delayed.is_empty() {
            return;
        }
        let now_ms = clock.now_ms();
        while self.next_due_ms().is_some_and(|due_ms| due_ms <= now_ms)
            && let Some((_, message)) = self.delayed.pop_first()
        {
            self.append(message);
        }
    }

    pub(crate) fn delayed_count(&self) -> usize {
        self.delayed.len()
    }

    pub(crate) fn next_due_ms(&self) -> Option<u64> {
        self.delayed.first_key_value().map(|((due_ms, _), _)| *due_ms)
    }

    /// A group that holds `capacity` messages or more.
    pub(crate) fn full_group(&self, capacity: usize) -> Option<&GroupState> {
        self.groups.iter().find(|group| group.backlog() >= capacity)
    }

    /// The group of this spec, which is created if it is missing. A broadcast always gets a new one.
    pub(crate) fn declare_group(&mut self, spec: &GroupSpec) -> Result<&mut GroupState> {
        let index = match self.index_of(spec) {
            Some(index) => index,
            None => {
                let mut group = GroupState::new(spec, self.like);
                if spec.start() == Start::Earliest {
                    self.history.iter().for_each(|stored| group.push(stored.clone()));
                }
                self.groups.push(group);
                self.groups.len() - 1
            }
        };
        let group = &mut self.groups[index];
        if group.ordered == spec.ordered() { Ok(group) } else { Err(spec.conflict()) }
    }

    /// Replaces the backlog of a group that has no members with the history from this position on.
    pub(crate) fn seek(&mut self, spec: &GroupSpec, to: Position) -> Result<()> {
        let index = self.index_of(spec).ok_or_else(|| spec.not_found())?;
        let group = &mut self.groups[index];
        if group.has_members() {
            return Err(spec.busy());
        }
        group.clear();
        let is_passed = |stored: &&StoredMessage| match to {
            Position::Earliest => false,
            Position::At(time_ms) => stored.message.timestamp_ms() < Some(time_ms),
            _ => true,
        };
        self.history.iter().skip_while(is_passed).for_each(|stored| group.push(stored.clone()));
        Ok(())
    }

    /// The durable group of this spec.
    pub(crate) fn find_group(&mut self, spec: &GroupSpec) -> Option<&mut GroupState> {
        self.index_of(spec).map(|index| &mut self.groups[index])
    }

    /// The member with this lease, with its acks counted.
    pub(crate) fn member(&mut self, lease: &Lease) -> Option<&mut Member> {
        self.count_acks_of(lease);
        self.groups.iter_mut().find_map(|group| group.member(lease))
    }

    pub(crate) fn set_window(&mut self, lease: &Lease, window: usize) {
        for group in &mut self.groups {
            group.set_window(lease, window);
        }
    }

    /// Counts the acks so far, and has the next one notify [`SharedTopic::has_room`].
    pub(crate) fn await_ack(&mut self) {
        self.groups.iter().for_each(GroupState::await_ack);
        self.count_acks(|_| true);
    }

    pub(crate) fn count_acks_of(&mut self, lease: &Lease) {
        self.count_acks(|member| member.has_lease(lease));
    }

    fn count_acks(&mut self, is_chosen: impl Fn(&Member) -> bool) {
        for group in &mut self.groups {
            group.count_acks(&is_chosen);
        }
    }

    /// Removes the member with this lease. A broadcast's group goes with it.
    pub(crate) fn leave(&mut self, lease: &Lease) {
        for group in &mut self.groups {
            group.leave(lease);
        }
        self.groups.retain(|group| group.name.is_some() || group.has_members());
    }

    fn index_of(&self, spec: &GroupSpec) -> Option<usize> {
        let name = spec.group()?;
        self.groups.iter().position(|group| group.name.as_ref() == Some(name))
    }

    fn next_sequence(&mut self) -> u64 {
        self.last_sequence += 1;
        self.last_sequence
    }
}
