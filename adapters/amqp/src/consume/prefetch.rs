//! Which prefetch the broker should have for the engine's window.
//!
//! A change takes three round trips in which nothing is delivered. So the prefetch is somewhat above the window, leaps
//! while the window keeps rising, and falls only once it has been far too high for a while.

use std::time::Duration;

use anymq_core::{GroupSpec, adapter::WindowFallback};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

/// A prefetch that has been more than twice the window for this long is lowered.
const SHRINK_DELAY: Duration = Duration::from_secs(1);

/// A prefetch that is outgrown within this time of its last rise becomes `LEAP` times the window.
const LEAP_INTERVAL: Duration = Duration::from_millis(500);
const LEAP: usize = 8;

/// From this many returns on, a message is taken alone. RabbitMQ 4 drops it after 20 by default.
const MANY_RETURNS: u64 = 10;

/// Any thread may call [`set_window`](Self::set_window). The consumer's task calls the rest.
pub(super) struct Prefetch {
    pub(super) fallback: WindowFallback,
    sizing: Mutex<Sizing>,
    /// Notified when a change becomes due, now or at a later time.
    changed: Notify,
    /// Whether the queue may drop a message that is given back too often, though no handler has seen it.
    has_delivery_limit: bool,
}

impl Prefetch {
    /// It starts at the window of `spec`, or under a delivery limit at one message.
    pub(super) fn new(spec: &GroupSpec, has_delivery_limit: bool) -> Self {
        let mut sizing = Sizing::new(spec);
        if has_delivery_limit {
            sizing = Sizing { is_one_by_one: true, window: 1, prefetch: 1, ..sizing };
        }
        Self {
            fallback: WindowFallback::new(spec),
            sizing: sizing.into(),
            changed: Notify::new(),
            has_delivery_limit,
        }
    }

    pub(super) fn current(&self) -> usize {
        self.sizing.lock().prefetch
    }

    pub(super) fn set_window(&self, window: usize) {
        self.fallback.note_window();
        let mut sizing = self.sizing.lock();
        if sizing.asked != window && sizing.set_window(window, Instant::now()) {
            self.changed.notify_one();
        }
    }

    /// Notes the size of a delivery, and how often it was given back.
    pub(super) fn note_message(&self, bytes: usize, returns: impl FnOnce() -> u64) {
        let mut sizing = self.sizing.lock();
        sizing.message_bytes = bytes.max(sizing.message_bytes - sizing.message_bytes / 16);
        if !self.has_delivery_limit {
            return;
        }
        let returns = returns();
        sizing.is_one_by_one = returns >= MANY_RETURNS;
        if sizing.is_one_by_one {
            tracing::warn!(
                returns,
                "a message nears its quorum queue's delivery limit; set `delivery-limit` to -1 by a policy"
            );
        }
        let asked = sizing.asked;
        if sizing.set_window(asked, Instant::now()) {
            self.changed.notify_one();
        }
    }

    /// Waits until the present prefetch no longer suits the window.
    pub(super) async fn wait_until_unfit(&self) {
        loop {
            let due = self.sizing.lock().change_due(Instant::now());
            match due {
                Some(due) if due <= Instant::now() => return,
                Some(due) => _ = timeout_at(due, self.changed.notified()).await,
                None => self.changed.notified().await,
            }
        }
    }

    /// Takes a new prefetch for the present window. It is zero in a pause.
    pub(super) fn choose(&self) -> usize {
        self.sizing.lock().choose(Instant::now())
    }
}

struct Sizing {
    max: usize,
    buffer_bytes: usize,
    /// About the largest of the recent messages.
    message_bytes: usize,
    /// The engine's window, and what is followed of it.
    asked: usize,
    window: usize,
    is_one_by_one: bool,
    prefetch: usize,
    grown_at: Option<Instant>,
    too_high_since: Option<Instant>,
}

impl Sizing {
    fn new(spec: &GroupSpec) -> Self {
        Self {
            max: spec.prefetch(),
            buffer_bytes: spec.buffer_bytes().unwrap_or(usize::MAX),
            message_bytes: 0,
            asked: spec.window(),
            window: spec.window(),
            is_one_by_one: false,
            prefetch: spec.window(),
            grown_at: None,
            too_high_since: None,
        }
    }

    /// Says whether that has brought a change nearer.
    fn set_window(&mut self, window: usize, now: Instant) -> bool {
        let before = self.change_due(now);
        self.asked = window;
        self.window = window.min(if self.is_one_by_one { 1 } else { self.max });
        let is_too_high = self.prefetch > 2 * self.window;
        self.too_high_since = is_too_high.then(|| self.too_high_since.unwrap_or(now));
        self.change_due(now).is_some_and(|due| before.is_none_or(|before| due < before))
    }

    fn change_due(&self, now: Instant) -> Option<Instant> {
        if self.window > self.prefetch || (self.window == 0 && self.prefetch > 0) {
            return Some(now);
        }
        self.too_high_since.map(|since| since + SHRINK_DELAY)
    }

    fn choose(&mut self, now: Instant) -> usize {
        let grows = self.window > self.prefetch;
        let leaps = grows && self.grown_at.is_some_and(|at| now < at + LEAP_INTERVAL);
        let wanted = if leaps { self.window * LEAP } else { self.window + self.window / 2 };
        // What goes beyond the window waits in the buffer, beside what the last prefetch has brought.
        let fitting = self.buffer_bytes / 2 / self.message_bytes.max(1);
        self.prefetch = wanted.min(fitting).clamp(self.window, self.max);
        self.grown_at = grows.then_some(now);
        self.too_high_since = (self.prefetch > 2 * self.window).then_some(now);
        self.prefetch
    }
}

#[cfg(test)]
mod tests {
    use anymq_core::Topic;

    use super::*;

    fn sizing(window: usize) -> Sizing {
        let spec = GroupSpec::broadcast(Topic::new("t").unwrap());
        Sizing::new(&spec.with_window(window).with_buffer_bytes(32 << 20))
    }

    /// The prefetches that are chosen as the window takes these values, each `gap` after the last.
    fn changes(mut sizing: Sizing, windows: impl IntoIterator<Item = usize>, gap: Duration) -> Vec<usize> {
        let mut now = Instant::now();
        let mut chosen = Vec::new();
        for window in windows {
            now += gap;
            sizing.set_window(window, now);
            if sizing.change_due(now).is_some_and(|due| due <= now) {
                chosen.push(sizing.choose(now));
            }
        }
        chosen
    }

    #[test]
    fn a_window_that_opens_quickly_takes_three_changes() {
        let doubling = (2..12).map(|power| 1 << power);
        assert_eq!(changes(sizing(2), doubling, Duration::from_millis(5)), [6, 64, 500]);
    }

    #[test]
    fn a_wavering_window_changes_nothing_and_a_fallen_one_does_after_a_while() {
        let gap = Duration::from_millis(300);
        assert_eq!(changes(sizing(100), [60, 100, 10, 10, 90, 10, 10, 50], gap), [0; 0]);
        assert_eq!(changes(sizing(100), [10; 20], gap), [15]);
        assert_eq!(changes(sizing(100), [0, 0, 2], gap), [0, 3]);
    }

    #[test]
    fn large_messages_get_no_more_than_the_window() {
        let large = Sizing { message_bytes: 800_000, ..sizing(2) };
        assert_eq!(changes(large, [4, 8, 16, 32, 40], Duration::from_millis(5)), [6, 20, 32, 40]);
    }
}
