//! Deadlines and pauses.

use std::time::Duration;

use anymq_core::adapter::Backoff;
use tokio::time::Instant;

/// The deadline that far ahead. Any duration will do, `Duration::MAX` too.
pub(crate) fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(20 * 365 * 86_400))
}

/// The next of the times that are whole intervals after `start`.
pub(crate) fn next_tick(start: Instant, interval: Duration) -> Instant {
    let now = Instant::now();
    let since_last_tick = (now - start).as_nanos() % interval.as_nanos();
    now + interval - Duration::from_nanos(since_last_tick as u64)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn timers_that_are_set_at_different_times_share_a_tick_that_lies_ahead() {
        let start = Instant::now();
        for (pause_ms, tick) in [(0, 1), (300, 1), (699, 1), (1, 2), (5500, 7)] {
            tokio::time::advance(Duration::from_millis(pause_ms)).await;
            assert_eq!(next_tick(start, Duration::from_secs(1)) - start, Duration::from_secs(tick));
        }
    }
}
