//! One broker, and the requests about its state and its topics.

use std::{collections::HashMap, time::Duration};

use anymq_core::{Result, adapter::OptionalExt};
use cheetah_string::CheetahString;
use rocketmq_protocol::code::request_code::RequestCode;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{pool::SocketPool, request::Request};

/// The bits of a topic's `perm`.
const READABLE: u32 = 4;
const WRITABLE: u32 = 2;

const INDEX_TIMEOUT: Duration = Duration::from_secs(2);
const INDEX_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The master of one replica set.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Broker {
    pub(crate) name: CheetahString,
    pub(crate) address: CheetahString,
}

/// How many queues of a topic may be read, and how many written, on one broker.
#[derive(Clone, Copy)]
pub(crate) struct QueueCounts {
    pub(crate) readable: u32,
    pub(crate) writable: u32,
}

/// How far a broker has got in its commit log, in bytes.
struct LogPositions {
    written: i64,
    indexed: i64,
}

impl Broker {
    /// Sends a heartbeat that joins no group.
    pub(crate) async fn ping(&self, sockets: &SocketPool, client_id: &str) -> Result<()> {
        let body = json!({ "clientID": client_id, "consumerDataSet": [], "producerDataSet": [] });
        sockets.call(&self.address, Request::new(RequestCode::HeartBeat).with_json(&body)).await.map(drop)
    }

    /// The broker's `maxMessageSize`, if it names one.
    pub(crate) async fn max_message_bytes(&self, sockets: &SocketPool) -> Result<Option<usize>> {
        let body = sockets.call(&self.address, Request::new(RequestCode::GetBrokerConfig)).await?.body();
        let text = String::from_utf8_lossy(&body);
        Ok(text.lines().find_map(|line| line.strip_prefix("maxMessageSize=")?.parse().ok()))
    }

    /// `None` if this broker does not have the topic.
    pub(crate) async fn queue_counts(
        &self,
        sockets: &SocketPool,
        topic: &str,
    ) -> Result<Option<QueueCounts>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct TopicConfig {
            read_queue_nums: u32,
            write_queue_nums: u32,
            perm: u32,
        }
        let request = Request::new(RequestCode::GetTopicConfig).with("topic", topic);
        let Some(response) = sockets.call(&self.address, request).await.optional()? else { return Ok(None) };
        let config: TopicConfig = response.json()?;
        Ok(Some(QueueCounts {
            readable: if config.perm & READABLE == 0 { 0 } else { config.read_queue_nums },
            writable: if config.perm & WRITABLE == 0 { 0 } else { config.write_queue_nums },
        }))
    }

    pub(crate) async fn create_topic(
        &self,
        sockets: &SocketPool,
        topic: &str,
        queues: QueueCounts,
    ) -> Result<()> {
        let request = Request::new(RequestCode::UpdateAndCreateTopic)
            .with("topic", topic)
            .with("defaultTopic", topic)
            .with("readQueueNums", queues.readable)
            .with("writeQueueNums", queues.writable)
            .with("perm", READABLE | WRITABLE)
            .with("topicFilterType", "SINGLE_TAG")
            .with("order", false);
        sockets.call(&self.address, request).await.map(drop)
    }

    /// Deletes a topic, and every group's offsets in it.
    pub(crate) async fn delete_topic(&self, sockets: &SocketPool, topic: &str) -> Result<()> {
        let request = Request::new(RequestCode::DeleteTopicInBroker).with("topic", topic);
        sockets.call(&self.address, request).await.map(drop)
    }

    /// Waits until the queues show every message that the broker has confirmed, which takes some milliseconds. It does
    /// not wait if the user may not read the broker's statistics.
    pub(crate) async fn wait_until_indexed(&self, sockets: &SocketPool) {
        let deadline = Instant::now() + INDEX_TIMEOUT;
        let mut written_at_start = None;
        while Instant::now() < deadline {
            let Some(log) = self.log_positions(sockets).await else { return };
            if log.indexed >= *written_at_start.get_or_insert(log.written) {
                return;
            }
            sleep(INDEX_POLL_INTERVAL).await;
        }
    }

    async fn log_positions(&self, sockets: &SocketPool) -> Option<LogPositions> {
        #[derive(Deserialize)]
        struct Statistics {
            table: HashMap<String, String>,
        }
        let response =
            sockets.call(&self.address, Request::new(RequestCode::GetBrokerRuntimeInfo)).await.ok()?;
        let table = response.json::<Statistics>().ok()?.table;
        let number = |name| table.get(name)?.parse::<i64>().ok();
        let written = number("commitLogMaxOffset")?;
        Some(LogPositions { written, indexed: written - number("dispatchBehindBytes")? })
    }
}
