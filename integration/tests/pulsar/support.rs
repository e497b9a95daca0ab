//! Short ways to use the adapter, the admin API and the Python client.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Backend, Consumer, Error, Group, GroupSpec, Inbound, MessageQueue, Outbound, QueueMessage, Receipts,
    Resource, Result, Settings, Topic, engine::Lifecycle, now_ms, settings::Section,
};
use anymq_integration::{Broker, peers, unique};
use anymq_pulsar::PulsarBackend;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{Instant, sleep, timeout},
};

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type Queue = Arc<dyn MessageQueue>;

/// Settings with this backend table, for the shared broker unless the table has a `url`.
pub(crate) fn settings(mut table: Value) -> Settings {
    if table["url"].is_null() {
        table["url"] = Broker::Pulsar.url().into();
    }
    Settings::new(Section::new(table))
}

pub(crate) async fn connect_with(settings: Settings) -> Queue {
    PulsarBackend::default().connect(&settings).await.unwrap()
}

pub(crate) async fn connect() -> Queue {
    Broker::Pulsar.adapter(PulsarBackend::default()).await
}

/// The group `g` of a fresh topic.
pub(crate) fn fresh_group() -> GroupSpec {
    group(&Topic::new(&unique("pulsar")).unwrap(), "g")
}

pub(crate) fn group(topic: &Topic, name: &str) -> GroupSpec {
    GroupSpec::durable(topic.clone(), Group::new(name).unwrap())
}

pub(crate) async fn declare(queue: &Queue, spec: &GroupSpec) -> Result<()> {
    queue.declare(&Resource::Group(spec.clone())).await
}

pub(crate) fn numbered(count: usize) -> impl Iterator<Item = QueueMessage> {
    (0..count).map(|number| QueueMessage::text(number.to_string()))
}

pub(crate) async fn try_publish(
    queue: &Queue,
    topic: &Topic,
    messages: impl IntoIterator<Item = QueueMessage>,
) -> Receipts {
    let seal = |message: QueueMessage| message.seal(now_ms(), "app", "test", || unique("id")).unwrap();
    let messages = messages.into_iter().map(seal).collect();
    queue.publish(Outbound::new(topic.clone(), messages, Instant::now() + PATIENCE)).await
}

pub(crate) async fn publish(queue: &Queue, topic: &Topic, messages: impl IntoIterator<Item = QueueMessage>) {
    try_publish(queue, topic, messages).await.into_iter().for_each(Result::unwrap);
}

pub(crate) async fn take(consumer: &dyn Consumer, count: usize) -> Vec<Inbound> {
    let mut taken = Vec::new();
    while taken.len() < count {
        let batch = timeout(PATIENCE, consumer.receive(count - taken.len())).await;
        let batch = batch.unwrap_or_else(|_| panic!("got {} of {count} messages", taken.len())).unwrap();
        assert!(!batch.is_empty(), "the end came after {} of {count} messages", taken.len());
        taken.extend(batch);
    }
    taken
}

/// All that a browser gives.
pub(crate) async fn take_all(browser: &dyn Consumer) -> Vec<Inbound> {
    let mut taken = Vec::new();
    loop {
        match timeout(PATIENCE, browser.receive(100)).await.unwrap().unwrap() {
            batch if batch.is_empty() => return taken,
            batch => taken.extend(batch),
        }
    }
}

pub(crate) fn numbers(taken: &[Inbound]) -> Vec<usize> {
    taken.iter().map(|inbound| inbound.message().decode_text().unwrap().parse().unwrap()).collect()
}

pub(crate) fn ack(consumer: &dyn Consumer, taken: impl IntoIterator<Item = Inbound>) {
    taken.into_iter().for_each(|inbound| consumer.ack(inbound.into_parts().1));
}

/// The error of a result whose value cannot be printed.
pub(crate) fn failure<T>(result: Result<T>) -> Error {
    result.err().expect("it fails")
}

pub(crate) async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "waited in vain until {what}");
        sleep(Duration::from_millis(50)).await;
    }
}

pub(crate) fn admin_url() -> String {
    std::env::var("ANYMQ_TEST_PULSAR_ADMIN_URL").unwrap_or_else(|_| "http://127.0.0.1:8080".into())
}

/// The status and the JSON body of a request to `/admin/v2/<path>`.
pub(crate) async fn rest(method: &str, path: &str, body: &str) -> (u16, Value) {
    let url = admin_url();
    let address = url.trim_start_matches("http://").trim_end_matches('/');
    let headers =
        format!("Host: {address}\r\nContent-Type: application/json\r\nContent-Length: {}", body.len());
    let (mut socket, mut response) = (TcpStream::connect(address).await.unwrap(), String::new());
    let request = format!("{method} /admin/v2/{path} HTTP/1.0\r\n{headers}\r\n\r\n{body}");
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_else(|_| body.into()))
}

/// The same for a request that must succeed.
pub(crate) async fn admin(method: &str, path: &str, body: &str) -> Value {
    let (status, answer) = rest(method, path, body).await;
    assert!(status < 300, "{method} {path}: {status} {answer}");
    answer
}

/// The admin path of something that belongs to a topic of the default namespace.
pub(crate) fn path(topic: &Topic, what: &str) -> String {
    format!("persistent/public/default/{topic}/{what}")
}

pub(crate) async fn stats(topic: &Topic) -> Value {
    admin("GET", &path(topic, "stats"), "").await
}

pub(crate) fn python_command(topic: &str, action: &str, arguments: Value) -> tokio::process::Command {
    let mut command = tokio::process::Command::from(peers::python());
    command.arg(peers::script("pulsar_peer.py")).args([&Broker::Pulsar.url(), topic, action]);
    command.arg(arguments.to_string()).kill_on_drop(true);
    command
}

pub(crate) async fn python(topic: &str, action: &str, arguments: Value) -> Value {
    let output = python_command(topic, action, arguments).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Has the Python client send the numbers below `count` as one entry.
pub(crate) async fn python_batch(topic: &Topic, count: usize) {
    let messages: Vec<_> = (0..count).map(|number| json!({"body": number.to_string()})).collect();
    python(topic.as_str(), "send", json!({"messages": messages, "batch": true})).await;
}
