//! A broker in memory that a test can look into, wait for and upset.

use std::{ops::Deref, time::Duration};

use anymq_core::{Error, ErrorKind, Feature, GroupSpec, QueueMessage, Result, adapter::OptionalExt};
use anymq_memory::{Fault, MemoryBackend};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{built_in::MEMORY, config::MessageQueueConfig, factory::MessageQueueFactory, mq::Mq};

/// An [`Mq`] for tests, on a memory broker of its own. It derefs to the `Mq`, so pass `&mq` or `mq.clone()` to your code.
///
/// Its time is tokio's. Under `#[tokio::test(start_paused = true)]`, an hour's delay or retry takes none.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> anymq::Result<()> {
/// let mq = anymq::TestMq::like("kafka").await?;
/// let sums = mq.subscribe("payment", "sums").start(async |_| Ok(())).await?;
///
/// mq.duplicate_next_publish("payment")?;
/// mq.publish("payment", "1999").await?;
/// mq.wait_until_idle("payment", "sums").await?;
/// assert_eq!((mq.published("payment")?.len(), sums.stats().succeeded()), (1, 2));
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct TestMq {
    mq: Mq,
    /// Those from `connect`.
    others: Mutex<Vec<Mq>>,
    factory: MessageQueueFactory,
    broker: MemoryBackend,
}

impl TestMq {
    /// One with the memory backend's own features and limits.
    pub async fn new() -> Result<Self> {
        Self::like(MEMORY).await
    }

    /// One with the limits of a backend: `pulsar`, `amqp`, `rocketmq`, `kafka` or `sqlite`. That need not be compiled in.
    pub async fn like(backend: &str) -> Result<Self> {
        Self::with(MessageQueueFactory::new(), &MessageQueueConfig::default().with_backend(backend)).await
    }

    /// One with a factory's middleware and a program's own configuration, [like](Self::like) the backend which that names. That
    /// backend's own tables are not read. Topics are always created, and `durability` counts as met.
    pub async fn with(factory: MessageQueueFactory, config: &MessageQueueConfig) -> Result<Self> {
        let config = match config.backend() {
            MEMORY => config.clone(),
            backend => {
                let like = serde_json::Value::from(backend);
                config.with_overrides(&format!("backend = '{MEMORY}'\nbackends.{MEMORY}.like = {like}"))?
            }
        };
        let config = config.with_overrides("create_topics = true")?;
        let broker = MemoryBackend::recording();
        let factory = factory.register(broker.clone());
        let mq = factory.create(&config.without_required(Feature::Durability)).await?;
        Ok(Self { mq, others: Mutex::default(), factory, broker })
    }

    /// Another `Mq` on the same broker, as a second process would have.
    pub async fn connect(&self) -> Result<Mq> {
        let other = self.factory.create(self.config()).await?;
        self.others.lock().push(other.clone());
        Ok(other)
    }

    /// Every message that the broker has confirmed for a topic, oldest first. That includes delayed messages and redrives.
    pub fn published(&self, topic: &str) -> Result<Vec<QueueMessage>> {
        Ok(self.broker.published(&self.config().topic(topic)?))
    }

    /// Has the next publish to a topic fail with this kind, and store nothing. A publish waits out an outage, so `Unavailable`
    /// and `Timeout` come only at its timeout. Each call applies to one more publish, or to a whole batch of `publish_all`.
    pub fn fail_next_publish(&self, topic: &str, kind: ErrorKind) -> Result<()> {
        self.broker.inject(&self.config().topic(topic)?, Fault::Fail(kind));
        Ok(())
    }

    /// Has the next publish to a topic stored twice with one id, as happens when a confirmation is lost.
    pub fn duplicate_next_publish(&self, topic: &str) -> Result<()> {
        self.broker.inject(&self.config().topic(topic)?, Fault::Duplicate);
        Ok(())
    }

    /// Waits until a group has finished all that is due, with its retries in place. Delayed messages and scheduled retries may be
    /// left for later.
    ///
    /// It fails if the group does not exist, or has messages and no subscription to take them, or if any message was held for
    /// longer than the broker allows. It waits for as long as a handler runs or a subscription is paused, so put
    /// a test that may hang in `tokio::time::timeout`.
    pub async fn wait_until_idle(&self, topic: &str, group: &str) -> Result<()> {
        self.wait_until(topic, group, Pending::Due).await
    }

    /// The same, and it also waits for delayed messages and scheduled retries. Every message is then handled or a dead letter.
    pub async fn wait_until_done(&self, topic: &str, group: &str) -> Result<()> {
        self.wait_until(topic, group, Pending::DueOrLater).await
    }

    async fn wait_until(&self, topic: &str, group: &str, pending: Pending) -> Result<()> {
        let spec = self.config().group(topic, group)?;
        let began = Instant::now();
        loop {
            // Such a message would come again and again, and the wait would never end.
            if let Some(error) = self.broker.take_exceeded_hold() {
                return Err(error);
            }
            if !self.has_work(&spec, pending).await? {
                return Ok(());
            }
            // The pause grows with the wait, so that hours on a paused clock take few looks.
            sleep(Duration::from_millis(1).max(began.elapsed() / 1000)).await;
        }
    }

    /// A message moves from the delayed to the backlog, and from there to the retries. Counting in that order misses none. Only a
    /// retry goes back to being delayed, so those are counted once more.
    async fn has_work(&self, spec: &GroupSpec, pending: Pending) -> Result<bool> {
        let backend = &self.mq.context().connection.backend;
        let delayed = async |spec: &GroupSpec| match pending {
            Pending::Due => Ok(0),
            Pending::DueOrLater => backend.count_delayed(spec.topic()).await.map(Option::unwrap_or_default),
        };
        let mut count = delayed(spec).await? + backend.backlog(spec).await?;
        if let Some(retries) = spec.retries() {
            count += delayed(&retries).await?;
            count += backend.backlog(&retries).await.optional()?.unwrap_or_default();
            count += delayed(&retries).await?;
        }
        let is_subscribed = |mq: &Mq| mq.context().services.has_member(spec);
        if count > 0 && !is_subscribed(&self.mq) && !self.others.lock().iter().any(is_subscribed) {
            let text =
                format!("{spec} has messages and no member; start its subscription, and keep the handle");
            return Err(Error::new(ErrorKind::Config, text));
        }
        Ok(count > 0)
    }
}

#[derive(Clone, Copy)]
enum Pending {
    Due,
    DueOrLater,
}

impl Deref for TestMq {
    type Target = Mq;

    fn deref(&self) -> &Mq {
        &self.mq
    }
}
