//! Sits between the engine and the backend under test: it notes what a case creates, and can play faults.

use std::sync::Arc;

use anymq_core::{
    Backend, Capabilities, Consumer, Error, ErrorKind, GroupSpec, Inbound, MessageQueue, Operations,
    Outbound, QueueMessage, Receipts, Resource, Result, Settings, Token, Topic, TopicKind,
    TransactionalProducer, async_trait,
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Notify};
use tokio_util::sync::CancellationToken;

use crate::seen::Seen;

type Tamper = Box<dyn FnMut(Vec<QueueMessage>) -> Result<Vec<QueueMessage>> + Send>;

/// The controls of one connection.
#[derive(Default)]
pub(crate) struct Tap {
    pub(crate) created: Seen<Resource>,
    pub(crate) removed: Seen<Resource>,
    /// Every message that the backend handed to the engine.
    pub(crate) received: Seen<(TopicKind, String)>,
    backend: Mutex<Option<Arc<dyn MessageQueue>>>,
    crashed: CancellationToken,
    cut_off: Notify,
    tamper: Mutex<Option<(TopicKind, Tamper)>>,
}

impl Tap {
    /// The connection itself, with nothing in between.
    pub(crate) fn backend(&self) -> Arc<dyn MessageQueue> {
        self.backend.lock().clone().expect("it is connected")
    }

    /// From now on nothing is sent or acked, and consumers are dropped without being closed.
    pub(crate) fn crash(&self) {
        self.crashed.cancel();
    }

    pub(crate) async fn has_crashed(&self) {
        self.crashed.cancelled().await;
    }

    /// Has one `receive` from a plain topic fail as a lost connection does.
    pub(crate) fn cut_off(&self) {
        self.cut_off.notify_one();
    }

    /// Passes each batch for topics of one kind through `change`, which may also fail it.
    pub(crate) fn tamper(
        &self,
        kind: TopicKind,
        change: impl FnMut(Vec<QueueMessage>) -> Result<Vec<QueueMessage>> + Send + 'static,
    ) {
        *self.tamper.lock() = Some((kind, Box::new(change)));
    }

    pub(crate) fn stop_tampering(&self) {
        *self.tamper.lock() = None;
    }
}

fn crashed() -> Error {
    Error::new(ErrorKind::Closed, "this process has crashed")
}

pub(crate) struct TappedBackend(pub(crate) Arc<dyn Backend>, pub(crate) Arc<Tap>);

#[async_trait]
impl Backend for TappedBackend {
    fn name(&self) -> &str {
        self.0.name()
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let queue = self.0.connect(settings).await?;
        *self.1.backend.lock() = Some(queue.clone());
        Ok(Arc::new(TappedQueue(queue, self.1.clone())))
    }
}

struct TappedQueue(Arc<dyn MessageQueue>, Arc<Tap>);

#[async_trait]
impl MessageQueue for TappedQueue {
    fn capabilities(&self) -> Capabilities {
        self.0.capabilities()
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        let changed = match &mut *self.1.tamper.lock() {
            _ if self.1.crashed.is_cancelled() => Some(Err(crashed())),
            Some((kind, change)) if *kind == batch.topic().kind() => Some(change(batch.messages().to_vec())),
            _ => None,
        };
        let receipts = match changed {
            None => return self.0.publish(batch).await,
            Some(Err(error)) => return batch.fail(&error),
            Some(Ok(messages)) if messages.is_empty() => Vec::new(),
            Some(Ok(messages)) => {
                self.0
                    .publish(
                        Outbound::new(batch.topic().clone(), messages, batch.deadline())
                            .with_passes_cap(true),
                    )
                    .await
            }
        };
        vec![receipts.into_iter().collect(); batch.messages().len()]
    }

    fn try_publish(&self, topic: &Topic, message: &QueueMessage) -> bool {
        let is_faulty = self.1.crashed.is_cancelled() || self.1.tamper.lock().is_some();
        !is_faulty && self.0.try_publish(topic, message)
    }

    fn prefers_one_batch(&self, batch: &Outbound) -> bool {
        self.0.prefers_one_batch(batch)
    }

    fn batch_key(&self, topic: &Topic, message: &QueueMessage, load: usize) -> usize {
        self.0.batch_key(topic, message, load)
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        let consumer = Arc::from(self.0.subscribe(group).await?);
        self.1.created.push(Resource::Group(group.clone()));
        Ok(Box::new(TappedConsumer {
            consumer: Mutex::new(Some(consumer)),
            kind: group.topic().kind(),
            tap: self.1.clone(),
        }))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        self.0.declare(what).await.inspect(|()| self.1.created.push(what.clone()))
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        self.0.remove(what).await.inspect(|()| self.1.removed.push(what.clone()))
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        self.0.browse(group).await
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        self.0.backlog(group).await
    }

    async fn count_delayed(&self, topic: &Topic) -> Result<Option<u64>> {
        self.0.count_delayed(topic).await
    }

    async fn may_have_subscribers(&self, topic: &Topic) -> Result<bool> {
        self.0.may_have_subscribers(topic).await
    }

    fn io_runtime(&self) -> Option<Handle> {
        self.0.io_runtime()
    }

    async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        self.0.stale_inboxes().await
    }

    async fn cluster_risks(&self) -> Result<Vec<String>> {
        self.0.cluster_risks().await
    }

    fn operations(&self) -> Option<&dyn Operations> {
        self.0.operations()
    }

    async fn transactional_producer(&self, group: &str) -> Result<Box<dyn TransactionalProducer>> {
        self.0.transactional_producer(group).await
    }

    async fn ping(&self) -> Result<()> {
        self.0.ping().await
    }

    async fn close(&self) -> Result<()> {
        self.0.close().await
    }

    fn now_ms(&self) -> u64 {
        self.0.now_ms()
    }
}

struct TappedConsumer {
    consumer: Mutex<Option<Arc<dyn Consumer>>>,
    kind: TopicKind,
    tap: Arc<Tap>,
}

impl TappedConsumer {
    fn alive(&self) -> Result<Arc<dyn Consumer>> {
        let mut consumer = self.consumer.lock();
        consumer.take_if(|_| self.tap.crashed.is_cancelled());
        consumer.clone().ok_or_else(crashed)
    }
}

#[async_trait]
impl Consumer for TappedConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let consumer = self.alive()?;
        let received = tokio::select! {
            received = self.tap.crashed.run_until_cancelled(consumer.receive(max)) => received,
            () = self.tap.cut_off.notified(), if self.kind == TopicKind::Plain => Some(Err(Error::new(ErrorKind::Unavailable, "cut off"))),
        };
        self.alive()?;
        let batch = received.ok_or_else(crashed)??;
        assert!((1..=max).contains(&batch.len()), "receive({max}) gave {} messages", batch.len());
        batch
            .iter()
            .for_each(|inbound| self.tap.received.push((self.kind, inbound.message().message_id().into())));
        Ok(batch)
    }

    fn ack(&self, token: Token) {
        if let Ok(consumer) = self.alive() {
            consumer.ack(token);
        }
    }

    fn set_window(&self, messages: usize) {
        if let Ok(consumer) = self.alive() {
            consumer.set_window(messages);
        }
    }

    fn stall(&self) -> Option<String> {
        self.alive().ok()?.stall()
    }

    async fn close(&self) -> Result<()> {
        self.alive()?.close().await
    }
}
