//! Flow control of streams. A request names a window, and the reader then sends credits that say how much it has read.

use std::time::Duration;

use serde::{Deserialize, Serialize};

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
    /// How far a server may run ahead of a reader who has `buffer` bytes for what is unread.
    pub(super) fn window(buffer: usize) -> Self {
        let share = buffer / 4;
        Self { chunks: (share / CHUNK_OVERHEAD).clamp(1, 2048) as u64, bytes: share.clamp(1, 4 << 20) as u64 }
    }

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
