//! Short forms for driving the adapter and the Java peer.

use std::{ops::Range, process::Stdio, sync::Arc, time::Duration};

use anymq_core::{
    Backend, Consumer, Error, Group, GroupSpec, MessageQueue, Outbound, QueueMessage, Receipts, Resource,
    Result, Settings, Token, Topic, now_ms,
    settings::{Section, Sources},
};
use anymq_integration::{Broker, peers, unique};
use anymq_rocketmq::RocketMqBackend;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::{Instant, sleep, timeout},
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

pub(crate) fn section(table: Value) -> Section {
    Section::new(table, Sources::new("test"))
}

/// Settings for the shared broker, unless the table has a `url`.
pub(crate) fn settings(mut table: Value) -> Settings {
    table.as_object_mut().unwrap().entry("url").or_insert(Broker::RocketMq.url().into());
    Settings::new(section(table))
}

/// A group on a new topic.
pub(crate) fn group(stem: &str) -> GroupSpec {
    GroupSpec::durable(Topic::new(&unique(stem)).unwrap(), Group::new("g").unwrap())
}

/// Messages whose text is their number.
pub(crate) fn numbered(numbers: Range<usize>) -> Vec<QueueMessage> {
    numbers.map(|number| QueueMessage::text(number.to_string())).collect()
}

pub(crate) fn numbers(messages: &[QueueMessage]) -> Vec<usize> {
    messages.iter().map(|message| message.decode_text().unwrap().parse().unwrap()).collect()
}

pub(crate) fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort();
    numbers
}

pub(crate) fn sealed(message: QueueMessage) -> QueueMessage {
    message.seal(now_ms(), "app", "host", || unique("id")).unwrap()
}

pub(crate) struct Rocket(pub(crate) Arc<dyn MessageQueue>);

impl Rocket {
    pub(crate) async fn new() -> Self {
        Self::connect(&settings(json!({}))).await.unwrap()
    }

    /// Its topics have one queue, so that their order is known.
    pub(crate) async fn single() -> Self {
        Self::connect(&settings(json!({ "partitions": 1 }))).await.unwrap()
    }

    pub(crate) async fn connect(settings: &Settings) -> Result<Self> {
        RocketMqBackend.connect(settings).await.map(Self)
    }

    pub(crate) async fn refusal(settings: &Settings) -> Error {
        Self::connect(settings).await.err().expect("connecting fails")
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

    pub(crate) async fn backlog(&self, spec: &GroupSpec) -> u64 {
        self.0.backlog(spec).await.unwrap()
    }

    pub(crate) async fn remove_topic(&self, topic: &Topic) {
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
pub(crate) async fn take(consumer: &dyn Consumer, count: usize) -> (Vec<QueueMessage>, Vec<Token>) {
    let mut received = Vec::new();
    while received.len() < count {
        let batch = timeout(PATIENCE, consumer.receive(count - received.len())).await;
        let batch = batch.unwrap_or_else(|_| panic!("{} of {count} messages came", received.len())).unwrap();
        assert!(!batch.is_empty(), "the consumer ended after {} of {count} messages", received.len());
        received.extend(batch);
    }
    received.into_iter().map(|inbound| inbound.into_parts()).unzip()
}

/// Exactly this many messages, acked.
pub(crate) async fn handle(consumer: &dyn Consumer, count: usize) -> Vec<QueueMessage> {
    let (messages, tokens) = take(consumer, count).await;
    tokens.into_iter().for_each(|token| consumer.ack(token));
    messages
}

/// The error that an idle consumer ends with.
pub(crate) async fn failure(consumer: &dyn Consumer) -> Error {
    timeout(PATIENCE, consumer.receive(1)).await.expect("the consumer notices").unwrap_err()
}

/// `RocketMqPeer.java`, running against the shared broker.
pub(crate) struct Peer {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    _home: TempDir,
}

impl Peer {
    pub(crate) fn start(command: &str, arguments: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        let mut java = Command::new("java");
        // The client writes its logs under the home folder.
        java.arg(format!("-Duser.home={}", home.path().display()));
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &peers::rocketmq_classpath()]);
        java.arg(peers::script("RocketMqPeer.java")).args([command, &Broker::RocketMq.url()]).args(arguments);
        let mut process =
            java.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        Self { lines: BufReader::new(process.stdout.take().unwrap()).lines(), process, _home: home }
    }

    /// The next object that it prints.
    pub(crate) async fn next(&mut self) -> Value {
        loop {
            let line = timeout(2 * PATIENCE, self.lines.next_line()).await.expect("the peer prints in time");
            if let Ok(object) = serde_json::from_str(&line.unwrap().expect("the peer is running")) {
                return object;
            }
        }
    }

    /// Closes its input, which makes it commit and leave.
    pub(crate) async fn finish(mut self) {
        assert!(timeout(PATIENCE, self.process.wait()).await.unwrap().unwrap().success());
    }
}
