//! Short forms for driving the adapter and the Java peer.

use std::process::Stdio;

use anymq_core::{Consumer, Error, QueueMessage, Settings, Token, engine::Lifecycle, now_ms};
pub(crate) use anymq_integration::driver::{PATIENCE, eventually, group, handle, numbered};
use anymq_integration::{
    Broker,
    driver::{self, Driver},
    peers, unique,
};
use anymq_rocketmq::RocketMqBackend;
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

pub(crate) type Rocket = Driver<RocketMqBackend>;

pub(crate) fn settings(table: Value) -> Settings {
    Rocket::settings(table)
}

pub(crate) fn numbers(messages: &[QueueMessage]) -> Vec<usize> {
    messages.iter().map(driver::number).collect()
}

pub(crate) fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort();
    numbers
}

pub(crate) fn sealed(message: QueueMessage) -> QueueMessage {
    message.seal(now_ms(), "app", "host", || unique("id")).unwrap()
}

/// Exactly this many messages, not acked.
pub(crate) async fn take(consumer: &dyn Consumer, count: usize) -> (Vec<QueueMessage>, Vec<Token>) {
    driver::take(consumer, count).await.into_iter().unzip()
}

/// The error that an idle consumer ends with.
pub(crate) async fn failure(consumer: &dyn Consumer) -> Error {
    timeout(PATIENCE, consumer.receive(1)).await.expect("the consumer notices").unwrap_err()
}

/// `RocketMqPeer.java`, by default against the shared broker.
pub(crate) struct Peer {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
    _home: TempDir,
}

impl Peer {
    pub(crate) fn start(command: &str, arguments: &[&str]) -> Self {
        Self::start_at(&Broker::RocketMq.url(), command, arguments)
    }

    pub(crate) fn start_at(url: &str, command: &str, arguments: &[&str]) -> Self {
        let home = TempDir::new().unwrap();
        let mut java = Command::new("java");
        // The client writes its logs under the home folder.
        java.arg(format!("-Duser.home={}", home.path().display()));
        java.args(["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &peers::rocketmq_classpath()]);
        java.arg(peers::script("RocketMqPeer.java")).args([command, url]).args(arguments);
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
