//! One topic: its groups and its delayed messages.

use std::collections::BTreeMap;

use anymq_core::{GroupSpec, QueueMessage, Result};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::group::GroupState;

#[derive(Default)]
pub(crate) struct SharedTopic {
    state: Mutex<TopicState>,
    /// Wakes publishers that wait for a full group.
    pub(crate) room: Notify,
}

impl SharedTopic {
    pub(crate) fn lock(&self) -> MutexGuard<'_, TopicState> {
        self.state.lock()
    }
}

#[derive(Default)]
pub(crate) struct TopicState {
    /// Durable groups, and a nameless one for each broadcast subscriber.
    pub(crate) groups: Vec<GroupState>,
    pub(crate) publisher_waits: bool,
    /// By due time, then by publish order.
    delayed: BTreeMap<(u64, u64), QueueMessage>,
    next_position: u64,
}

impl TopicState {
    /// Gives every group a copy.
    pub(crate) fn append(&mut self, message: QueueMessage) {
        let position = self.take_position();
        if let Some((last, others)) = self.groups.split_last_mut() {
            others.iter_mut().for_each(|group| group.push(position, message.clone()));
            last.push(position, message);
        }
    }

    pub(crate) fn delay(&mut self, due_ms: u64, message: QueueMessage) {
        let position = self.take_position();
        if self.next_due().is_none_or(|next| due_ms < next) {
            self.groups.iter().for_each(GroupState::wake_members);
        }
        self.delayed.insert((due_ms, position), message);
    }

    /// There is no timer task: whoever looks at the topic moves what has come due.
    pub(crate) fn release_due(&mut self, now_ms: impl FnOnce() -> u64) {
        if self.delayed.is_empty() {
            return;
        }
        let now_ms = now_ms();
        while let Some(first) = self.delayed.first_entry().filter(|first| first.key().0 <= now_ms) {
            let message = first.remove();
            self.append(message);
        }
    }

    pub(crate) fn next_due(&self) -> Option<u64> {
        self.delayed.first_key_value().map(|((due_ms, _), _)| *due_ms)
    }

    pub(crate) fn declare(&mut self, spec: &GroupSpec) -> Result<&mut GroupState> {
        let at = self.position_of(spec).unwrap_or_else(|| {
            self.groups.push(GroupState::new(spec));
            self.groups.len() - 1
        });
        let group = &mut self.groups[at];
        if group.ordered == spec.ordered() { Ok(group) } else { Err(spec.conflict()) }
    }

    pub(crate) fn existing(&mut self, spec: &GroupSpec) -> Result<&mut GroupState> {
        self.position_of(spec).map(|at| &mut self.groups[at]).ok_or_else(|| spec.not_found())
    }

    fn position_of(&self, spec: &GroupSpec) -> Option<usize> {
        let name = spec.group()?;
        self.groups.iter().position(|group| group.name.as_ref() == Some(name))
    }

    fn take_position(&mut self) -> u64 {
        self.next_position += 1;
        self.next_position
    }
}
