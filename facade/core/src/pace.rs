//! How often the consumers of one connection store their positions.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

const SHORTEST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(1);

/// The time between two commits of any consumers, until each waits the longest.
const SPACING: Duration = Duration::from_millis(20);

/// Spaces the commits of one connection, so that a hundred busy consumers do not keep the broker busy with those.
#[derive(Debug, Default)]
pub struct CommitPace(Mutex<Option<Instant>>);

impl CommitPace {
    /// Books a commit, and says how long to gather acks for the next: 50 ms, or up to a second among many others.
    pub fn book(&self) -> Duration {
        self.book_at(Instant::now())
    }

    fn book_at(&self, now: Instant) -> Duration {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let free_in = last.map_or(Duration::ZERO, |last| (last + SPACING).saturating_duration_since(now));
        let wait = free_in.clamp(SHORTEST, LONGEST);
        *last = Some(now + wait);
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowd_waits_longer_but_not_without_end_and_a_lone_consumer_does_not() {
        let (pace, now) = (CommitPace::default(), Instant::now());
        let waits: Vec<_> = (0..100).map(|_| pace.book_at(now).as_millis()).collect();
        assert_eq!([waits[0], waits[1], waits[99]], [50, 70, 1000]);
        assert_eq!(pace.book_at(now + LONGEST), SHORTEST);
    }
}
