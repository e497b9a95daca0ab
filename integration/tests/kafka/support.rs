//! Short forms for driving the adapter and the Python peer.

use anymq_core::{QueueMessage, Settings, Token};
pub(crate) use anymq_integration::driver::*;
use anymq_integration::{Broker, peers};
use anymq_kafka::KafkaBackend;
use serde_json::Value;
use tokio::time::timeout;

pub(crate) type Kafka = Driver<KafkaBackend>;

pub(crate) fn settings(table: Value) -> Settings {
    Kafka::settings(table)
}

pub(crate) fn numbers(received: &[(QueueMessage, Token)]) -> Vec<usize> {
    received.iter().map(|(message, _)| number(message)).collect()
}

/// One command of `kafka_peer.py` on the shared broker.
pub(crate) fn peer_command(command: &str, arguments: Value) -> tokio::process::Command {
    peer_command_at(&Broker::Kafka.url(), command, arguments)
}

fn peer_command_at(url: &str, command: &str, arguments: Value) -> tokio::process::Command {
    let mut python = tokio::process::Command::from(peers::python());
    python.arg(peers::script("kafka_peer.py")).args([url, command, &arguments.to_string()]);
    python.kill_on_drop(true);
    python
}

/// Runs it, and gives its result.
pub(crate) async fn peer(command: &str, arguments: Value) -> Value {
    peer_at(&Broker::Kafka.url(), command, arguments).await
}

pub(crate) async fn peer_at(url: &str, command: &str, arguments: Value) -> Value {
    let output =
        timeout(2 * PATIENCE, peer_command_at(url, command, arguments).output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}
