//! The requests of transactional messages: being a member of a producer group, sending a half message, and ending it.

use anymq_core::Result;
use rocketmq_protocol::code::request_code::RequestCode;
use serde_json::json;

use super::{
    broker::Broker,
    frame::{Frame, decode_frames},
    hook::Check,
    pool::SocketPool,
    queue::Queue,
    request::{Request, Response, field},
    send::{self, Record},
};
use crate::error;

/// The system flag of a half message.
const PREPARED: u32 = 4;

/// The last so many hex digits of a stored message's id are its offset in the commit log.
const OFFSET_DIGITS: usize = 16;

/// The values are the protocol's.
#[derive(Clone, Copy)]
pub(crate) enum Decision {
    Commit = 8,
    RollBack = 12,
}

/// Makes this socket a member of the group, or renews that. The broker drops it when the socket closes, or after 2 minutes.
pub(crate) async fn register(
    sockets: &SocketPool,
    broker: &Broker,
    group: &str,
    client_id: &str,
) -> Result<()> {
    let body =
        json!({ "clientID": client_id, "consumerDataSet": [], "producerDataSet": [{ "groupName": group }] });
    sockets.call(&broker.address, Request::new(RequestCode::HeartBeat).with_json(&body)).await.map(drop)
}

pub(crate) fn send_half(queue: &Queue, record: &Record, group: &str) -> Request {
    send::single(queue, record).with("a", group).with("f", PREPARED)
}

/// Where a broker keeps a half message. It moves the message before each check.
pub(crate) struct HalfLocation {
    broker: Broker,
    topic: String,
    queue_offset: u64,
    log_offset: u64,
    is_from_check: bool,
}

impl HalfLocation {
    pub(crate) fn from_response(queue: &Queue, response: &Response) -> Result<Self> {
        let id: String = response.field("msgId")?;
        let digits = id.get(id.len().saturating_sub(OFFSET_DIGITS)..).unwrap_or_default();
        Ok(Self {
            broker: queue.broker.clone(),
            topic: queue.topic.to_string(),
            queue_offset: response.offset("queueOffset")?,
            log_offset: u64::from_str_radix(digits, 16).map_err(|_| error::unreadable("msgId"))?,
            is_from_check: false,
        })
    }

    /// It gives the message too.
    pub(crate) fn from_check(Check { address, request }: Check) -> Result<(Self, Frame)> {
        let frame = decode_frames(&request.body().cloned().unwrap_or_default())?.pop();
        let frame = frame.ok_or_else(|| error::unreadable("the message of a check"))?;
        // RocketMQ 4 neither sends nor wants the broker's name.
        let name = field::<String>(&request, "bname").unwrap_or_default().into();
        let location = Self {
            broker: Broker { name, address },
            topic: String::from_utf8_lossy(&frame.topic).into(),
            queue_offset: field(&request, "tranStateTableOffset")?,
            log_offset: field(&request, "commitLogOffset")?,
            is_from_check: true,
        };
        Ok((location, frame))
    }

    pub(crate) async fn end(
        &self,
        sockets: &SocketPool,
        group: &str,
        id: &str,
        decision: Decision,
    ) -> Result<()> {
        let request = Request::new(RequestCode::EndTransaction)
            .with("producerGroup", group)
            .with("tranStateTableOffset", self.queue_offset)
            .with("commitLogOffset", self.log_offset)
            .with("commitOrRollback", decision as u32)
            .with("fromTransactionCheck", self.is_from_check)
            .with("msgId", id)
            .with("transactionId", id)
            .with("topic", &self.topic)
            .with("bname", &self.broker.name);
        sockets.call(&self.broker.address, request).await.map(drop)
    }
}
