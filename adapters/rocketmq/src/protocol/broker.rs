//! One broker, and the requests about its state and its topics.

use std::{collections::HashMap, time::Duration};

use anymq_core::{Result, adapter::OptionalExt};
use cheetah_string::CheetahString;
use rocketmq_protocol::code::request_code::RequestCode;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{pool::SocketPool, release::Release, request::Request};

/// The bits of a topic's `perm`.
const READABLE: u32 = 4;
const WRITABLE: u32 = 2;

const INDEX_TIMEOUT: Duration = Duration::from_secs(2);
const INDEX_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The master of one replica group.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Broker {
    pub(crate) name: CheetahString,
    pub(crate) address: CheetahString,
}

/// How many queues of a topic may be read, and how many written, on one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QueueCounts {
    pub(crate) readable: u32,
    pub(crate) writable: u32,
}

impl QueueCounts {
    pub(super) fn new(read_queues: u32, write_queues: u32, perm: u32) -> Self {
        Self {
            readable: if perm & READABLE == 0 { 0 } else { read_queues },
            writable: if perm & WRITABLE == 0 { 0 } else { write_queues },
        }
    }
}

/// How far a broker has got in its commit log, in bytes.
struct LogPositions {
    written: i64,
    indexed: i64,
}

/// Sends a heartbeat that joins no group. A name server refuses it, which shows just as well that it runs.
pub(crate) async fn ping(
    sockets: &SocketPool,
    address: &CheetahString,
    client_id: &str,
    timeout: Duration,
) -> Result<Release> {
    let body = json!({ "clientID": client_id, "consumerDataSet": [], "producerDataSet": [] });
    sockets
        .call(address, Request::new(RequestCode::HeartBeat).with_json(&body).with_timeout(timeout))
        .await
        .map(|response| response.release())
}

impl Broker {
    /// The broker's configuration.
    pub(crate) async fn settings(&self, sockets: &SocketPool) -> Result<HashMap<String, String>> {
        let body = sockets.call(&self.address, Request::new(RequestCode::GetBrokerConfig)).await?.body();
        let text = String::from_utf8_lossy(&body);
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Ok(pairs.map(|(key, value)| (key.into(), value.into())).collect())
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
        Ok(Some(QueueCounts::new(config.read_queue_nums, config.write_queue_nums, config.perm)))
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
            // No `attributes`: a slave of RocketMQ 5.3.3 fails to copy a topic that has any, and then cannot take over.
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
        poll_until_indexed(|| self.log_positions(sockets)).await;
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

/// A busy broker can take many seconds over its statistics, since it scans its whole timer wheel for them. So the request
/// is abandoned here. If it timed out by itself, it would fail its socket, and every publish on that.
async fn poll_until_indexed<F: Future<Output = Option<LogPositions>>>(log_positions: impl Fn() -> F) {
    let polling = async {
        let mut written_at_start = None;
        while let Some(log) = log_positions().await {
            if log.indexed >= *written_at_start.get_or_insert(log.written) {
                return;
            }
            sleep(INDEX_POLL_INTERVAL).await;
        }
    };
    _ = timeout(INDEX_TIMEOUT, polling).await;
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, future};

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_for_the_index_ends_with_what_was_written_at_its_start() {
        let polls = Cell::new(0);
        poll_until_indexed(|| {
            let indexed = polls.replace(polls.get() + 1);
            future::ready(Some(LogPositions { written: indexed + 3, indexed }))
        })
        .await;
        assert_eq!(polls.get(), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn slow_statistics_do_not_lengthen_the_wait_for_the_index() {
        let began = Instant::now();
        poll_until_indexed(|| async {
            sleep(10 * INDEX_TIMEOUT).await;
            None
        })
        .await;
        assert_eq!(began.elapsed(), INDEX_TIMEOUT);
    }
}
