//! Short forms for driving an adapter directly, without the engine.

use std::{marker::PhantomData, ops::Range, sync::Arc, time::Duration};

use anymq_core::{
    Backend, Consumer, Error, ErrorKind, Group, GroupSpec, Inbound, MessageQueue, Outbound, QueueMessage,
    Receipts, Resource, Result, Settings, Token, Topic, settings::Section,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::{Broker, unique};

/// How long a test waits for what must happen.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// A new topic.
pub fn topic(stem: &str) -> Topic {
    Topic::new(&unique(stem)).unwrap()
}

/// A group on a new topic.
pub fn group(stem: &str) -> GroupSpec {
    GroupSpec::durable(topic(stem), Group::new("g").unwrap())
}

/// Messages whose text is their number.
pub fn numbered(numbers: Range<usize>) -> Vec<QueueMessage> {
    numbers.map(|number| QueueMessage::text(number.to_string())).collect()
}

/// The number of such a message.
pub fn number(message: &QueueMessage) -> usize {
    message.decode_text().unwrap().parse().unwrap()
}

/// Messages of one key and of `bytes` bytes, each of which starts with its number.
pub fn large(count: usize, bytes: usize) -> impl Iterator<Item = QueueMessage> {
    (0..count)
        .map(move |number| QueueMessage::text(format!("{number:<8}") + &" ".repeat(bytes - 8)).with_key("k"))
}

/// The number that a message starts with.
pub fn leading_number(inbound: &Inbound) -> usize {
    inbound.message().decode_text().unwrap().trim_end().parse().unwrap()
}

/// A connection of the backend `B`. Methods that give no result panic on an error.
pub struct Driver<B>(pub Arc<dyn MessageQueue>, PhantomData<B>);

impl<B: Backend + Default> Driver<B> {
    /// Settings for the shared broker, unless the table has a `url`.
    pub fn settings(mut table: Value) -> Settings {
        let broker = Broker::ALL.into_iter().find(|broker| broker.name() == B::default().name()).unwrap();
        table.as_object_mut().unwrap().entry("url").or_insert(broker.url().into());
        Settings::new(Section::new(table))
    }

    /// Connects to the shared broker.
    pub async fn new() -> Self {
        Self::with(json!({})).await
    }

    /// Its topics have one partition, so that their order is known.
    pub async fn single() -> Self {
        Self::with(json!({ "partitions": 1 })).await
    }

    /// Connects with this backend table.
    pub async fn with(table: Value) -> Self {
        Self::connect(&Self::settings(table)).await.unwrap()
    }

    /// Tries to connect.
    pub async fn connect(settings: &Settings) -> Result<Self> {
        B::default().connect(settings).await.map(|queue| Self(queue, PhantomData))
    }

    /// The error that connecting must fail with.
    pub async fn refusal(settings: &Settings) -> Error {
        Self::connect(settings).await.err().expect("connecting fails")
    }

    /// Tries to declare a group.
    pub async fn declare(&self, spec: &GroupSpec) -> Result<()> {
        self.0.declare(&Resource::Group(spec.clone())).await
    }

    /// Joins a group.
    pub async fn subscribe(&self, spec: &GroupSpec) -> Box<dyn Consumer> {
        self.0.subscribe(spec).await.unwrap()
    }

    /// Sends one batch.
    pub async fn try_publish(&self, topic: &Topic, messages: Vec<QueueMessage>) -> Receipts {
        self.0.publish(Outbound::new(topic.clone(), messages, Instant::now() + PATIENCE)).await
    }

    /// Sends one batch, all of which must be confirmed.
    pub async fn publish(&self, topic: &Topic, messages: Vec<QueueMessage>) {
        self.try_publish(topic, messages).await.into_iter().for_each(Result::unwrap);
    }

    /// How many messages wait for a group.
    pub async fn backlog(&self, spec: &GroupSpec) -> u64 {
        self.0.backlog(spec).await.unwrap()
    }

    /// Waits until that is `backlog`.
    pub async fn await_backlog(&self, spec: &GroupSpec, backlog: u64) {
        eventually(async || self.backlog(spec).await == backlog).await;
    }

    /// Deletes a topic.
    pub async fn remove_topic(&self, topic: &Topic) {
        self.0.remove(&Resource::Topic(topic.clone())).await.unwrap();
    }
}

/// Waits for a condition.
pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "the condition never came to hold");
        sleep(Duration::from_millis(50)).await;
    }
}

/// Exactly this many messages, not acked.
pub async fn take(consumer: &dyn Consumer, count: usize) -> Vec<(QueueMessage, Token)> {
    let mut received = Vec::new();
    while received.len() < count {
        let batch = timeout(PATIENCE, consumer.receive(count - received.len())).await;
        let batch = batch.unwrap_or_else(|_| panic!("{} of {count} messages came", received.len())).unwrap();
        assert!(!batch.is_empty(), "the consumer ended after {} of {count} messages", received.len());
        received.extend(batch.into_iter().map(|inbound| inbound.into_parts()));
    }
    received
}

/// What a member is given, a few at a time, before it finds that its buffer has overflowed.
pub async fn take_until_overflow(consumer: &dyn Consumer) -> Vec<Inbound> {
    let mut taken = Vec::new();
    loop {
        match timeout(PATIENCE, consumer.receive(3)).await.expect("an overflow") {
            Ok(batch) => taken.extend(batch),
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::QueueFull, "{error}");
                return taken;
            }
        }
    }
}

/// Exactly this many messages, acked.
pub async fn handle(consumer: &dyn Consumer, count: usize) -> Vec<QueueMessage> {
    let ack = |(message, token)| {
        consumer.ack(token);
        message
    };
    take(consumer, count).await.into_iter().map(ack).collect()
}
