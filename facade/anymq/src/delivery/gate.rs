//! Whether a member may start attempts now: it is not paused, and its rate limit has room. It is plain state.

use std::{collections::VecDeque, time::Duration};

use anymq_core::{MAX_DELAY, Result};
use tokio::time::Instant;

use crate::{consumer::Refresh, error::bad_option};

/// Each attempt within a period is remembered, so their number is bounded.
const MAX_ATTEMPTS: u32 = 1_000_000;

/// A member holds about what its rate limit lets it attempt in this time. One that must wait longer gives its messages back.
const HOLD_TIME: Duration = Duration::from_secs(60);

/// A shorter pause causes no rebalance.
const LEAVE_AFTER: Duration = Duration::from_secs(5);

/// At most `attempts` start in any span of `period`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Rate {
    pub(super) attempts: u32,
    pub(super) period: Duration,
}

impl Rate {
    pub(super) fn check(self) -> Result<()> {
        if self.attempts == 0 {
            return Err(bad_option(
                "a rate limit of zero would handle nothing; allow at least 1, or use `pause`",
            ));
        }
        if self.attempts > MAX_ATTEMPTS {
            let text = format!("a rate limit counts at most {MAX_ATTEMPTS} attempts; use a shorter period");
            return Err(bad_option(text));
        }
        if self.period.is_zero() || self.period > MAX_DELAY {
            return Err(bad_option("the period of a rate limit must be above zero and at most 72 hours"));
        }
        Ok(())
    }

    /// How many messages are worth holding for handlers that take `at_once` together.
    pub(super) fn prefetch(self, at_once: usize) -> usize {
        let in_hold_time = f64::from(self.attempts) * HOLD_TIME.div_duration_f64(self.period);
        (in_hold_time as usize).max(at_once.min(self.attempts as usize))
    }
}

#[derive(Default)]
pub(super) struct Gate {
    paused_since: Option<Instant>,
    /// Why, and since when, the member waits for its attempts to end, to give its messages back and join again.
    pub(super) refresh: Option<(Refresh, Instant)>,
    rate: Option<Rate>,
    /// Jobs that were taken and have not started, such as those of a batch that is filling.
    reserved: usize,
    /// When each recent attempt stops counting against the rate, the earliest first.
    counted_until: VecDeque<Instant>,
}

impl Gate {
    pub(super) fn new(rate: Option<Rate>) -> Self {
        Self { rate, ..Self::default() }
    }

    pub(super) fn is_paused(&self) -> bool {
        self.paused_since.is_some()
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        self.paused_since = is_paused.then(|| self.paused_since.unwrap_or_else(Instant::now));
    }

    /// Whether nothing starts, whatever the rate allows.
    pub(super) fn is_held(&self) -> bool {
        self.is_paused() || self.refresh.is_some()
    }

    /// How many jobs may be taken.
    pub(super) fn room(&self) -> usize {
        match self.rate {
            _ if self.is_held() => 0,
            Some(rate) => rate.attempts as usize - self.counted_until.len() - self.reserved,
            None => usize::MAX,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.room() > 0
    }

    /// Sets room aside for jobs that were taken.
    pub(super) fn reserve(&mut self, jobs: usize) {
        if self.rate.is_some() {
            self.reserved += jobs;
        }
    }

    /// Ends one reservation. If its attempt `starts`, that counts against the rate from now on.
    pub(super) fn end_reservation(&mut self, starts: bool) {
        let Some(rate) = self.rate else { return };
        self.reserved -= 1;
        if starts {
            let now = Instant::now();
            self.advance(now);
            self.counted_until.push_back(now + rate.period);
        }
    }

    /// Forgets the attempts whose period is over.
    pub(super) fn advance(&mut self, now: Instant) {
        while self.counted_until.pop_front_if(|until| *until <= now).is_some() {}
    }

    /// When the rate limit has room again, if it has none.
    pub(super) fn limited_until(&self) -> Option<Instant> {
        let is_used_up = self.counted_until.len() + self.reserved == self.rate?.attempts as usize;
        if is_used_up { self.counted_until.front().copied() } else { None }
    }

    /// Whether nothing starts for so long that other members should have the messages.
    pub(super) fn is_closed_for_long(&self, now: Instant) -> bool {
        self.paused_since.is_some_and(|since| since + LEAVE_AFTER <= now)
            || self.limited_until().is_some_and(|until| until > now + HOLD_TIME)
    }
}
