//! Flow control of streams. A request names a window, and the reader then sends credits that say how much it has read.

use std::{sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// What a buffered chunk costs beside its body: it keeps its envelope alive.
pub(super) const CHUNK_OVERHEAD: usize = 400;

/// How often the reader of a stream repeats its credit. That replaces a lost one, and shows that the reader lives.
pub(super) const CREDIT_INTERVAL: Duration = Duration::from_secs(2);

/// After this long without a credit, a server takes the reader for dead.
pub(super) const CREDIT_TIMEOUT: Duration = Duration::from_secs(60);

/// An amount of a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Amount {
    pub(super) chunks: u64,
    bytes: u64,
}

impl Amount {
    pub(super) fn add_chunk(&mut self, bytes: usize) {
        self.chunks += 1;
        self.bytes += bytes as u64;
    }

    pub(super) fn quarter(self) -> Self {
        Self { chunks: self.chunks / 4, bytes: self.bytes / 4 }
    }

    /// The greater of each count.
    pub(super) fn max(self, other: Self) -> Self {
        Self { chunks: self.chunks.max(other.chunks), bytes: self.bytes.max(other.bytes) }
    }

    /// Whether this is `window` or more ahead of `other`, in chunks or in bytes.
    pub(super) fn leads(self, other: Self, window: Self) -> bool {
        self.chunks.saturating_sub(other.chunks) >= window.chunks
            || self.bytes.saturating_sub(other.bytes) >= window.bytes
    }
}

/// The bytes that the windows of one `Mq`'s streams share.
///
/// A window cannot change once it is sent. So each stream takes an eighth of what is left: a few streams get wide windows, and
/// any number of them stay near the limit.
pub(super) struct WindowPool(Arc<Semaphore>);

impl WindowPool {
    const WIDEST: usize = 4 << 20;
    const NARROWEST: usize = 64 << 10;
    const MAX_CHUNKS: usize = 2048;

    pub(super) fn new(bytes: usize) -> Self {
        Self(Arc::new(Semaphore::new(bytes.min(Semaphore::MAX_PERMITS))))
    }

    /// How far a server may run ahead of a reader who has `buffer` bytes for what is unread. The stream keeps the permit.
    pub(super) fn take(&self, buffer: usize) -> (Amount, Option<OwnedSemaphorePermit>) {
        let share = (self.0.available_permits() / 8).clamp(Self::NARROWEST, Self::WIDEST);
        let bytes = share.min(buffer / 4).max(1);
        let chunks = (bytes / CHUNK_OVERHEAD).clamp(1, Self::MAX_CHUNKS);
        let permit = self.0.clone().try_acquire_many_owned(bytes as u32).ok();
        (Amount { chunks: chunks as u64, bytes: bytes as u64 }, permit)
    }
}
