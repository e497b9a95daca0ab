//! What the tests of this folder share. They use the adapter directly, without the engine.

use std::{sync::Arc, time::Duration};

use anymq_amqp::AmqpBackend;
use anymq_core::{
    Backend, Consumer, Group, GroupSpec, Inbound, MessageQueue, Outbound, QueueMessage, Receipts, Resource,
    Result, Settings, Topic, engine::Lifecycle, now_ms, settings::Section,
};
use anymq_integration::{Broker, peers, unique};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Settings with these keys. The `url` is the running broker's unless it is among them.
pub(crate) fn settings(mut table: Value) -> Settings {
    table.as_object_mut().unwrap().entry("url").or_insert(json!(Broker::Amqp.url()));
    Settings::new(Section::new(table))
}

/// A fresh topic with one group.
pub(crate) fn group(stem: &str) -> GroupSpec {
    GroupSpec::durable(Topic::new(&unique(stem)).unwrap(), Group::new("g").unwrap())
}

pub(crate) fn queue_of(spec: &GroupSpec) -> String {
    spec.topic().scoped(spec.group().unwrap())
}

pub(crate) fn seal(message: impl Into<QueueMessage>) -> QueueMessage {
    message.into().seal(now_ms(), "test", "test", || unique("id")).unwrap()
}

pub(crate) fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// The adapter, and the groups to remove when it is finished.
pub(crate) struct Client {
    pub(crate) queue: Arc<dyn MessageQueue>,
    settings: Settings,
    declared: parking_lot::Mutex<Vec<GroupSpec>>,
}

impl Client {
    pub(crate) async fn try_with(settings: Settings) -> Result<Self> {
        let queue = AmqpBackend::default().connect(&settings).await?;
        Ok(Self { queue, settings, declared: Vec::new().into() })
    }

    pub(crate) async fn with(settings: Settings) -> Self {
        Self::try_with(settings).await.unwrap()
    }

    pub(crate) async fn new() -> Self {
        Self::with(settings(json!({}))).await
    }

    pub(crate) async fn of_each_queue_type() -> [Self; 2] {
        [Self::new().await, Self::with(settings(json!({ "queue_type": "quorum" }))).await]
    }

    pub(crate) async fn declare(&self, spec: &GroupSpec) -> Result<()> {
        self.declared.lock().push(spec.clone());
        self.queue.declare(&Resource::Group(spec.clone())).await
    }

    pub(crate) async fn subscribe(&self, spec: &GroupSpec) -> Box<dyn Consumer> {
        self.declared.lock().push(spec.clone());
        self.queue.subscribe(spec).await.unwrap()
    }

    pub(crate) async fn try_send(&self, topic: &Topic, messages: Vec<QueueMessage>) -> Receipts {
        self.queue.publish(Outbound::new(topic.clone(), messages, Instant::now() + PATIENCE)).await
    }

    pub(crate) async fn try_send_one(&self, topic: &Topic, message: impl Into<QueueMessage>) -> Result<()> {
        self.try_send(topic, vec![seal(message)]).await.remove(0)
    }

    pub(crate) async fn send(
        &self,
        topic: &Topic,
        messages: impl IntoIterator<Item = impl Into<QueueMessage>>,
    ) {
        let receipts = self.try_send(topic, messages.into_iter().map(seal).collect()).await;
        receipts.into_iter().collect::<Result<()>>().unwrap();
    }

    pub(crate) async fn await_backlog(&self, spec: &GroupSpec, wanted: u64) {
        until(async || self.queue.backlog(spec).await.is_ok_and(|backlog| backlog == wanted)).await;
    }

    /// A group with members cannot be removed, so they go first, with their connection.
    pub(crate) async fn finish(self) {
        self.queue.close().await.unwrap();
        let cleaner = Self::with(self.settings).await.queue;
        for group in self.declared.into_inner().into_iter().map(Resource::Group) {
            until(async || match cleaner.remove(&group).await {
                Err(error) if error.is_temporary() => false,
                removal => removal.map(|()| true).unwrap(),
            })
            .await;
        }
        cleaner.close().await.unwrap();
    }
}

/// The next `count` messages, not acked.
pub(crate) async fn take(consumer: &dyn Consumer, count: usize) -> Vec<Inbound> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let batch =
            timeout(PATIENCE, consumer.receive(count - taken.len())).await.expect("a message").unwrap();
        assert!(!batch.is_empty(), "the end came after {} of {count} messages", taken.len());
        taken.extend(batch);
    }
    taken
}

pub(crate) fn ack(consumer: &dyn Consumer, inbound: Inbound) -> QueueMessage {
    let (message, token) = inbound.into_parts();
    consumer.ack(token);
    message
}

/// The next message, acked.
pub(crate) async fn next(consumer: &dyn Consumer) -> QueueMessage {
    ack(consumer, take(consumer, 1).await.remove(0))
}

/// The texts of the next `count` messages, acked.
pub(crate) async fn texts(consumer: &dyn Consumer, count: usize) -> Vec<String> {
    let mut texts = Vec::new();
    for _ in 0..count {
        texts.push(next(consumer).await.decode_text().unwrap().to_owned());
    }
    texts
}

#[track_caller]
pub(crate) fn until(mut condition: impl AsyncFnMut() -> bool) -> impl Future<Output = ()> {
    let (caller, deadline) = (std::panic::Location::caller(), Instant::now() + PATIENCE);
    async move {
        while !condition().await {
            assert!(Instant::now() < deadline, "the condition at {caller} never held");
            sleep(Duration::from_millis(20)).await;
        }
    }
}

/// Has pika take these steps on the running broker, and gives the result of the last.
pub(crate) async fn pika(steps: Value) -> Value {
    pika_at(&Broker::Amqp.url(), steps).await
}

pub(crate) async fn pika_at(url: &str, steps: Value) -> Value {
    let mut command = tokio::process::Command::from(peers::python());
    command.arg(peers::script("amqp_peer.py")).arg(url).arg(steps.to_string());
    let output = command.kill_on_drop(true).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Vec<Value>>(&output.stdout).unwrap().pop().unwrap()
}
