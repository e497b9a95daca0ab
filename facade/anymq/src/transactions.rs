//! Transactional messages: half messages, their ends, and the answers to the broker's checks.

use std::{collections::HashSet, fmt, pin::pin, sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Feature, GroupSpec, Half, QueueMessage, Result, Topic, TransactionalProducer,
};
use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::{
    context::Context,
    error::during,
    handler::{HandlerResult, catch_panic},
    publish::Receipt,
    service::ServiceHandle,
    time::{after, outage_backoff},
};

const CHECKS_AT_ONCE: usize = 16;

/// A check that takes longer counts as unanswered, so that hung ones cannot keep all others waiting.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

/// What has become of the local work of a transactional message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resolution {
    /// It has committed. The broker delivers the message.
    Commit,
    /// It has not committed, **and no longer can**. The broker drops the message.
    RollBack,
    /// It may still be running. The broker asks again.
    Unknown,
}

/// A producer of transactional messages, from [`Mq::transactions`](crate::Mq::transactions). It answers the broker's checks
/// until it is dropped or closed.
#[must_use = "the broker's checks go unanswered once this is dropped"]
pub struct Transactions {
    shared: Arc<Shared>,
    checks: ServiceHandle,
}

struct Shared {
    cx: Arc<Context>,
    producer: Box<dyn TransactionalProducer>,
    /// The ids of the transactions that this process is working on or checking. A check of one is left unanswered.
    busy: Mutex<HashSet<String>>,
}

impl Transactions {
    pub(crate) async fn start<C, F>(cx: &Arc<Context>, group: &str, check: C) -> Result<Self>
    where
        C: Fn(QueueMessage) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult<Resolution>> + Send + 'static,
    {
        cx.connection.require(Feature::Transactions)?;
        let name = cx
            .config()
            .topic(group)
            .map_err(|error| error.context("a producer group is named like a topic"))?;
        let registration =
            cx.services.register("transactions", group, &GroupSpec::broadcast(name.clone())).await?;
        let producer = cx.admin.transactional_producer(name.as_str()).await?;
        let shared = Arc::new(Shared { cx: cx.clone(), producer, busy: Mutex::default() });
        let checker = shared.clone();
        let checks = registration.spawn(|registration| async move {
            let answering = checker.answer_checks(check);
            registration.stop_token().run_until_cancelled(registration.id.as_handler(answering)).await;
            checker.producer.close().await;
            Ok(())
        });
        Ok(Self { shared, checks })
    }

    /// Has the broker store a message that no consumer gets until it is committed. Do the local work only once this has
    /// succeeded. An outage is waited out until `timeouts.publish`.
    pub async fn begin(&self, topic: &str, message: impl Into<QueueMessage>) -> Result<HalfMessage> {
        during("begin", Some(topic), self.send_half(topic, message.into())).await
    }

    async fn send_half(&self, topic: &str, message: QueueMessage) -> Result<HalfMessage> {
        let cx = &self.shared.cx;
        let operation = cx.connection.begin_operation()?;
        let topic = cx.config().topic(topic)?;
        let message = cx.publisher.prepare_ahead(&topic, message).await?;
        cx.publisher.declared.ensure(&topic, cx.publisher.default_timeout()).await?;
        let half = self.shared.send(&topic, &message).await?;
        let busy = Busy::mark(&self.shared, &*half);
        Ok(HalfMessage { cx: cx.clone(), topic, half, _busy: busy, _operation: operation })
    }

    /// Leaves the producer group. Half messages that are open can still be ended.
    pub async fn close(self) -> Result<()> {
        self.checks.close().await
    }
}

impl fmt::Debug for Transactions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transactions").finish_non_exhaustive()
    }
}

impl Shared {
    /// A try without an answer may leave a half message. Its id is not that of the next try, so its check finds no work.
    async fn send(&self, topic: &Topic, message: &QueueMessage) -> Result<Box<dyn Half>> {
        let deadline = after(self.cx.publisher.default_timeout());
        let mut backoff = outage_backoff();
        loop {
            let error = match self.producer.send(topic, message, deadline).await {
                Err(error) if error.is_temporary() => error,
                outcome => return outcome,
            };
            if Instant::now() >= deadline || timeout_at(deadline, backoff.wait()).await.is_err() {
                return Err(error);
            }
        }
    }

    async fn answer_checks<F>(self: &Arc<Self>, check: impl Fn(QueueMessage) -> F)
    where
        F: Future<Output = HandlerResult<Resolution>>,
    {
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                half = self.producer.next_check(), if running.len() < CHECKS_AT_ONCE => running.push(self.answer(half, &check)),
                Some(()) = running.next() => {}
            }
        }
    }

    async fn answer<F>(self: &Arc<Self>, half: Box<dyn Half>, check: impl Fn(QueueMessage) -> F)
    where
        F: Future<Output = HandlerResult<Resolution>>,
    {
        let Some(busy) = Busy::mark(self, &*half) else { return };
        let checking = catch_panic(async { check(half.message().clone()).await });
        let resolution =
            timeout(CHECK_TIMEOUT, checking).await.unwrap_or_else(|_| Err("it took over a minute".into()));
        let answered = match resolution {
            Ok(Resolution::Commit) => half.commit().await.map_err(Into::into),
            Ok(Resolution::RollBack) => half.roll_back().await.map_err(Into::into),
            Ok(Resolution::Unknown) => Ok(()),
            Err(error) => Err(error),
        };
        if let Err(error) = answered {
            tracing::warn!(transaction_id = busy.id, %error, "a check has failed; the broker repeats it only a few times");
        }
    }
}

/// Keeps a transaction's id among the busy ones until it is dropped.
struct Busy {
    shared: Arc<Shared>,
    id: String,
}

impl Busy {
    /// None if it is busy already.
    fn mark(shared: &Arc<Shared>, half: &dyn Half) -> Option<Self> {
        let id = half.message().transaction_id().unwrap_or_default().to_owned();
        let is_new = shared.busy.lock().insert(id.clone());
        is_new.then(|| Self { shared: shared.clone(), id })
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        self.shared.busy.lock().remove(&self.id);
    }
}

/// A message that the broker holds back until it is committed. Dropping it leaves the decision to the broker's check, which is
/// right when the outcome of the local work is unknown. A shutdown waits for it.
#[must_use = "commit it or roll it back, once the local work has ended"]
pub struct HalfMessage {
    cx: Arc<Context>,
    topic: Topic,
    half: Box<dyn Half>,
    _busy: Option<Busy>,
    _operation: TaskTrackerToken,
}

impl HalfMessage {
    /// The id that a check and every consumer will see. Store it together with the local work.
    pub fn transaction_id(&self) -> &str {
        self.message().transaction_id().unwrap_or_default()
    }

    /// The message as it was sent.
    pub fn message(&self) -> &QueueMessage {
        self.half.message()
    }

    /// Has the broker deliver the message. An error loses nothing: the broker's check then settles it.
    pub async fn commit(self) -> Result<Receipt> {
        let span = self.cx.publisher.begin_span(&self.topic, 1);
        let outcome = span.around(pin!(self.end("commit", self.half.commit()))).await;
        span.end_with(&outcome);
        outcome.map(|()| Receipt(self.message().clone()))
    }

    /// Has the broker drop the message. After an error, the broker's check settles it.
    pub async fn roll_back(self) -> Result<()> {
        self.end("roll_back", self.half.roll_back()).await
    }

    /// It is not tried again, since each commit that arrives delivers a copy.
    async fn end(&self, operation: &'static str, request: impl Future<Output = Result<()>>) -> Result<()> {
        let no_answer = |_| Err(Error::new(ErrorKind::Timeout, "the broker did not answer"));
        let ended =
            timeout_at(after(self.cx.publisher.default_timeout()), request).await.unwrap_or_else(no_answer);
        ended.map_err(|error| {
            self.cx
                .config()
                .locate(error, operation, &self.topic)
                .context(format_args!("transaction {} is left to the broker's check", self.transaction_id()))
        })
    }
}

impl fmt::Debug for HalfMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HalfMessage").field(self.message()).finish()
    }
}
