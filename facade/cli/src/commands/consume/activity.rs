//! Tells when a consumer is idle: no handler runs, no retry is due, and no message has come.

use std::time::Duration;

use tokio::sync::watch;

pub(super) struct Activity {
    state: watch::Sender<State>,
    attempts: u32,
    longest_backoff: Duration,
}

#[derive(Clone, Copy, Default)]
struct State {
    running: usize,
    retries_due: usize,
}

impl Activity {
    pub(super) fn new(attempts: u32, longest_backoff: Duration) -> Self {
        Self { state: watch::Sender::default(), attempts, longest_backoff }
    }

    /// Counts a handler as running until the result is dropped.
    pub(super) fn begin(&self, attempt: u32) -> Running<'_> {
        self.state.send_modify(|state| {
            state.running += 1;
            if attempt > 1 {
                state.retries_due = state.retries_due.saturating_sub(1);
            }
        });
        Running { activity: self, attempt }
    }

    /// Waits until nothing has happened for `idle`. Without it, this never returns.
    pub(super) async fn idle_for(&self, idle: Option<Duration>) {
        let Some(idle) = idle else { return std::future::pending().await };
        let mut changes = self.state.subscribe();
        loop {
            let wait = match *changes.borrow_and_update() {
                State { running: 1.., .. } => Duration::MAX,
                // A retry never comes if its message expires or moves to another member.
                State { retries_due: 1.., .. } => idle + self.longest_backoff,
                _ => idle,
            };
            if tokio::time::timeout(wait, changes.changed()).await.is_err() {
                return;
            }
        }
    }
}

pub(super) struct Running<'a> {
    activity: &'a Activity,
    attempt: u32,
}

impl Running<'_> {
    pub(super) fn failed(&self) {
        if self.attempt < self.activity.attempts {
            self.activity.state.send_modify(|state| state.retries_due += 1);
        }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.activity.state.send_modify(|state| state.running -= 1);
    }
}
