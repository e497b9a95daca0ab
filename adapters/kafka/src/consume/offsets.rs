//! Which records of one client were handed out, and which are acked.
//!
//! All of a consumer's threads use this, and none holds its lock while it waits for the broker.

use anymq_core::{
    OffsetTracker, Token,
    adapter::{Committer, Progress},
};
use parking_lot::{Mutex, MutexGuard};
use rdkafka::{Message, message::BorrowedMessage};

use super::epochs::{Epochs, Position};
use crate::protocol::ffi;

#[derive(Default)]
pub(super) struct Offsets {
    state: Mutex<OffsetState>,
    /// The acks since `state` was last locked. Here a handler's task does not contend with the one that takes records.
    acks: Mutex<Vec<Token>>,
    /// The ack that finds `acks` empty asks for a commit here.
    pub(super) committer: Committer,
}

impl Offsets {
    /// The state, with every ack so far.
    pub(super) fn lock(&self) -> MutexGuard<'_, OffsetState> {
        let mut state = self.state.lock();
        let acks = std::mem::take(&mut *self.acks.lock());
        for token in acks {
            state.tracker.ack(&token);
            state.has_acks = true;
        }
        state
    }

    pub(super) fn ack(&self, token: Token) {
        let mut acks = self.acks.lock();
        acks.push(token);
        if acks.len() == 1 {
            self.committer.request();
        }
    }

    pub(super) fn has_acks(&self) -> bool {
        self.lock().has_acks
    }

    /// The progress of every partition that has one.
    pub(super) fn progress(&self) -> Vec<(i32, Progress)> {
        let tracker = &self.lock().tracker;
        tracker.assigned().filter_map(|partition| Some((*partition, tracker.progress(partition)?))).collect()
    }

    /// Puts every partition back to its start, for the next commit, and lets no more records through.
    pub(super) fn rewind(&self) {
        let mut state = self.lock();
        state.is_rewound = true;
        for partition in state.tracker.assigned().copied().collect::<Vec<_>>() {
            state.tracker.revoke(&partition);
            state.tracker.assign(partition);
            state.tracker.resume(&partition, &Progress::at(0));
            state.epochs.reset(partition, None);
        }
    }

    /// Stops tracking these partitions, and revokes their tokens. Gives their last progress.
    pub(super) fn revoke(&self, partitions: &[i32]) -> Vec<(i32, Progress)> {
        let tracker = &mut self.lock().tracker;
        let mut last = Vec::new();
        for partition in partitions {
            last.extend(tracker.progress(partition).map(|progress| (*partition, progress)));
            tracker.revoke(partition);
        }
        last
    }
}

#[derive(Default)]
pub(super) struct OffsetState {
    pub(super) tracker: OffsetTracker<i32>,
    pub(super) epochs: Epochs,
    /// No record is taken from the client meanwhile, since it may belong to an assignment that is ending, or precede a seek.
    pub(super) is_rebalancing: bool,
    is_rewound: bool,
    has_acks: bool,
}

impl OffsetState {
    /// The token for a record, unless its partition is not ours or awaits a seek, or an earlier owner has finished it.
    pub(super) fn deliver(&mut self, record: &BorrowedMessage<'_>) -> Option<Token> {
        let partition = record.partition();
        let offset = record.offset() as u64;
        let position = Position { offset, epoch: ffi::leader_epoch(record) };
        if self.is_rewound || !self.epochs.admit(partition, position) {
            return None;
        }
        if self.epochs.ends_inherited(partition, position) {
            self.tracker.forget_inherited(&partition);
        }
        // An offset comes twice only when the log was truncated or made anew. It is then another message, so tracking
        // starts over.
        if self.tracker.has_passed(&partition, offset) {
            self.tracker.revoke(&partition);
            self.tracker.assign(partition);
        }
        self.tracker.deliver(&partition, offset)
    }
}
