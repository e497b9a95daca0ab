//! How much memory messages take.

use anymq_core::QueueMessage;

/// About what a message takes beside its payload.
const OVERHEAD: usize = 512;

/// The estimate follows about this many of the last messages.
const RECENT: usize = 32;

/// The bytes that a message counts for against `limits.prefetch_bytes`.
pub(crate) fn weight(message: &QueueMessage) -> usize {
    message.body().len() + OVERHEAD
}

/// A moving average of the weights of the messages that were received.
#[derive(Default)]
pub(super) struct RecentWeight(Option<usize>);

impl RecentWeight {
    pub(super) fn add(&mut self, message: &QueueMessage) {
        let weight = weight(message);
        self.0 = Some(self.0.map_or(weight, |average| (average * (RECENT - 1) + weight) / RECENT));
    }

    /// How many such messages fit into `bytes`, with a margin. It is at least one, and unknown until one has been seen.
    pub(super) fn fitting(&self, bytes: usize) -> Option<usize> {
        self.0.map(|average| (bytes / (average + average / 4)).max(1))
    }
}
