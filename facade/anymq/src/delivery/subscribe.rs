//! The builder of a subscription, and the ways to start one.

use std::{sync::Arc, time::Duration};

use anymq_core::{Result, Start};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use super::{
    attempt::{Delivery, Source},
    gate::Rate,
    member::Member,
    options::Options,
    retry_policy::RetryPolicy,
    stream::Deliveries,
    subscription::{Joined, Subscription},
    workers::{self, Batches},
};
use crate::{context::Context, error::during, handler::HandlerResult, publish::HANDLING};

/// The options of a subscription. Once a `start` method returns, all that is published is received.
#[derive(Debug)]
#[must_use = "nothing is received until the subscription is started"]
pub struct Subscribe {
    cx: Arc<Context>,
    options: Options,
}

impl Subscribe {
    /// Without a group it is a broadcast.
    pub(crate) fn new(cx: &Arc<Context>, topic: &str, group: Option<&str>) -> Self {
        let source = Source { topic: topic.into(), group: group.map(Into::into) };
        Self { cx: cx.clone(), options: Options::new(cx, source) }
    }

    pub(crate) fn broadcast(cx: &Arc<Context>, topic: &str) -> Self {
        Self::new(cx, topic, None).retry(RetryPolicy::attempts(1))
    }

    /// How many handlers run at once. The default is 1.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.options.concurrency = concurrency;
        self
    }

    /// Handles the messages of one key in publish order, across all members; a retry holds up only its own key.
    ///
    /// The broker remembers this for the group, and a member that differs gets a `Conflict`.
    pub fn ordered(mut self, ordered: bool) -> Self {
        self.options.ordered = ordered;
        self
    }

    /// How often a message is attempted before it becomes a dead letter.
    pub fn retry(mut self, retry: RetryPolicy) -> Self {
        self.options.retry = retry;
        self
    }

    /// Cancels a handler that runs longer, which counts as a failure. The default is `timeouts.handler`, or no limit.
    pub fn handler_timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// How long running handlers get to finish when the subscription closes, in place of `timeouts.shutdown`.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.options.drain_timeout = Some(timeout);
        self
    }

    /// Adds a wanted tag. Once there is one, all other messages are acked unseen, so a group's members must agree.
    pub fn tag(mut self, tag: impl Into<String>) -> Self {
        self.options.tags.push(tag.into());
        self
    }

    /// Where the group begins, if it is new.
    pub fn start_at(mut self, start: Start) -> Self {
        self.options.start = start;
        self
    }

    /// Keeps expired messages as dead letters, in place of dropping them.
    pub fn dead_letter_expired(mut self, dead_letter_expired: bool) -> Self {
        self.options.dead_letter_expired = dead_letter_expired;
        self
    }

    /// Holds up to this many unacked messages whatever the handlers' pace, those in backoff or behind a failing key included.
    ///
    /// By default a member holds about a second's worth of work. The most is then `limits.prefetch`, or twice what the handlers
    /// take at once if that is more. `limits.prefetch_bytes` applies either way.
    pub fn prefetch(mut self, prefetch: usize) -> Self {
        self.options.prefetch = Some(prefetch);
        self
    }

    /// Admits this many messages, sees them through their retries in place, and then drains. A message that is left
    /// to a [schedule](RetryPolicy::schedule) is over, and counts again when it returns.
    pub fn limit(mut self, messages: usize) -> Self {
        self.options.limit = Some(messages);
        self
    }

    /// Starts at most this many attempts in any span of `period`, in this member. Retries count, and so does each message of
    /// a batch. Waiting costs no attempt.
    ///
    /// The default prefetch shrinks to about a minute's worth. A member that must wait for over a minute leaves its group
    /// meanwhile, as in a [pause](Subscription::pause).
    pub fn rate_limit(mut self, attempts: u32, period: Duration) -> Self {
        self.options.rate = Some(Rate { attempts, period });
        self
    }

    /// Makes a dead letter of a message that has killed its process this many times, as by an abort or by using up the memory.
    ///
    /// The count is kept on the broker. After a crash, the messages that were there run one at a time, and only one that was
    /// alone in two crashes (or in one, if that is the limit) can become a dead letter. Finding it costs up to two crashes
    /// beyond the limit.
    ///
    /// "Alone" means among all subscriptions of this `Mq` that have a crash limit, so give them all one, and let none of their
    /// handlers wait for another. Every member of the group needs it too. [`start_stream`](Self::start_stream) refuses it.
    pub fn crash_limit(mut self, crashes: u32) -> Self {
        self.options.crash_limit = Some(crashes);
        self
    }

    /// Starts with a handler for each message. `Ok` acks; an error or a panic retries, then dead-letters.
    pub async fn start<H, F>(self, handler: H) -> Result<Subscription>
    where
        H: Fn(Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let handler = Arc::new(handler);
        let timeout = self.options.timeout;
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
        let timeout = self.options.timeout;
        let worker = |member| workers::handle_batches(member, timeout, batches.clone(), handler.clone());
        self.start_workers(size, worker).await
    }

    /// Starts as a stream of deliveries that the program acks itself. The reader sets the pace, so `concurrency` and
    /// `handler_timeout` do not apply.
    pub async fn start_stream(self) -> Result<Deliveries> {
        let joined = Self { options: Options { is_stream: true, ..self.options }, ..self }.join(1).await?;
        Ok(Deliveries::new(joined.member.clone(), joined.run(JoinSet::new())))
    }

    async fn join(self, batch_size: usize) -> Result<Joined> {
        let topic = self.options.source.topic.clone();
        during("subscribe", Some(&topic), Joined::join(self.cx, self.options, batch_size)).await
    }

    async fn start_workers<W>(
        self,
        batch_size: usize,
        worker: impl Fn(Arc<Member>) -> W,
    ) -> Result<Subscription>
    where
        W: Future<Output = ()> + Send + 'static,
    {
        let concurrency = self.options.concurrency;
        let joined = self.join(batch_size).await?;
        let member = &joined.member;
        let mut workers = JoinSet::new();
        for _ in 0..concurrency {
            let working = HANDLING.scope(member.spec.topic().clone(), worker(member.clone()));
            workers.spawn_on(joined.registration.id.as_handler(working), &member.cx.connection.runtime);
        }
        Ok(joined.run(workers))
    }
}
