//! How often, and how far apart, a message is attempted.

use std::time::Duration;

use anymq_core::{MAX_DELAY, Result};

use crate::{error::bad_option, time::show};

const MAX_STEPS: usize = 1000;

/// How often a message is attempted before it becomes a dead letter, and how long each retry waits.
///
/// The default is 3 attempts. The wait starts at 200 ms and doubles up to 30 s, and up to a fifth is added at random.
///
/// Those waits are spent in place: the member keeps the message unacked, and a restart forgets them. For waits of minutes or
/// more, use a [`schedule`](Self::schedule).
///
/// ```
/// # use std::time::Duration;
/// let patient = anymq::RetryPolicy::attempts(8).backoff(Duration::from_secs(1)).max_backoff(Duration::from_secs(60));
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct RetryPolicy {
    pub(super) attempts: u32,
    backoff: Duration,
    max_backoff: Option<Duration>,
    multiplier: f64,
    jitter: f64,
    /// The waits that the broker holds, in place of the backoff.
    schedule: Option<Vec<Duration>>,
    pub(super) is_overtakable: bool,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::attempts(3)
    }
}

impl RetryPolicy {
    /// This many attempts, the first included.
    pub fn attempts(attempts: u32) -> Self {
        Self {
            attempts,
            backoff: Duration::from_millis(200),
            max_backoff: None,
            multiplier: 2.0,
            jitter: 0.2,
            schedule: None,
            is_overtakable: false,
        }
    }

    /// One retry after each of these waits, of up to 72 hours each. The broker holds the waits and the count, so they outlast
    /// any restart, and a waiting message holds up no other. There is no [`jitter`](Self::jitter) unless it is set.
    ///
    /// Every member of the group needs a schedule, since only those that have one read its retries. An ordered group also needs
    /// [`overtakable`](Self::overtakable).
    ///
    /// ```
    /// # use std::time::Duration;
    /// let four_attempts = anymq::RetryPolicy::schedule([60, 600, 3600].map(Duration::from_secs));
    /// ```
    pub fn schedule(waits: impl IntoIterator<Item = Duration>) -> Self {
        // One too many is kept, for the check to refuse. The iterator may be endless.
        let waits: Vec<_> = waits.into_iter().take(MAX_STEPS + 1).collect();
        let attempts = waits.len() as u32 + 1;
        Self { schedule: Some(waits), jitter: 0.0, ..Self::attempts(attempts) }
    }

    /// Lets an ordered group have this schedule. Later messages of a key then go on while one waits for its retry, and the retry
    /// may run beside them.
    pub fn overtakable(self) -> Self {
        Self { is_overtakable: true, ..self }
    }

    /// The wait before the second attempt.
    pub fn backoff(self, backoff: Duration) -> Self {
        Self { backoff, ..self }
    }

    /// The longest wait, before jitter. The default is 30 s, or the first wait if that is longer.
    pub fn max_backoff(self, max_backoff: Duration) -> Self {
        Self { max_backoff: Some(max_backoff), ..self }
    }

    /// By how much each wait is longer than the one before. 1 keeps it fixed.
    pub fn multiplier(self, multiplier: f64) -> Self {
        Self { multiplier, ..self }
    }

    /// The largest share, from 0 to 1, that is added to a wait at random.
    pub fn jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    pub(super) fn is_scheduled(&self) -> bool {
        self.schedule.is_some()
    }

    /// The wait after attempt number `failed`.
    pub(super) fn wait_after(&self, failed: u32) -> Duration {
        let step = self.schedule.as_ref().and_then(|waits| waits.get(failed.saturating_sub(1) as usize));
        step.copied().unwrap_or_else(|| self.plain_wait(failed)).mul_f64(1.0 + self.jitter * fastrand::f64())
    }

    /// Refuses nonsense, and a policy that would hold a message for longer than the broker allows.
    pub(super) fn check(&self, max_hold: Option<Duration>) -> Result<()> {
        if self.attempts == 0 {
            return Err(bad_option("a retry policy needs at least 1 attempt; use 1 for no retries"));
        }
        if !(1.0..=1000.0).contains(&self.multiplier) || !(0.0..=1.0).contains(&self.jitter) {
            return Err(bad_option(
                "a retry policy's multiplier must be from 1 to 1000, and its jitter from 0 to 1",
            ));
        }
        if let Some(waits) = &self.schedule {
            return self.check_schedule(waits);
        }
        if self.is_overtakable {
            return Err(bad_option(
                "only a scheduled retry can be overtaken; use `RetryPolicy::schedule`, or leave out `overtakable`",
            ));
        }
        if self.backoff > self.longest() || self.longest() > MAX_DELAY {
            return Err(bad_option(
                "a retry policy's backoff must not exceed its max_backoff, nor that 72 hours",
            ));
        }
        match max_hold {
            Some(max_hold) if self.total() >= max_hold => Err(bad_option(format!(
                "this retry policy can hold a message for {}, and the broker takes it back after {}; \
                 use fewer attempts or a shorter backoff, or a `RetryPolicy::schedule`, whose waits the broker holds",
                show(Duration::from_secs(self.total().as_secs())),
                show(max_hold)
            ))),
            _ => Ok(()),
        }
    }

    fn check_schedule(&self, waits: &[Duration]) -> Result<()> {
        if waits.is_empty() {
            return Err(bad_option(
                "a retry schedule needs at least one wait; for no retries, allow 1 attempt",
            ));
        }
        if waits.len() > MAX_STEPS {
            return Err(bad_option(format!("a retry schedule has at most {MAX_STEPS} waits; use fewer")));
        }
        if let Some(&wait) = waits.iter().find(|&&wait| wait > MAX_DELAY) {
            return Err(bad_option(format!(
                "a wait of {} in the retry schedule is over 72 hours, the most that every broker can hold; shorten it",
                show(wait)
            )));
        }
        let plain = Self::default();
        if (self.backoff, self.max_backoff, self.multiplier)
            != (plain.backoff, plain.max_backoff, plain.multiplier)
        {
            return Err(bad_option(
                "a retry schedule names its own waits; leave out `backoff`, `max_backoff` and `multiplier`",
            ));
        }
        Ok(())
    }

    fn longest(&self) -> Duration {
        self.max_backoff.unwrap_or(self.backoff.max(Duration::from_secs(30)))
    }

    fn plain_wait(&self, failed: u32) -> Duration {
        let growth = self.multiplier.powf(f64::from(failed.saturating_sub(1))).min(1e18);
        Duration::from_secs_f64((self.backoff.as_secs_f64() * growth).min(self.longest().as_secs_f64()))
    }

    /// All waits together, with the most jitter. Beyond the first thousand, each counts as long as the last.
    fn total(&self) -> Duration {
        let summed = self.attempts.min(1000);
        let rest = self.plain_wait(self.attempts).saturating_mul(self.attempts - summed);
        ((1..summed).map(|failed| self.plain_wait(failed)).sum::<Duration>() + rest)
            .mul_f64(1.0 + self.jitter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn waits_double_up_to_the_longest_and_jitter_only_adds() {
        let policy = RetryPolicy::attempts(u32::MAX).backoff(SECOND).max_backoff(5 * SECOND);
        for (failed, seconds) in [(1, 1), (2, 2), (3, 4), (4, 5), (u32::MAX, 5)] {
            assert!((seconds * SECOND..=seconds * SECOND * 6 / 5).contains(&policy.wait_after(failed)));
        }
        assert_eq!(policy.backoff(Duration::ZERO).wait_after(u32::MAX), Duration::ZERO);
    }

    #[test]
    fn a_policy_that_outlasts_the_broker_is_refused_with_both_times() {
        let policy = RetryPolicy::attempts(4).backoff(600 * SECOND).jitter(0.0);
        let error = policy.check(Some(1800 * SECOND)).unwrap_err();
        assert!(error.message().contains("for 30m, and the broker takes it back after 30m"), "{error}");
        assert!(policy.check(Some(1801 * SECOND)).is_ok() && policy.check(None).is_ok());
        assert!(RetryPolicy::attempts(u32::MAX).check(Some(1800 * SECOND)).is_err());
    }

    #[test]
    fn nonsense_is_refused() {
        let default = RetryPolicy::default;
        let policies =
            [default().multiplier(f64::NAN), default().jitter(2.0), default().backoff(Duration::MAX)];
        for policy in
            policies.into_iter().chain([RetryPolicy::attempts(0), default().max_backoff(Duration::ZERO)])
        {
            assert!(policy.check(None).is_err(), "{policy:?}");
        }
    }
}
