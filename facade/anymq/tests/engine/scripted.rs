//! The memory backend with a script: other capabilities, slow or failing publishes, and outages of its consumers.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anymq::{MessageQueueConfig, MessageQueueFactory, Mq};
use anymq_core::{
    Backend, Capabilities, Consumer, Error, ErrorKind, GroupSpec, Inbound, MessageQueue, Outbound,
    QueueMessage, Receipts, Resource, Result, Settings, Token, Topic, TopicKind, async_trait,
};
use anymq_memory::MemoryBackend;
use tokio::{sync::watch, time::sleep};

/// Gives the receipts for a batch in place of the backend, or `None` to let it pass.
type OnPublish = Box<dyn FnMut(&Outbound) -> Option<Receipts> + Send>;

#[derive(Default)]
pub(crate) struct Script {
    pub(crate) capabilities: Option<Capabilities>,
    /// How long each batch takes.
    pub(crate) latency: Duration,
    pub(crate) on_publish: Option<OnPublish>,
    /// Whether it passes on what the broker says of private inboxes.
    pub(crate) shows_private_inboxes: bool,
    pub(crate) prefers_one_batch: bool,
    pub(crate) batch_key: Option<fn(&QueueMessage) -> usize>,
    /// Whether a publish panics once its latency has passed.
    pub(crate) panics: bool,
    pub(crate) stale_inboxes: Vec<Topic>,
    /// Whether a consumer closes without an error during an outage, as one does whose acks had all arrived.
    pub(crate) closes_cleanly: bool,
    /// What each subscribe fails with, if it is set. For an inbox it is taken, so that it fails one.
    pub(crate) refusal: Option<ErrorKind>,
    /// How long closing a consumer takes.
    pub(crate) close_time: Duration,
    /// What the next `receive` fails with.
    pub(crate) receive_failure: Option<ErrorKind>,
    /// The prefetch of each consumer of a plain topic so far.
    pub(crate) prefetches: Vec<usize>,
}

/// One connection's script. Connections that are made from clones share the script and the broker.
#[derive(Clone, Default)]
pub(crate) struct Scripted {
    broker: MemoryBackend,
    script: Arc<Mutex<Script>>,
    consumers_are_cut_off: watch::Sender<bool>,
}

impl Scripted {
    pub(crate) fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock().unwrap()
    }

    pub(crate) fn on_publish(&self, hook: impl FnMut(&Outbound) -> Option<Receipts> + Send + 'static) {
        self.script().on_publish = Some(Box::new(hook));
    }

    pub(crate) fn cut_off_consumers(&self, cut_off: bool) {
        self.consumers_are_cut_off.send_replace(cut_off);
    }

    pub(crate) async fn connect(&self) -> Mq {
        self.connect_with(&MessageQueueConfig::memory()).await
    }

    pub(crate) async fn connect_with(&self, config: &MessageQueueConfig) -> Mq {
        MessageQueueFactory::new().register(self.clone()).create(config).await.unwrap()
    }

    /// The same broker, with a script of its own.
    pub(crate) fn another_process(&self) -> Self {
        Self { broker: self.broker.clone(), ..Self::default() }
    }

    /// A connection to the same broker, without the script.
    pub(crate) async fn connect_directly(&self) -> Mq {
        let factory = MessageQueueFactory::new().register(self.broker.clone());
        factory.create(&MessageQueueConfig::memory()).await.unwrap()
    }
}

pub(crate) fn outage() -> Error {
    Error::new(ErrorKind::Unavailable, "the broker is away")
}

#[async_trait]
impl Backend for Scripted {
    fn name(&self) -> &str {
        "memory"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        Ok(Arc::new(Wrapped { inner: self.broker.connect(settings).await?, backend: self.clone() }))
    }
}

struct Wrapped<T> {
    inner: T,
    backend: Scripted,
}

#[async_trait]
impl MessageQueue for Wrapped<Arc<dyn MessageQueue>> {
    fn capabilities(&self) -> Capabilities {
        self.backend.script().capabilities.clone().unwrap_or_else(|| self.inner.capabilities())
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        let latency = self.backend.script().latency;
        let scripted = self.backend.script().on_publish.as_mut().and_then(|hook| hook(&batch));
        if !latency.is_zero() {
            sleep(latency).await;
        }
        let panics = self.backend.script().panics;
        assert!(!panics, "the script says to panic");
        match scripted {
            Some(receipts) => receipts,
            None => self.inner.publish(batch).await,
        }
    }

    fn is_private_inbox(&self, inbox: &Topic) -> bool {
        self.backend.script().shows_private_inboxes && self.inner.is_private_inbox(inbox)
    }

    fn prefers_one_batch(&self, _: &Outbound) -> bool {
        self.backend.script().prefers_one_batch
    }

    fn batch_key(&self, _: &Topic, message: &QueueMessage, _: usize) -> usize {
        self.backend.script().batch_key.map_or(0, |key_of| key_of(message))
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        if *self.backend.consumers_are_cut_off.borrow() {
            return Err(outage());
        }
        let refusal = match group.topic().kind() {
            TopicKind::Inbox => self.backend.script().refusal.take(),
            _ => self.backend.script().refusal,
        };
        if let Some(kind) = refusal {
            return Err(Error::new(kind, "the script refuses"));
        }
        if group.topic().kind() == TopicKind::Plain {
            self.backend.script().prefetches.push(group.prefetch());
        }
        Ok(Box::new(Wrapped { inner: self.inner.subscribe(group).await?, backend: self.backend.clone() }))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        self.inner.declare(what).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        self.inner.remove(what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        self.inner.browse(group).await
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        self.inner.backlog(group).await
    }

    async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        Ok(self.backend.script().stale_inboxes.clone())
    }

    async fn ping(&self) -> Result<()> {
        self.inner.ping().await
    }

    async fn close(&self) -> Result<()> {
        self.inner.close().await
    }

    fn now_ms(&self) -> u64 {
        self.inner.now_ms()
    }
}

#[async_trait]
impl Consumer for Wrapped<Box<dyn Consumer>> {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        if let Some(kind) = self.backend.script().receive_failure.take() {
            return Err(Error::new(kind, "the script fails this receive"));
        }
        let mut cut_off = self.backend.consumers_are_cut_off.subscribe();
        tokio::select! {
            biased;
            _ = cut_off.wait_for(|&cut_off| cut_off) => Err(outage()),
            batch = self.inner.receive(max) => batch,
        }
    }

    fn ack(&self, token: Token) {
        if !*self.backend.consumers_are_cut_off.borrow() {
            self.inner.ack(token);
        }
    }

    async fn close(&self) -> Result<()> {
        let close_time = self.backend.script().close_time;
        sleep(close_time).await;
        self.inner.close().await?;
        let fails = *self.backend.consumers_are_cut_off.borrow() && !self.backend.script().closes_cleanly;
        if fails { Err(outage()) } else { Ok(()) }
    }
}
