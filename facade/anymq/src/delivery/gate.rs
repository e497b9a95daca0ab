//! Whether a member may start attempts now: it is not paused, and its rate limit has room. It is plain state.

use std::{collections::VecDeque, time::Duration};

use anymq_core::{MAX_DELAY, Result};
use tokio::time::Instant;

use crate::error::bad_option;

/// Each attempt within a period is remembered, so their number is bounded.
const MAX_ATTEMPTS: u32 = 1_000_000;

/// A member holds about what its rate limit lets it attempt in this time. One that must wait longer gives its messages back.
const HOLD_TIME: Duration = Duration::from_secs(60);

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
    pub(super) is_paused: bool,
    rate: Option<Rate>,
    /// When each recent attempt stops counting against the rate, the earliest first.
    counted_until: VecDeque<Instant>,
}

impl Gate {
    pub(super) fn new(rate: Option<Rate>) -> Self {
        Self { rate, ..Self::default() }
    }

    /// How many attempts may start. It grows only by [`advance`](Self::advance).
    pub(super) fn room(&self) -> usize {
        match self.rate {
            _ if self.is_paused => 0,
            Some(rate) => rate.attempts as usize - self.counted_until.len(),
            None => usize::MAX,
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.room() > 0
    }

    /// Counts attempts that start now. There must be room for them.
    pub(super) fn count(&mut self, attempts: usize) {
        if let Some(rate) = self.rate
            && attempts > 0
        {
            let now = Instant::now();
            self.advance(now);
            self.counted_until.extend(std::iter::repeat_n(now + rate.period, attempts));
        }
    }

    /// Takes back the count of an attempt that did not start after all.
    pub(super) fn uncount(&mut self) {
        self.counted_until.pop_back();
    }

    /// Forgets the attempts whose period is over.
    pub(super) fn advance(&mut self, now: Instant) {
        while self.counted_until.pop_front_if(|until| *until <= now).is_some() {}
    }

    /// When the rate limit has room again, if it has none.
    pub(super) fn limited_until(&self) -> Option<Instant> {
        let is_used_up = self.counted_until.len() == self.rate?.attempts as usize;
        if is_used_up { self.counted_until.front().copied() } else { None }
    }

    /// Whether nothing will start for so long that other members should have the messages.
    pub(super) fn is_closed_for_long(&self, now: Instant) -> bool {
        self.is_paused || self.limited_until().is_some_and(|until| until > now + HOLD_TIME)
    }
}
