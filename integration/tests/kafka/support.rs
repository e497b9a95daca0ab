//! Short forms for driving the adapter and the Python peer.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Backend, Consumer, Group, GroupSpec, MessageQueue, Outbound, QueueMessage, Receipts, Resource, Result,
    Settings, Token, Topic,
    settings::{Section, Sources},
};
use anymq_integration::{Broker, peers, unique};
use anymq_kafka::KafkaBackend;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn section(table: Value) -> Section {
    Section::new(table, Sources::new("test"))
}

/// Settings for the shared broker, unless the table has a `url`.
pub(crate) fn settings(mut table: Value) -> Settings {
    table.as_object_mut().unwrap().entry("url").or_insert(Broker::Kafka.url().into());
    Settings::new(section(table))
}

pub(crate) fn topic(stem: &str) -> Topic {
    Topic::new(&unique(stem)).unwrap()
}

/// A group on a new topic.
pub(crate) fn group(stem: &str) -> GroupSpec {
    GroupSpec::durable(topic(stem), Group::new("g").unwrap())
}

/// Messages whose text is their number.
pub(crate) fn numbered(numbers: std::ops::Range<usize>) -> Vec<QueueMessage> {
    numbers.map(|number| QueueMessage::text(number.to_string())).collect()
}

pub(crate) fn number(message: &QueueMessage) -> usize {
    message.decode_text().unwrap().parse().unwrap()
}

pub(crate) fn numbers(received: &[(QueueMessage, Token)]) -> Vec<usize> {
    received.iter().map(|(message, _)| number(message)).collect()
}

pub(crate) struct Kafka(pub(crate) Arc<dyn MessageQueue>);

impl Kafka {
    pub(crate) async fn new() -> Self {
        Self::with(json!({})).await
    }

    /// Its topics have one partition, so that their order is known.
    pub(crate) async fn single() -> Self {
        Self::with(json!({ "partitions": 1 })).await
    }

    pub(crate) async fn with(table: Value) -> Self {
        Self::connect(&settings(table)).await.unwrap()
    }

    pub(crate) async fn connect(settings: &Settings) -> Result<Self> {
        KafkaBackend.connect(settings).await.map(Self)
    }

    pub(crate) async fn declare(&self, spec: &GroupSpec) -> Result<()> {
        self.0.declare(&Resource::Group(spec.clone())).await
    }

    pub(crate) async fn subscribe(&self, spec: &GroupSpec) -> Box<dyn Consumer> {
        self.0.subscribe(spec).await.unwrap()
    }

    pub(crate) async fn try_publish(&self, topic: &Topic, messages: Vec<QueueMessage>) -> Receipts {
        self.0.publish(Outbound::new(topic.clone(), messages, Instant::now() + PATIENCE)).await
    }

    pub(crate) async fn publish(&self, topic: &Topic, messages: Vec<QueueMessage>) {
        self.try_publish(topic, messages).await.into_iter().for_each(Result::unwrap);
    }

    pub(crate) async fn await_backlog(&self, spec: &GroupSpec, backlog: u64) {
        eventually(async || self.0.backlog(spec).await.unwrap() == backlog).await;
    }

    pub(crate) async fn remove(&self, topic: &Topic) {
        self.0.remove(&Resource::Topic(topic.clone())).await.unwrap();
    }
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "the condition never came to hold");
        sleep(Duration::from_millis(50)).await;
    }
}

/// Exactly this many messages, not acked.
pub(crate) async fn take(consumer: &dyn Consumer, count: usize) -> Vec<(QueueMessage, Token)> {
    let mut received = Vec::new();
    while received.len() < count {
        let batch = timeout(PATIENCE, consumer.receive(count - received.len())).await;
        let batch = batch.unwrap_or_else(|_| panic!("{} of {count} messages came", received.len())).unwrap();
        assert!(!batch.is_empty(), "the consumer ended after {} of {count} messages", received.len());
        received.extend(batch.into_iter().map(|inbound| inbound.into_parts()));
    }
    received
}

/// Exactly this many messages, acked.
pub(crate) async fn handle(consumer: &dyn Consumer, count: usize) -> Vec<QueueMessage> {
    let ack = |(message, token)| {
        consumer.ack(token);
        message
    };
    take(consumer, count).await.into_iter().map(ack).collect()
}

/// Runs one command of `kafka_peer.py` on the shared broker.
pub(crate) async fn peer(command: &str, arguments: Value) -> Value {
    let mut python = tokio::process::Command::from(peers::python());
    python.arg(peers::script("kafka_peer.py")).args([&Broker::Kafka.url(), command, &arguments.to_string()]);
    let output = timeout(2 * PATIENCE, python.kill_on_drop(true).output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
