//! Pauses between tries.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

/// Pauses that double up to a limit. Each is shortened by up to a half at random, so that clients spread out.
#[derive(Debug)]
pub struct Backoff {
    pauses: ExponentialBackoff,
    longest: Duration,
}

impl Backoff {
    /// The first pause is at most `first`, and none is longer than `longest`. Both count as at least a millisecond.
    pub fn new(first: Duration, longest: Duration) -> Self {
        let first = first.max(Duration::from_millis(1));
        let longest = longest.max(Duration::from_millis(1));
        // backon's jitter adds up to the whole pause, so it starts from the halves.
        let builder = ExponentialBuilder::new().with_min_delay(first / 2).with_max_delay(longest / 2);
        Self { pauses: builder.with_jitter().without_max_times().build(), longest }
    }

    /// The next pause, for a thread that sleeps by itself.
    pub fn next_delay(&mut self) -> Duration {
        self.pauses.next().unwrap_or(self.longest)
    }

    /// Sleeps for the next pause.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_the_longest_and_jitter_only_shortens() {
        let mut backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(10));
        for most in [2, 4, 8, 10, 10].map(Duration::from_secs) {
            let pause = backoff.next_delay();
            assert!((most / 2..=most).contains(&pause), "{pause:?} is not near {most:?}");
        }
    }
}
