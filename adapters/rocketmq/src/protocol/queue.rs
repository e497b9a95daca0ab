//! One queue of a topic, and the requests that read its messages and its offsets.

use std::time::Duration;

use anymq_core::{ErrorKind, Result, adapter::OptionalExt};
use cheetah_string::CheetahString;
use rocketmq_protocol::code::request_code::RequestCode;

use super::{
    broker::Broker,
    frame::{Frame, decode_frames},
    pool::SocketPool,
    request::Request,
};

/// The most messages that a broker gives for one pull by default, however many are asked for.
const PULL_SIZE: u32 = 32;

/// How long the broker holds a long poll that finds nothing.
const LONG_POLL_HOLD: Duration = Duration::from_secs(15);

/// How long the response to a long poll may take in all.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(35);

/// The bits of a pull's `sysFlag`.
const PULL_MAY_WAIT: u8 = 2;
const PULL_HAS_FILTER: u8 = 4;

/// The filter that lets every tag pass.
pub(crate) const ALL_TAGS: &str = "*";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub(crate) topic: CheetahString,
    pub(crate) broker: Broker,
    pub(crate) id: u32,
}

pub(crate) struct Pulled {
    pub(crate) frames: Vec<Frame>,
    /// The offset for the next pull. It is below the one that was asked for if the group was reset, and it is the queue's
    /// first if that one lies past the end.
    pub(crate) next: u64,
    /// The offset of the oldest message that is kept.
    pub(crate) first: u64,
    /// The offset after the queue's last message.
    pub(crate) end: u64,
}

impl Queue {
    /// The offset of the oldest message that is kept.
    pub(crate) async fn first_offset(&self, sockets: &SocketPool) -> Result<u64> {
        sockets.call(&self.broker.address, self.request(RequestCode::GetMinOffset)).await?.offset("offset")
    }

    /// The offset after the last message that can be read.
    pub(crate) async fn end_offset(&self, sockets: &SocketPool) -> Result<u64> {
        sockets.call(&self.broker.address, self.request(RequestCode::GetMaxOffset)).await?.offset("offset")
    }

    /// When the oldest message that is kept was stored. It is 0 if there is none, or if the user may not ask.
    pub(crate) async fn first_stored_ms(&self, sockets: &SocketPool) -> Result<i64> {
        match sockets.call(&self.broker.address, self.request(RequestCode::GetEarliestMsgStoreTime)).await {
            Ok(response) => Ok(response.offset("timestamp")? as i64),
            Err(refusal) if refusal.kind() == ErrorKind::Auth => Ok(0),
            Err(error) => Err(error),
        }
    }

    /// Whether the topic was deleted and made again since the queue had a message of this time. Nothing else tells them apart.
    pub(crate) async fn was_made_after(&self, sockets: &SocketPool, stored_ms: i64) -> Result<bool> {
        Ok(self.first_stored_ms(sockets).await? > stored_ms && self.first_offset(sockets).await? == 0)
    }

    /// The offset of the first message that was stored at this time or later.
    pub(crate) async fn offset_at(&self, sockets: &SocketPool, time_ms: i64) -> Result<u64> {
        let request = self.request(RequestCode::SearchOffsetByTimestamp).with("timestamp", time_ms);
        sockets.call(&self.broker.address, request).await?.offset("offset")
    }

    pub(crate) async fn committed_offset(&self, sockets: &SocketPool, group: &str) -> Result<Option<u64>> {
        // By default the broker answers 0 for a group that has no offset.
        let request = self
            .request(RequestCode::QueryConsumerOffset)
            .with("consumerGroup", group)
            .with("setZeroIfNotFound", false);
        match sockets.call(&self.broker.address, request).await.optional()? {
            Some(response) => response.offset("offset").map(Some),
            None => Ok(None),
        }
    }

    pub(crate) async fn commit(&self, sockets: &SocketPool, group: &str, offset: u64) -> Result<()> {
        let request = self
            .request(RequestCode::UpdateConsumerOffset)
            .with("consumerGroup", group)
            .with("commitOffset", offset);
        sockets.call(&self.broker.address, request).await.map(drop)
    }

    /// Reads from `offset` on. The broker answers at once.
    pub(crate) async fn pull(
        &self,
        sockets: &SocketPool,
        group: &str,
        filter: &str,
        offset: u64,
    ) -> Result<Pulled> {
        let request = self.pull_request(group, filter, offset, PULL_HAS_FILTER);
        self.send_pull(sockets, request, offset).await
    }

    /// When the message at `offset` was stored, if there is one.
    pub(crate) async fn stored_ms(
        &self,
        sockets: &SocketPool,
        group: &str,
        offset: u64,
    ) -> Result<Option<u64>> {
        let request = self.pull_request(group, ALL_TAGS, offset, PULL_HAS_FILTER).with("maxMsgNums", 1);
        let pulled = self.send_pull(sockets, request, offset).await?;
        Ok(pulled.frames.first().and_then(|frame| frame.store_timestamp.try_into().ok()))
    }

    /// Reads from `offset` on. The broker holds the request until there is something to read.
    pub(crate) async fn long_poll(
        &self,
        sockets: &SocketPool,
        group: &str,
        filter: &str,
        offset: u64,
    ) -> Result<Pulled> {
        let request = self.pull_request(group, filter, offset, PULL_HAS_FILTER | PULL_MAY_WAIT);
        self.send_pull(sockets, request.with_timeout(LONG_POLL_TIMEOUT), offset).await
    }

    fn pull_request(&self, group: &str, filter: &str, offset: u64, flags: u8) -> Request {
        self.request(RequestCode::PullMessage)
            .with("consumerGroup", group)
            .with("queueOffset", offset)
            .with("maxMsgNums", PULL_SIZE)
            .with("sysFlag", flags)
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", LONG_POLL_HOLD.as_millis())
            .with("expressionType", "TAG")
            .with("subscription", filter)
            .with("subVersion", 0)
    }

    async fn send_pull(&self, sockets: &SocketPool, request: Request, offset: u64) -> Result<Pulled> {
        let response = sockets.call(&self.broker.address, request).await?;
        // An offset past the end means that the broker has lost the queue's tail. It then suggests going on at the
        // end, which would skip what was written since the loss.
        let end = response.offset("maxOffset")?;
        let next = response.offset(if offset > end { "minOffset" } else { "nextBeginOffset" })?;
        Ok(Pulled {
            frames: decode_frames(&response.body())?,
            next,
            first: response.offset("minOffset")?,
            end,
        })
    }

    fn request(&self, code: RequestCode) -> Request {
        Request::new(code)
            .with("topic", &self.topic)
            .with("queueId", self.id)
            .with("bname", &self.broker.name)
    }
}
