//! A message that a subscription holds unacked.

use std::cmp::Reverse;

use anymq_core::QueueMessage;
use compact_str::CompactString;

use crate::consumer::AckHandle;

pub(crate) struct Job {
    pub(crate) message: QueueMessage,
    pub(crate) ack: AckHandle,
    pub(crate) state: JobState,
}

/// What the scheduler knows about a job. It outlives the ack.
pub(crate) struct JobState {
    /// Priority, then arrival: the greatest goes first.
    pub(super) rank: (u8, Reverse<u64>),
    /// The key whose order it keeps, if any.
    pub(super) key: Option<CompactString>,
    /// Whether it has been taken, and so counts against the limit.
    pub(super) is_admitted: bool,
    pub(crate) attempts: u32,
    /// It is due so much later that waiting for it would stall the subscription.
    pub(crate) is_premature: bool,
}
