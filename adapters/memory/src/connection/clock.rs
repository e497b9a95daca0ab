//! The broker's time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// It starts at the system's time and then follows tokio's clock, so a test that pauses that controls delays and expiry.
#[derive(Clone, Copy)]
pub(crate) struct Clock {
    /// The system's time at `started`.
    since_epoch: Duration,
    started: Instant,
}

impl Clock {
    pub(super) fn start() -> Self {
        Self {
            since_epoch: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            started: Instant::now(),
        }
    }

    pub(crate) fn now_ms(&self) -> u64 {
        (self.since_epoch + self.started.elapsed()).as_millis() as u64
    }
}
