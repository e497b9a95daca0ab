//! How many messages a member should hold: those that it is busy with, and about a second's worth of work beyond. It is plain
//! state.
//!
//! The window starts at what the handlers take at once, and grows by one with each attempt that ends within a period. So it
//! doubles with every round trip while the handlers are quick, and stays small while they are slow.

use std::time::Duration;

use tokio::time::Instant;

use super::scheduler::{Progress, Scheduler};

const PERIOD: Duration = Duration::from_secs(1);

/// Handlers are slow if each ends fewer attempts than this in a period. Lending quicker work would gain less than it costs.
const SLOW_BELOW: usize = 10;

/// The limits of a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    /// What the handlers take at once.
    pub(super) at_once: usize,
    pub(super) prefetch: usize,
    pub(super) bytes: usize,
    /// The program has set the prefetch, so the window is just that.
    pub(super) is_fixed: bool,
    /// The program reads the deliveries as a stream.
    pub(super) is_stream: bool,
}

impl Bounds {
    pub(super) fn first_window(self) -> usize {
        if self.is_fixed { self.prefetch } else { self.prefetch.min(2 * self.at_once) }
    }
}

pub(super) struct Window {
    pub(super) bounds: Bounds,
    /// What was learned of the pace in earlier periods.
    pace: usize,
    /// None while the member is idle.
    period_end: Option<Instant>,
    at_period_start: Progress,
    is_slow: bool,
}

impl Window {
    pub(super) fn new(bounds: Bounds) -> Self {
        Self { bounds, pace: 0, period_end: None, at_period_start: Progress::default(), is_slow: false }
    }

    /// How many messages should wait for the handlers.
    pub(super) fn ahead(&self, scheduler: &Scheduler) -> usize {
        let Bounds { at_once, prefetch, is_fixed, .. } = self.bounds;
        if is_fixed {
            return prefetch;
        }
        let Progress { own, lent } = self.progress_in_period(scheduler);
        self.pace.max(own + lent).max(at_once).min(prefetch)
    }

    /// How many messages the member should hold in all. If a handler `is_starved`, those that wait behind their keys are no
    /// work for it.
    pub(super) fn target(&self, scheduler: &Scheduler, is_starved: bool) -> usize {
        let kept = if is_starved { scheduler.held() } else { scheduler.held() - scheduler.queued() };
        (kept + self.ahead(scheduler)).min(self.bounds.prefetch)
    }

    pub(super) fn free_bytes(&self, scheduler: &Scheduler) -> usize {
        self.bounds.bytes.saturating_sub(scheduler.held_bytes())
    }

    pub(super) fn is_full(&self, scheduler: &Scheduler) -> bool {
        scheduler.held() >= self.bounds.prefetch || self.free_bytes(scheduler) == 0
    }

    /// Whether messages waited for slow handlers when the last period ended.
    pub(super) fn is_slow(&self) -> bool {
        self.is_slow
    }

    pub(super) fn period_end(&self) -> Option<Instant> {
        self.period_end
    }

    /// Starts to measure, unless it is measuring already.
    pub(super) fn wake(&mut self, now: Instant) {
        self.period_end.get_or_insert(now + PERIOD);
    }

    /// Ends the period if its time is up, and says whether it was.
    pub(super) fn end_period(&mut self, scheduler: &Scheduler, now: Instant) -> bool {
        if self.period_end.is_none_or(|end| now < end) {
            return false;
        }
        let Progress { own, lent } = self.progress_in_period(scheduler);
        // A period in which the handlers ran out of work shows only that they are at least that quick.
        self.pace = if scheduler.queued() > 0 { own + lent } else { self.pace.max(own + lent) };
        // The first sign of slowness must be a real wait, and not a message that has just come.
        let has_waited =
            self.is_slow || scheduler.longest_waiting().is_some_and(|since| since + PERIOD / 2 <= now);
        self.is_slow = scheduler.has_ready() && has_waited && own < SLOW_BELOW * self.bounds.at_once;
        self.at_period_start = scheduler.progress();
        self.period_end = (scheduler.held() > 0 || own + lent > 0).then(|| now + PERIOD);
        true
    }

    fn progress_in_period(&self, scheduler: &Scheduler) -> Progress {
        let (now, before) = (scheduler.progress(), self.at_period_start);
        Progress { own: now.own.wrapping_sub(before.own), lent: now.lent.wrapping_sub(before.lent) }
    }
}
