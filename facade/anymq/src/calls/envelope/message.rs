//! An envelope as programs see it.

use std::fmt;

use anymq_core::Result;
use bytes::Bytes;
use serde::Deserialize;

use super::{
    fields::{DmqKind, Envelope},
    read::from_json,
};

/// A request or a reply on the wire: a JSON object inside a [`QueueMessage`](crate::QueueMessage).
///
/// [`MqRemoteClient`](crate::MqRemoteClient) and servers make and read these; use the type itself to watch or bridge
/// their traffic. It is written as openJiuwen's Python package writes it. Java's `class`/`body` spelling is read too.
/// The payload stays JSON text, so numbers of any size pass unchanged.
///
/// ```
/// let wire = br#"{"__class__": "DmqRequestMessage", "message_id": "m1", "payload": {"n": 1e400}}"#;
/// let request = anymq::DmqMessage::decode(&wire[..])?;
/// assert_eq!((request.message_id(), request.payload()), ("m1", r#"{"n": 1e400}"#));
/// # Ok::<(), anymq::Error>(())
/// ```
#[derive(Clone, Default, PartialEq)]
pub struct DmqMessage(Envelope<'static>);

impl DmqMessage {
    /// Reads an envelope. `NaN` and `Infinity`, which Python writes though JSON has neither, are a `Decode` error.
    pub fn decode(bytes: impl Into<Bytes>) -> Result<Self> {
        Ok(Self(Envelope::read(&bytes.into())?.into_owned()))
    }

    /// Writes the envelope, with every field that openJiuwen writes and in its order.
    pub fn encode(&self) -> Vec<u8> {
        self.0.write()
    }

    /// What it is.
    pub fn kind(&self) -> DmqKind {
        self.0.kind
    }

    /// The id of the call. Every message of one call has the same.
    pub fn message_id(&self) -> &str {
        &self.0.message_id
    }

    /// The payload, as JSON text.
    pub fn payload(&self) -> &str {
        str::from_utf8(self.0.json()).unwrap_or("null")
    }

    /// The payload as a value.
    pub fn decode_payload<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        from_json("payload", self.0.json())
    }

    /// The code of a failure.
    pub fn error_code(&self) -> i32 {
        self.0.error_code
    }

    /// The text of a failure.
    pub fn error_msg(&self) -> &str {
        &self.0.error_msg
    }

    /// Where a request wants its replies.
    pub fn reply_topic(&self) -> &str {
        &self.0.reply_topic
    }

    /// Empty in practice: openJiuwen drops a reply that has one.
    pub fn request_id(&self) -> &str {
        &self.0.request_id
    }

    /// The caller's inbox in a request, the agent's id in a reply.
    pub fn sender_id(&self) -> &str {
        &self.0.sender_id
    }

    /// The agent's id in a request, the caller's inbox in a reply.
    pub fn receiver_id(&self) -> &str {
        &self.0.receiver_id
    }

    /// Whether a request asks for a stream.
    pub fn enable_stream(&self) -> bool {
        self.0.enable_stream
    }

    /// The deadline of a request, in seconds since 1970.
    pub fn expire_at(&self) -> Option<f64> {
        self.0.expire_at
    }

    /// The number of a chunk, from 0. The marker that ends a stream has the number of chunks.
    pub fn seq(&self) -> u64 {
        self.0.seq
    }

    /// Whether no reply follows.
    pub fn last_chunk(&self) -> bool {
        self.0.last_chunk
    }
}

impl fmt::Debug for DmqMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DmqMessage{}", String::from_utf8_lossy(&self.encode()))
    }
}
