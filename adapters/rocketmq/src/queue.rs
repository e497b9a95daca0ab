//! One queue of a topic, and the requests that read and move offsets in it.

use std::time::Duration;

use anymq_core::{Bytes, Result};
use cheetah_string::CheetahString;
use rocketmq_protocol::{
    code::request_code::RequestCode,
    protocol::body::message_codec::{DecodedMessageFrame, decode_message_frame},
};

use crate::{connection::Link, error, request::Request};

/// The most that a broker gives by default, whatever is asked for.
const PULL_SIZE: u32 = 32;

/// How long the broker holds a pull that finds nothing, and how long its answer may take in all.
const HOLD: Duration = Duration::from_secs(15);
const HOLD_TIMEOUT: Duration = Duration::from_secs(35);

const PULL_MAY_WAIT: u8 = 2;
const PULL_HAS_FILTER: u8 = 4;

/// The filter that lets every tag pass.
pub(crate) const ALL_TAGS: &str = "*";

/// The master of one replica set.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Broker {
    pub(crate) name: CheetahString,
    pub(crate) address: CheetahString,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Queue {
    pub(crate) topic: CheetahString,
    pub(crate) broker: Broker,
    pub(crate) id: u32,
}

pub(crate) struct Pulled {
    pub(crate) frames: Vec<DecodedMessageFrame>,
    /// Where to go on. It is below the offset that was asked for when the queue was cut back or the group reset.
    pub(crate) next: u64,
}

impl Queue {
    /// The offset of the oldest message that is kept.
    pub(crate) async fn first(&self, link: &Link) -> Result<u64> {
        link.call(&self.broker.address, self.request(RequestCode::GetMinOffset)).await?.offset("offset")
    }

    /// The offset after the last message that can be read.
    pub(crate) async fn end(&self, link: &Link) -> Result<u64> {
        link.call(&self.broker.address, self.request(RequestCode::GetMaxOffset)).await?.offset("offset")
    }

    pub(crate) async fn committed(&self, link: &Link, group: &str) -> Result<Option<u64>> {
        // Left to itself, the broker answers 0 for a group that has no offset.
        let request = self
            .request(RequestCode::QueryConsumerOffset)
            .with("consumerGroup", group)
            .with("setZeroIfNotFound", false);
        let answer = error::optional(link.call(&self.broker.address, request).await)?;
        answer.map(|answer| answer.offset("offset")).transpose()
    }

    pub(crate) async fn commit(&self, link: &Link, group: &str, offset: u64) -> Result<()> {
        let request = self
            .request(RequestCode::UpdateConsumerOffset)
            .with("consumerGroup", group)
            .with("commitOffset", offset);
        link.call(&self.broker.address, request).await.map(drop)
    }

    /// Reads from `offset` on. With `wait`, the broker holds the request until there is something to read.
    pub(crate) async fn pull(
        &self,
        link: &Link,
        group: &str,
        filter: &str,
        offset: u64,
        wait: bool,
    ) -> Result<Pulled> {
        let request = self
            .request(RequestCode::PullMessage)
            .with("consumerGroup", group)
            .with("queueOffset", offset)
            .with("maxMsgNums", PULL_SIZE)
            .with("sysFlag", PULL_HAS_FILTER | if wait { PULL_MAY_WAIT } else { 0 })
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", HOLD.as_millis())
            .with("expressionType", "TAG")
            .with("subscription", filter)
            .with("subVersion", 0);
        let request = if wait { request.with_timeout(HOLD_TIMEOUT) } else { request };
        let answer = link.call(&self.broker.address, request).await?;
        // Past the end, the broker points at the end. That would skip what was written since it lost its tail.
        let beyond = offset > answer.offset("maxOffset")?;
        let next = answer.offset(if beyond { "minOffset" } else { "nextBeginOffset" })?;
        Ok(Pulled { frames: frames(answer.body())?, next })
    }

    fn request(&self, code: RequestCode) -> Request {
        Request::new(code)
            .with("topic", &self.topic)
            .with("queueId", self.id)
            .with("bname", &self.broker.name)
    }
}

fn frames(mut bytes: Bytes) -> Result<Vec<DecodedMessageFrame>> {
    let mut frames = Vec::new();
    while !bytes.is_empty() {
        let frame = decode_message_frame(&mut bytes);
        frames.push(frame.map_err(|source| error::unreadable("a message").with_source(source))?);
    }
    Ok(frames)
}
