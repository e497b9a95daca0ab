//! Which records of one client were handed out, and which are acked.
//!
//! All of a consumer's threads use this, and none holds its lock while it waits for the broker.

use anymq_core::{OffsetTracker, Token, adapter::Committer};
use parking_lot::{Mutex, MutexGuard};
use rdkafka::{Message, message::BorrowedMessage};

#[derive(Default)]
pub(super) struct Offsets {
    state: Mutex<OffsetState>,
    /// Each ack asks it for a commit.
    pub(super) committer: Committer,
}

impl Offsets {
    pub(super) fn lock(&self) -> MutexGuard<'_, OffsetState> {
        self.state.lock()
    }

    pub(super) fn ack(&self, token: &Token) {
        self.lock().tracker.ack(token);
        self.committer.request();
    }
}

#[derive(Default)]
pub(super) struct OffsetState {
    pub(super) tracker: OffsetTracker<i32>,
    /// No record is taken from the client meanwhile, since it may belong to an assignment that is ending.
    pub(super) is_rebalancing: bool,
}

impl OffsetState {
    /// The token for a record, unless its partition is not ours.
    pub(super) fn deliver(&mut self, record: &BorrowedMessage<'_>) -> Option<Token> {
        let partition = record.partition();
        let offset = record.offset() as u64;
        if let Some(token) = self.tracker.deliver(&partition, offset) {
            return Some(token);
        }
        // An offset comes twice only when the log was truncated or made anew. It is then another message, so tracking
        // starts over.
        self.tracker.revoke(&partition)?;
        self.tracker.assign(partition);
        self.tracker.deliver(&partition, offset)
    }
}
