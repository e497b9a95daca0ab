//! Deadlines and pauses.

use std::time::Duration;

use tokio::time::Instant;

/// The deadline that far ahead. Any duration will do, `Duration::MAX` too.
pub(crate) fn after(duration: Duration) -> Instant {
    Instant::now() + duration.min(Duration::from_secs(20 * 365 * 86_400))
}

/// A duration as the configuration writes it.
pub(crate) fn show(duration: Duration) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::new(duration.as_secs(), duration.subsec_millis() * 1_000_000))
}

/// Growing, jittered pauses between tries to reach a broker.
pub(crate) struct Pauses {
    next: Duration,
    longest: Duration,
}

impl Pauses {
    pub(crate) fn up_to(longest: Duration) -> Self {
        Self { next: Duration::from_millis(25), longest }
    }

    /// For an outage: short enough that work resumes soon after the broker does.
    pub(crate) fn for_outage() -> Self {
        Self::up_to(Duration::from_secs(1))
    }

    pub(crate) async fn wait(&mut self) {
        let pause = self.next.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.next = (self.next * 2).min(self.longest);
        tokio::time::sleep(pause).await;
    }
}
