//! Deadlines and pauses.

use std::time::Duration;

use anymq_core::adapter::Backoff;
use tokio::time::Instant;

/// The deadline that far ahead. Any duration will do, `Duration::MAX` too.
pub(crate) fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(20 * 365 * 86_400))
}

/// A duration as the configuration writes it.
pub(crate) fn show(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000))
}

/// The pauses between tries to reach a broker, up to `longest`.
pub(crate) fn backoff_up_to(longest: Duration) -> Backoff {
    Backoff::new(Duration::from_millis(25), longest)
}

/// The pauses during an outage. They stay short, so that work resumes soon after the broker does.
pub(crate) fn outage_backoff() -> Backoff {
    backoff_up_to(Duration::from_secs(1))
}
