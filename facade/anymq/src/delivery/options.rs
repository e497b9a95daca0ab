//! The options of a subscription, and their check, which comes before anything is created on the broker.

use std::time::Duration;

use anymq_core::{Feature, GroupSpec, Result, Start, settings::Span};

use super::{attempt::Source, gate::Rate, retry_policy::RetryPolicy, window::Bounds};
use crate::{context::Context, error::bad_option};

/// The most messages that any backend lets one consumer hold.
const MAX_HELD: usize = u16::MAX as usize;

/// The crash log keeps a few hundred records, and a message needs one for each crash.
const MAX_CRASH_LIMIT: u32 = 100;

#[derive(Debug)]
pub(super) struct Options {
    pub(super) source: Source,
    pub(super) concurrency: usize,
    pub(super) ordered: bool,
    pub(super) retry: RetryPolicy,
    pub(super) timeout: Option<Duration>,
    pub(super) drain_timeout: Option<Duration>,
    pub(super) tags: Vec<String>,
    pub(super) start: Start,
    pub(super) dead_letter_expired: bool,
    pub(super) prefetch: Option<usize>,
    pub(super) limit: Option<usize>,
    pub(super) rate: Option<Rate>,
    pub(super) crash_limit: Option<u32>,
    pub(super) is_stream: bool,
}

/// What a member subscribes to, and how much it may hold.
pub(super) struct Plan {
    pub(super) spec: GroupSpec,
    /// The group of its scheduled retries, if it has a schedule.
    pub(super) retries: Option<GroupSpec>,
    pub(super) bounds: Bounds,
}

impl Options {
    pub(super) fn new(cx: &Context, source: Source) -> Self {
        Self {
            source,
            concurrency: 1,
            ordered: false,
            retry: RetryPolicy::default(),
            timeout: cx.config().timeouts().handler.map(Span::get),
            drain_timeout: None,
            tags: Vec::new(),
            start: Start::Latest,
            dead_letter_expired: false,
            prefetch: None,
            limit: None,
            rate: None,
            crash_limit: None,
            is_stream: false,
        }
    }

    /// Checks the options, for handlers that take `batch_size` messages each.
    pub(super) fn plan(&self, cx: &Context, batch_size: usize) -> Result<Plan> {
        if self.is_stream && self.crash_limit.is_some() {
            return Err(bad_option(
                "a crash limit must run a message alone, and the reader of a stream decides what runs at once; \
                 start with a handler",
            ));
        }
        let config = cx.config();
        let spec = match &self.source.group {
            Some(group) => config.group(&self.source.topic, group)?,
            None => {
                self.check_broadcast()?;
                GroupSpec::broadcast(config.topic(&self.source.topic)?)
            }
        };
        let spec = spec.with_ordered(self.ordered).with_start(self.start);
        cx.connection.require_for_group(&spec)?;
        self.check_failures(cx)?;
        let bounds = self.bounds(cx, batch_size)?;

        let retries = spec.retries().filter(|_| self.retry.is_scheduled());
        let buffer_bytes = if retries.is_some() { bounds.bytes / 2 } else { bounds.bytes };
        let bounded = |spec: GroupSpec| {
            spec.with_prefetch(bounds.prefetch)
                .with_window(bounds.first_window())
                .with_buffer_bytes(buffer_bytes)
        };
        let spec =
            bounded(spec).with_tags(self.tags.clone()).with_dead_letter_expired(self.dead_letter_expired);
        Ok(Plan { spec, retries: retries.map(bounded), bounds })
    }

    fn check_broadcast(&self) -> Result<()> {
        if self.dead_letter_expired || self.start != Start::Latest {
            return Err(bad_option("a broadcast has no dead letters and no history; subscribe with a group"));
        }
        if self.retry.is_scheduled() || self.crash_limit.is_some() {
            return Err(bad_option(
                "a broadcast keeps nothing on the broker, so it can have no retry schedule and no crash limit; \
                 subscribe with a group",
            ));
        }
        Ok(())
    }

    fn check_failures(&self, cx: &Context) -> Result<()> {
        self.retry.check(cx.connection.capabilities.max_hold())?;
        if self.retry.is_scheduled() {
            cx.connection
                .require(Feature::Delay)
                .map_err(|error| error.context("a retry schedule needs delays"))?;
            if self.ordered && !self.retry.is_overtakable {
                return Err(bad_option(
                    "a scheduled retry lets later messages of its key go first, which an ordered group forbids; \
                     allow that with `overtakable`, or retry in place",
                ));
            }
        }
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(bad_option(
                "a handler timeout of zero would fail every message; use a longer one, or none",
            ));
        }
        if self.crash_limit.is_some_and(|limit| !(1..=MAX_CRASH_LIMIT).contains(&limit)) {
            return Err(bad_option(format!("a crash limit must be from 1 to {MAX_CRASH_LIMIT}; 3 is usual")));
        }
        Ok(())
    }

    fn bounds(&self, cx: &Context, batch_size: usize) -> Result<Bounds> {
        let at_once = self.concurrency.saturating_mul(batch_size);
        if !(1..=MAX_HELD).contains(&at_once) {
            return Err(bad_option(format!(
                "concurrency, times the batch size if any, must be from 1 to {MAX_HELD}"
            )));
        }
        if self.prefetch.is_some_and(|prefetch| !(at_once..=MAX_HELD).contains(&prefetch)) {
            return Err(bad_option(format!(
                "prefetch must be from {at_once}, which the handlers take at once, to {MAX_HELD}"
            )));
        }
        let limits = cx.config().limits();
        let mut default_prefetch = limits.prefetch().max(2 * at_once).min(MAX_HELD);
        if let Some(rate) = self.rate {
            rate.check()?;
            default_prefetch = default_prefetch.min(rate.prefetch(at_once));
        }
        Ok(Bounds {
            at_once,
            prefetch: self.prefetch.unwrap_or(default_prefetch),
            bytes: limits.half_of_prefetch_bytes(),
            is_fixed: self.prefetch.is_some(),
            is_stream: self.is_stream,
        })
    }
}
