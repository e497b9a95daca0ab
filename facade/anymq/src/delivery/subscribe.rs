//! The options of a subscription, and the ways to start one.

use std::{sync::Arc, time::Duration};

use anymq_core::{GroupSpec, Result, Start, settings::Span};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::{
    attempt::{Delivery, Source},
    gate::Rate,
    member::Member,
    retry_policy::RetryPolicy,
    stream::Deliveries,
    subscription::{Joined, Subscription},
    workers::{self, Batches},
};
use crate::{
    consumer::ReconnectingConsumer, context::Context, error::bad_option, handler::HandlerResult,
    publish::HANDLING,
};

/// The most messages that any backend lets one consumer hold.
const MAX_HELD: usize = u16::MAX as usize;

/// The options of a subscription. Once a `start` method returns, all that is published is received.
#[derive(Debug)]
#[must_use = "nothing is received until the subscription is started"]
pub struct Subscribe {
    cx: Arc<Context>,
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
    rate: Option<Rate>,
}

impl Subscribe {
    /// Without a group it is a broadcast.
    pub(crate) fn new(cx: &Arc<Context>, topic: &str, group: Option<&str>) -> Self {
        Self {
            cx: cx.clone(),
            source: Source { topic: topic.into(), group: group.map(Into::into) },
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

    /// Starts at most this many attempts in any span of `period`, in this member. Retries count, and so does each message of
    /// a batch, when it is put into the batch. Waiting costs no attempt.
    ///
    /// The default prefetch shrinks to about a minute's worth. A member that must wait for over a minute leaves its group
    /// meanwhile, as in a [pause](Subscription::pause).
    pub fn rate_limit(self, attempts: u32, period: Duration) -> Self {
        Self { rate: Some(Rate { attempts, period }), ..self }
    }

    /// Starts with a handler for each message. `Ok` acks; an error or a panic retries, then dead-letters.
    pub async fn start<H, F>(self, handler: H) -> Result<Subscription>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let timeout = self.timeout;
        self.start_workers(1, |member| workers::handle_messages(member, timeout, handler.clone())).await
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
        let handler = Arc::new(handler);
        let batches = Arc::new(Batches::new(size, wait));
        let timeout = self.timeout;
        let worker = |member| workers::handle_batches(member, timeout, batches.clone(), handler.clone());
        self.start_workers(size, worker).await
    }

    /// Starts as a stream of deliveries that the program acks itself. The reader sets the pace, so `concurrency` and
    /// `handler_timeout` do not apply.
    pub async fn start_stream(self) -> Result<Deliveries> {
        let joined = self.join(1).await?;
        Ok(Deliveries::new(joined.member.clone(), joined.run(JoinSet::new())))
    }

    async fn start_workers<W>(
        self,
        batch_size: usize,
        worker: impl Fn(Arc<Member>) -> W,
    ) -> Result<Subscription>
    where
        W: Future<Output = ()> + Send + 'static,
    {
        let concurrency = self.concurrency;
        let joined = self.join(batch_size).await?;
        let member = &joined.member;
        let mut workers = JoinSet::new();
        for _ in 0..concurrency {
            let working = HANDLING.scope(member.spec.topic().clone(), worker(member.clone()));
            workers.spawn_on(working, &member.cx.connection.runtime);
        }
        Ok(joined.run(workers))
    }

    async fn join(self, batch_size: usize) -> Result<Joined> {
        let spec = self.spec(batch_size)?;
        let registration = self.cx.services.register(&self.source.topic, &spec).await?;
        let consumer = ReconnectingConsumer::open_with_dead_letters(&self.cx, spec.clone()).await?;
        let member = Member::new(
            self.cx,
            spec,
            self.source,
            self.retry,
            self.limit,
            self.rate,
            registration.stop_token(),
        );
        Ok(Joined { member: Arc::new(member), registration, consumer, drain_timeout: self.drain_timeout })
    }

    /// Checks the options, before anything is created on the broker.
    fn spec(&self, batch_size: usize) -> Result<GroupSpec> {
        let config = self.cx.config();
        let spec = match &self.source.group {
            Some(group) => config.group(&self.source.topic, group)?,
            None if self.dead_letter_expired || self.start != Start::Latest => {
                return Err(bad_option(
                    "a broadcast has no dead letters and no history; subscribe with a group",
                ));
            }
            None => GroupSpec::broadcast(config.topic(&self.source.topic)?),
        };
        let spec = spec.with_ordered(self.ordered).with_start(self.start);
        self.cx.connection.require_for_group(&spec)?;
        self.retry.check(self.cx.connection.capabilities.max_hold())?;
        if self.timeout.is_some_and(|timeout| timeout.is_zero()) {
            return Err(bad_option(
                "a handler timeout of zero would fail every message; use a longer one, or none",
            ));
        }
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
        let mut default_prefetch = config.limits().prefetch().max(2 * at_once).min(MAX_HELD);
        if let Some(rate) = self.rate {
            rate.check()?;
            default_prefetch = default_prefetch.min(rate.prefetch(at_once));
        }
        let prefetch = self.prefetch.unwrap_or(default_prefetch);
        Ok(spec
            .with_prefetch(prefetch)
            .with_tags(self.tags.clone())
            .with_dead_letter_expired(self.dead_letter_expired))
    }
}
