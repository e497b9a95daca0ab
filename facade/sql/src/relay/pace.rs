//! When a relay that has found nothing looks again.
//!
//! Nothing tells of a commit: `NOTIFY` would make PostgreSQL's commits wait for each other, and the other databases lack it. So
//! the relay looks often just after a row was written, and ever more rarely from then on.

use std::time::Duration;

use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

/// A pause is this fraction of the time since the last sign of a row.
const DIVISOR: u32 = 4;

pub(super) struct Pace {
    longest_pause: Duration,
    active_at: Instant,
    written: watch::Receiver<()>,
    /// Keeps the channel open when the program has dropped its `Outbox`.
    _sender: watch::Sender<()>,
}

impl Pace {
    pub(super) fn new(longest_pause: Duration, written: watch::Sender<()>) -> Self {
        Self { longest_pause, active_at: Instant::now(), written: written.subscribe(), _sender: written }
    }

    pub(super) fn note_rows(&mut self) {
        self.active_at = Instant::now();
    }

    /// Waits for the next look, but not beyond `limit`.
    pub(super) async fn wait(&mut self, limit: Instant) {
        let pause = (self.active_at.elapsed() / DIVISOR).clamp(SHORTEST_PAUSE, self.longest_pause);
        let end = limit.min(Instant::now() + pause);
        tokio::select! {
            () = sleep_until(end) => {}
            _ = self.written.changed() => {
                self.note_rows();
                sleep_until(end.min(self.active_at + SHORTEST_PAUSE)).await;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONGEST: Duration = Duration::from_millis(100);

    async fn pause_of(pace: &mut Pace) -> Duration {
        let began = Instant::now();
        pace.wait(began + 100 * LONGEST).await;
        began.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn pauses_grow_to_the_longest_and_a_write_starts_them_over() {
        let written = watch::Sender::new(());
        let mut pace = Pace::new(LONGEST, written.clone());
        let mut looks = 0;
        while pause_of(&mut pace).await < LONGEST {
            looks += 1;
        }
        assert!((10..30).contains(&looks), "{looks}");
        written.send_replace(());
        assert_eq!([pause_of(&mut pace).await, pause_of(&mut pace).await], [SHORTEST_PAUSE; 2]);
    }
}
