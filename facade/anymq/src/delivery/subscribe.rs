//! The options of a subscription, and the ways to start one.

use std::{sync::Arc, time::Duration};

use anymq_core::{Feature, GroupSpec, Result, Start, settings::Span};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::{
    Deliveries, Delivery, RetryPolicy, Source, Subscription,
    intake::Intake,
    workers::{self, Batching},
};
use crate::{HandlerResult, Mq, context::bad_option, feed::Feed, publish::HANDLING, service::Slot};

/// The most messages that any backend lets one consumer hold.
const MAX_HELD: usize = u16::MAX as usize;

impl Mq {
    /// Joins a durable group, which is created if it is new. Each group gets every message; its members share them.
    ///
    /// Delivery is at least once. One `Mq` is one member: it can subscribe to a topic and group only once at a time.
    pub fn subscribe(&self, topic: &str, group: &str) -> Subscribe {
        Subscribe::new(self, Source { topic: topic.into(), group: Some(group.into()) })
    }

    /// Gets a copy of every message while connected: at most once, with one attempt and no dead letters. Nothing stays
    /// on the broker afterwards.
    pub fn broadcast(&self, topic: &str) -> Subscribe {
        Subscribe::new(self, Source { topic: topic.into(), group: None }).retry(RetryPolicy::attempts(1))
    }
}

/// The options of a subscription. Once a `start` method returns, all that is published is received.
#[derive(Debug)]
#[must_use = "nothing is received until the subscription is started"]
pub struct Subscribe {
    mq: Mq,
    source: Source,
    concurrency: usize,
    ordered: bool,
    retry: RetryPolicy,
    timeout: Option<Duration>,
    drain_timeout: Option<Duration>,
    tags: Vec<String>,
    start: Start,
    dead_letter_expired: bool,
    prefetch: Option<usize>,
    limit: Option<usize>,
}

impl Subscribe {
    fn new(mq: &Mq, source: Source) -> Self {
        Self {
            mq: mq.clone(),
            source,
            concurrency: 1,
            ordered: false,
            retry: RetryPolicy::default(),
            timeout: mq.config().timeouts().handler.map(Span::get),
            drain_timeout: None,
            tags: Vec::new(),
            start: Start::Latest,
            dead_letter_expired: false,
            prefetch: None,
            limit: None,
        }
    }

    /// How many handlers run at once. The default is 1.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Handles the messages of one key in publish order, across all members; a retry holds up only its own key.
    ///
    /// The broker remembers this for the group, and a member that differs gets a `Conflict`.
    pub fn ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// How often a message is attempted before it becomes a dead letter.
    pub fn retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// Cancels a handler that runs longer, which counts as a failure. The default is `timeouts.handler`, or no limit.
    pub fn handler_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// How long running handlers get to finish when the subscription closes, in place of `timeouts.shutdown`.
    pub fn drain_timeout(self, timeout: Duration) -> Self {
        Self { drain_timeout: Some(timeout), ..self }
    }

    /// Adds a wanted tag. Once there is one, all other messages are acked unseen, so a group's members must agree.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.tags.push(tag.into());
        self
    }

    /// Where the group begins, if it is new.
    pub fn start_at(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Keeps expired messages as dead letters, in place of dropping them.
    pub fn dead_letter_expired(self, dead_letter_expired: bool) -> Self {
        Self { dead_letter_expired, ..self }
    }

    /// The most unacked messages to hold, those in backoff or behind a failing key included. The default is
    /// `limits.prefetch`, or twice what the handlers take at once if that is more.
    pub fn prefetch(self, prefetch: usize) -> Self {
        Self { prefetch: Some(prefetch), ..self }
    }

    /// Admits this many messages, sees them through their retries, and then drains.
    pub fn limit(self, messages: usize) -> Self {
        Self { limit: Some(messages), ..self }
    }

    /// Starts with a handler for each message. `Ok` acks; an error or a panic retries, then dead-letters.
    pub async fn start<H, F>(self, handler: H) -> Result<Subscription>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let (handler, timeout) = (Arc::new(handler), self.timeout);
        self.start_workers(1, |intake| workers::work(intake, timeout, handler.clone())).await
    }

    /// Starts with a handler for JSON payloads. A payload that is no `T` becomes a dead letter at once.
    pub async fn start_json<T, H, F>(self, handler: H) -> Result<Subscription>
    where
        T: DeserializeOwned,
        H: Fn(T, Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        self.start(move |delivery| {
            let handling = delivery.message().decode_json().map(|value| handler(value, delivery.clone()));
            async { handling?.await }
        })
        .await
    }

    /// Starts with a handler for batches of up to `size`, each handed over at most `wait` after its first message.
    ///
    /// `Ok` acks the whole batch. After an error its messages are retried one at a time, so that only those that fail
    /// alone become dead letters.
    pub async fn start_batch<H, F>(self, size: usize, wait: Duration, handler: H) -> Result<Subscription>
    where
        H: Fn(Vec<Delivery>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let (handler, timeout) = (Arc::new((Batching::new(size, wait), handler)), self.timeout);
        self.start_workers(size, |intake| workers::work_in_batches(intake, timeout, handler.clone())).await
    }

    /// Starts as a stream of deliveries that the program acks itself. The reader sets the pace, so `concurrency` and
    /// `handler_timeout` do not apply.
    pub async fn start_stream(self) -> Result<Deliveries> {
        let drain_timeout = self.drain_timeout;
        let (slot, intake, feed) = self.open(1).await?;
        Ok(Deliveries::new(
            intake.clone(),
            Subscription::run(slot, intake, feed, JoinSet::new(), drain_timeout),
        ))
    }

    async fn start_workers<W>(self, batch: usize, worker: impl Fn(Arc<Intake>) -> W) -> Result<Subscription>
    where
        W: Future<Output = ()> + Send + 'static,
    {
        let (concurrency, drain_timeout) = (self.concurrency, self.drain_timeout);
        let (slot, intake, feed) = self.open(batch).await?;
        let mut workers = JoinSet::new();
        for _ in 0..concurrency {
            workers.spawn_on(
                HANDLING.scope(intake.spec.topic().clone(), worker(intake.clone())),
                &intake.cx.runtime,
            );
        }
        Ok(Subscription::run(slot, intake, feed, workers, drain_timeout))
    }

    async fn open(self, batch: usize) -> Result<(Slot, Arc<Intake>, Feed)> {
        let (cx, spec) = (self.mq.context(), self.spec(batch)?);
        let slot = Slot::claim(cx, &self.source.topic, &spec).await?;
        let feed = Feed::with_dead_letters(cx, spec.clone()).await?;
        let intake = Intake::new(cx.clone(), spec, self.source, self.retry, self.limit, slot.stop.clone());
        Ok((slot, intake, feed))
    }

    /// Checks the options, before anything is created on the broker.
    fn spec(&self, batch: usize) -> Result<GroupSpec> {
        let cx = self.mq.context();
        let spec = match &self.source.group {
            Some(group) => cx.group(&self.source.topic, group)?,
            None if self.dead_letter_expired || self.start != Start::Latest => {
                return Err(bad_option(
                    "a broadcast has no dead letters and no history; subscribe with a group",
                ));
            }
            None => GroupSpec::broadcast(cx.config.topic(&self.source.topic)?),
        };
        if self.start == Start::Earliest {
            cx.require(Feature::Replay)?;
        }
        self.retry.check(cx.capabilities.max_hold())?;
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(bad_option(
                "a handler timeout of zero would fail every message; use a longer one, or none",
            ));
        }
        let at_once = self.concurrency.saturating_mul(batch);
        if !(1..=MAX_HELD).contains(&at_once) {
            return Err(bad_option(format!(
                "concurrency, times the batch size if any, must be from 1 to {MAX_HELD}"
            )));
        }
        let prefetch = self.prefetch.unwrap_or(cx.config.limits().prefetch().max(2 * at_once).min(MAX_HELD));
        if !(at_once..=MAX_HELD).contains(&prefetch) {
            return Err(bad_option(format!(
                "prefetch must be from {at_once}, which the handlers take at once, to {MAX_HELD}"
            )));
        }
        let spec = spec.with_ordered(self.ordered).with_start(self.start).with_prefetch(prefetch);
        Ok(spec.with_tags(self.tags.clone()).with_dead_letter_expired(self.dead_letter_expired))
    }
}
