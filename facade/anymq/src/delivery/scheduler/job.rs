//! A message that a subscription holds unacked.

use std::{cmp::Reverse, sync::Arc};

use anymq_core::{AttemptGuard, QueueMessage};
use compact_str::CompactString;
use tokio::time::Instant;

use crate::consumer::{AckHandle, weight};

/// It is moved a dozen times. Beyond 128 bytes, each of those moves would be a call of `memcpy`.
pub(crate) struct Job {
    pub(crate) message: QueueMessage,
    pub(crate) ack: AckHandle,
    pub(crate) state: JobState,
}

/// What is known about a job. It outlives the ack.
pub(crate) struct JobState {
    pub(super) priority: u8,
    /// Its number in the order in which the jobs came.
    pub(super) arrival: u64,
    /// The key whose order it keeps, if any.
    pub(super) key: Option<CompactString>,
    pub(super) weight: usize,
    pub(crate) received_at: Instant,
    /// Whether it has been taken, and so counts against the limit.
    pub(super) is_admitted: bool,
    pub(crate) attempts: u32,
    /// How many of them it had before it came here.
    pub(crate) earlier_attempts: u32,
    /// It has failed before, or may have crashed a process, so it shares no batch.
    pub(crate) needs_own_batch: bool,
    /// It is due so much later that waiting for it would stall the subscription.
    pub(crate) is_premature: bool,
    /// Keeps the message from being handed over while the job runs or is lent.
    pub(crate) attempt: Option<AttemptGuard>,
    /// The crash log names the message by this number for as long as the job has it.
    pub(crate) fingerprint: Option<Arc<u64>>,
}

impl Job {
    pub(crate) fn new(message: QueueMessage, ack: AckHandle, attempts: u32, received_at: Instant) -> Self {
        let state = JobState {
            priority: 0,
            arrival: 0,
            key: None,
            weight: weight(&message),
            received_at,
            is_admitted: false,
            attempts,
            earlier_attempts: attempts,
            needs_own_batch: attempts > 0,
            is_premature: false,
            attempt: None,
            fingerprint: None,
        };
        Self { message, ack, state }
    }

    /// The greatest goes first.
    pub(super) fn rank(&self) -> (u8, Reverse<u64>) {
        (self.state.priority, Reverse(self.state.arrival))
    }
}
