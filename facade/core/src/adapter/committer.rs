//! When a consumer stores its positions on the broker.

use std::{
    convert::Infallible,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use crate::error::Result;

const SHORTEST_DELAY: Duration = Duration::from_millis(50);
const LONGEST_DELAY: Duration = Duration::from_secs(1);

/// The time between the commits of any two consumers, until each of them waits the longest delay.
const SPACING: Duration = Duration::from_millis(20);

/// Commits soon after an ack: at once when the consumer was idle, and otherwise after a delay in which acks gather.
#[derive(Debug, Default)]
pub struct Committer {
    requested: Notify,
}

impl Committer {
    /// Asks for a commit. Call it after each ack; it does not block, and works from any thread.
    pub fn request(&self) {
        self.requested.notify_one();
    }

    /// Runs `commit` after each request, one at a time, until it fails. A request that comes during a commit gets another.
    ///
    /// To try again after a failure, let `commit` call [`request`](Self::request) and give `Ok`.
    pub async fn run<F>(&self, throttle: &CommitThrottle, mut commit: impl FnMut() -> F) -> Result<Infallible>
    where
        F: Future<Output = Result<()>>,
    {
        loop {
            self.requested.notified().await;
            commit().await?;
            sleep(throttle.next_delay()).await;
        }
    }
}

/// Spaces the commits of one connection, so that a hundred busy consumers do not keep the broker busy with commits.
#[derive(Debug, Default)]
pub struct CommitThrottle {
    /// When the delay that was last handed out ends.
    last_end: Mutex<Option<Instant>>,
}

impl CommitThrottle {
    /// How long a consumer that has just committed gathers acks: 50 ms, or up to a second among many others.
    pub fn next_delay(&self) -> Duration {
        self.next_delay_at(Instant::now())
    }

    fn next_delay_at(&self, now: Instant) -> Duration {
        let mut last_end = self.last_end.lock().unwrap_or_else(PoisonError::into_inner);
        let free_in = last_end.map_or(Duration::ZERO, |end| (end + SPACING).saturating_duration_since(now));
        let delay = free_in.clamp(SHORTEST_DELAY, LONGEST_DELAY);
        *last_end = Some(now + delay);
        delay
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;
    use crate::{Error, ErrorKind, adapter::OffsetTracker};

    #[test]
    fn a_crowd_waits_longer_but_not_without_end_and_a_lone_consumer_does_not() {
        let throttle = CommitThrottle::default();
        let now = Instant::now();
        let waits: Vec<_> = (0..100).map(|_| throttle.next_delay_at(now).as_millis()).collect();
        assert_eq!([waits[0], waits[1], waits[99]], [50, 70, 1000]);
        assert_eq!(throttle.next_delay_at(now + LONGEST_DELAY), SHORTEST_DELAY);
    }

    #[tokio::test(start_paused = true)]
    async fn acks_gather_between_commits_and_none_passes_an_unacked_message() {
        let committer = Committer::default();
        let throttle = CommitThrottle::default();
        let tracker = RefCell::new(OffsetTracker::default());
        tracker.borrow_mut().assign(0);
        let tokens: Vec<_> = (0..5).map(|offset| tracker.borrow_mut().deliver(&0, offset).unwrap()).collect();

        let began = Instant::now();
        let mut commits = Vec::new();
        let committing = committer.run(&throttle, || {
            let mut tracker = tracker.borrow_mut();
            for (partition, position) in tracker.uncommitted() {
                commits.push((began.elapsed().as_millis(), position));
                tracker.mark_committed(&partition, position);
            }
            async { Ok(()) }
        });
        let acking = async {
            for (at_ms, offset) in [(0, 0), (10, 1), (20, 2), (30, 4), (500, 3)] {
                tokio::time::sleep_until(began + Duration::from_millis(at_ms)).await;
                tracker.borrow_mut().ack(&tokens[offset]);
                committer.request();
            }
            sleep(Duration::from_secs(60)).await;
        };
        tokio::select! {
            ended = committing => panic!("{ended:?}"),
            () = acking => {}
        }
        assert_eq!(commits, [(0, 1), (50, 3), (500, 5)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_commit_ends_the_committer() {
        let committer = Committer::default();
        committer.request();
        let refuse = || async { Err(Error::new(ErrorKind::Unavailable, "no")) };
        let Err(error) = committer.run(&CommitThrottle::default(), refuse).await;
        assert_eq!(error.kind(), ErrorKind::Unavailable);
    }
}
