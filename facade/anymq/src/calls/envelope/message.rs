//! What a request or a reply holds.

use anymq_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};

use crate::calls::{chain::Hop, flow::Amount};

/// The most bytes of a failure's text that a reply carries.
const MAX_ERROR_TEXT: usize = 4096;

/// What a [`DmqMessage`] is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DmqKind {
    /// A request for a reply or a stream.
    #[default]
    Request,
    /// The caller has gone: cancel the call.
    Stop,
    /// How much of a stream has been read. Only anymq sends it, and only to the control topic.
    Credit,
    /// A reply, a chunk, or the marker that ends a stream.
    Reply,
    /// The call failed.
    Failure,
    /// A server is working on the call. It is sent only to anymq's callers.
    Accepted,
    /// A `type` from a later release. Servers and callers ignore it. Its payload is the whole envelope.
    Unknown,
}

/// What anymq adds under the key `anymq`. openJiuwen ignores it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Extension {
    /// In a stream's request: asks for flow control.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) window: Option<Amount>,
    /// In a stream's request: when the caller stops waiting for the first chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) start_by_ms: Option<u64>,
    /// In a credit: how much has been read in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) read: Option<Amount>,
    /// In a request made by a handler: the servers of the calls that led to it. In an acceptance: the server itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) via: Vec<Hop>,
    /// In the chunks of an idempotent server: tells one run of the handler from another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<u32>,
}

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
pub struct DmqMessage {
    pub(crate) kind: DmqKind,
    pub(crate) message_id: CompactString,
    /// Valid JSON, or nothing for null.
    pub(crate) body: Bytes,
    pub(crate) error_code: i32,
    pub(crate) error_msg: String,
    pub(crate) reply_topic: CompactString,
    pub(crate) request_id: CompactString,
    pub(crate) sender_id: CompactString,
    pub(crate) receiver_id: CompactString,
    pub(crate) enable_stream: bool,
    pub(crate) expire_at: Option<f64>,
    pub(crate) seq: u64,
    pub(crate) last_chunk: bool,
    pub(crate) extension: Option<Extension>,
}

impl DmqMessage {
    /// What it is.
    pub fn kind(&self) -> DmqKind {
        self.kind
    }

    /// The id of the call. Every message of one call has the same.
    pub fn message_id(&self) -> &str {
        &self.message_id
    }

    /// The payload, as JSON text.
    pub fn payload(&self) -> &str {
        str::from_utf8(self.json()).unwrap_or("null")
    }

    /// The payload as a value.
    pub fn decode_payload<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        from_json("payload", self.json())
    }

    /// The code of a failure.
    pub fn error_code(&self) -> i32 {
        self.error_code
    }

    /// The text of a failure.
    pub fn error_msg(&self) -> &str {
        &self.error_msg
    }

    /// Where a request wants its replies.
    pub fn reply_topic(&self) -> &str {
        &self.reply_topic
    }

    /// Empty in practice: openJiuwen drops a reply that has one.
    pub fn request_id(&self) -> &str {
        &self.request_id
    }

    /// The caller's inbox in a request, the agent's id in a reply.
    pub fn sender_id(&self) -> &str {
        &self.sender_id
    }

    /// The agent's id in a request, the caller's inbox in a reply.
    pub fn receiver_id(&self) -> &str {
        &self.receiver_id
    }

    /// Whether a request asks for a stream.
    pub fn enable_stream(&self) -> bool {
        self.enable_stream
    }

    /// The deadline of a request, in seconds since 1970.
    pub fn expire_at(&self) -> Option<f64> {
        self.expire_at
    }

    /// The number of a chunk, from 0. The marker that ends a stream has the number of chunks.
    pub fn seq(&self) -> u64 {
        self.seq
    }

    /// Whether no reply follows.
    pub fn last_chunk(&self) -> bool {
        self.last_chunk
    }

    pub(crate) fn json(&self) -> &[u8] {
        if self.body.is_empty() { b"null" } else { &self.body }
    }

    /// A message of this kind with the body `{}`.
    pub(crate) fn bare(kind: DmqKind, id: &str, sender: &str, receiver: &str) -> Self {
        Self {
            kind,
            message_id: id.into(),
            body: Bytes::from_static(b"{}"),
            sender_id: sender.into(),
            receiver_id: receiver.into(),
            ..Self::default()
        }
    }

    pub(crate) fn into_failure(self, code: i32, text: &str) -> Self {
        let error_msg = text[..text.floor_char_boundary(MAX_ERROR_TEXT)].into();
        Self { kind: DmqKind::Failure, error_code: code, error_msg, last_chunk: true, ..self }
    }

    pub(crate) fn via(&self) -> &[Hop] {
        self.extension.as_ref().map_or(&[], |extension| &extension.via)
    }
}

/// Reads a payload. `what` names it in an error, as "request", "reply" or "chunk" does.
pub(crate) fn from_json<'a, T: Deserialize<'a>>(what: &str, json: &'a [u8]) -> Result<T> {
    let unexpected = |error| {
        Error::new(
            ErrorKind::Decode,
            format!("the {what} is not the expected JSON: {}", anymq_core::engine::excerpt(error)),
        )
    };
    serde_json::from_slice(if json.is_empty() { b"null" } else { json }).map_err(unexpected)
}
