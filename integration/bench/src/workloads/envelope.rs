//! The envelope that the like-for-like client's calls travel in. It has the keys of anymq's, which are openJiuwen's.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::message::{Message, now_ms};

const INBOX: &str = "anymq..inbox.0c8f6f1e-52f5-4a0b-9d55-3f1b7c2e9a41";

#[derive(Deserialize, Serialize)]
pub struct Envelope<'a> {
    __class__: &'a str,
    message_id: &'a str,
    pub payload: String,
    error_code: i32,
    error_msg: &'a str,
    r#type: &'a str,
    reply_topic: &'a str,
    request_id: &'a str,
    sender_id: &'a str,
    receiver_id: &'a str,
    enable_stream: bool,
    expire_at: f64,
}

impl<'a> Envelope<'a> {
    pub fn request(id: u64, payload: String, timeout: Duration) -> Result<Message> {
        let request = Envelope {
            __class__: "DmqRequestMessage",
            message_id: &format!("{:036x}", fastrand::u128(..)),
            payload,
            error_code: 0,
            error_msg: "",
            r#type: "INPUT",
            reply_topic: INBOX,
            request_id: "",
            sender_id: INBOX,
            receiver_id: "",
            enable_stream: false,
            expire_at: now_ms() as f64 / 1000.0 + timeout.as_secs_f64(),
        };
        request.write(id)
    }

    pub fn read(body: &'a [u8]) -> Result<Self> {
        Ok(serde_json::from_str(str::from_utf8(body)?)?)
    }

    pub fn deadline_ms(&self) -> u64 {
        (self.expire_at * 1000.0) as u64
    }

    pub fn reply(self, id: u64) -> Result<Message> {
        Self { __class__: "DmqResponseMessage", r#type: "OUTPUT", reply_topic: "", ..self }.write(id)
    }

    fn write(&self, id: u64) -> Result<Message> {
        let mut body = Vec::with_capacity(self.payload.len() + 400);
        serde_json::to_writer(&mut body, self)?;
        Ok(Message { id, key: Some(self.message_id.into()), body })
    }
}
