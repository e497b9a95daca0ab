//! When to make a routine check.

use std::{sync::LazyLock, time::Duration};

use tokio::time::Instant;

/// What the seconds are counted from. Each process has its own, so that a fleet does not ask its broker all at once.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The time of a check that is due after `interval`, which should be a few seconds or more.
///
/// It is up to a second early, so that the checks of all consumers fall on the same instants. Waking an idle thread costs more
/// than a check does.
pub fn next_check(interval: Duration) -> Instant {
    let due = Instant::now() + interval;
    let past_the_second = Duration::new(0, due.saturating_duration_since(*ORIGIN).subsec_nanos());
    due - past_the_second.min(interval / 2)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use tokio::time::{sleep, sleep_until};

    use super::*;

    const INTERVAL: Duration = Duration::from_secs(5);

    #[tokio::test(start_paused = true)]
    async fn checks_share_their_instants_and_none_is_late() {
        let mut instants = HashSet::new();
        for _ in 0..100 {
            sleep(Duration::from_millis(10)).await;
            let due = next_check(INTERVAL);
            assert!((INTERVAL - Duration::from_secs(1)..=INTERVAL).contains(&(due - Instant::now())));
            instants.insert(due);
        }
        assert!(instants.len() <= 2, "{instants:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_series_of_checks_keeps_its_interval() {
        let first = next_check(INTERVAL);
        sleep_until(first + Duration::from_millis(300)).await;
        assert_eq!(next_check(INTERVAL), first + INTERVAL);
    }
}
