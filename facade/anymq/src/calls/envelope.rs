//! `DmqMessage`: the JSON envelope of requests and replies, as openJiuwen writes it.

use std::{borrow::Cow, fmt};

use anymq_core::{Error, ErrorKind, QueueMessage, Result};
use bytes::Bytes;
use compact_str::CompactString;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Amount, Hop, json_text};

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
pub(super) struct Extension {
    /// In a stream's request: asks for flow control.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) window: Option<Amount>,
    /// In a stream's request: when the caller stops waiting for the first chunk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) start_by_ms: Option<u64>,
    /// In a credit: how much has been read in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) read: Option<Amount>,
    /// In a request made by a handler: the servers of the calls that led to it. In an acceptance: the server itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) via: Vec<Hop>,
    /// In the chunks of an idempotent server: tells one run of the handler from another.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) run: Option<u32>,
}

/// A request or a reply on the wire: a JSON object inside a [`QueueMessage`].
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
    pub(super) kind: DmqKind,
    pub(super) message_id: CompactString,
    /// Valid JSON, or nothing for null.
    pub(super) body: Bytes,
    pub(super) error_code: i32,
    pub(super) error_msg: String,
    pub(super) reply_topic: CompactString,
    pub(super) request_id: CompactString,
    pub(super) sender_id: CompactString,
    pub(super) receiver_id: CompactString,
    pub(super) enable_stream: bool,
    pub(super) expire_at: Option<f64>,
    pub(super) seq: u64,
    pub(super) last_chunk: bool,
    pub(super) extension: Option<Extension>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written<'a> {
    #[serde(rename = "__class__", borrow)]
    python_class: Option<Text<'a>>,
    class: Option<Text<'a>>,
    message_id: Option<Text<'a>>,
    payload: Option<&'a RawValue>,
    body: Option<&'a RawValue>,
    error_code: Option<i32>,
    error_msg: Option<String>,
    #[serde(rename = "type")]
    kind: Option<Text<'a>>,
    result_type: Option<Text<'a>>,
    reply_topic: Option<Text<'a>>,
    request_id: Option<Text<'a>>,
    sender_id: Option<Text<'a>>,
    receiver_id: Option<Text<'a>>,
    enable_stream: Option<bool>,
    expire_at: Option<f64>,
    seq: Option<u64>,
    last_chunk: Option<bool>,
    anymq: Option<Extension>,
}

/// Borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn text<'a>(field: &'a Option<Text<'_>>) -> &'a str {
    field.as_ref().map_or("", |text| &text.0)
}

/// What can still be read of an envelope that cannot be decoded: enough to fail its call, and no other.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Remains {
    pub(super) message_id: String,
    pub(super) reply_topic: String,
    pub(super) sender_id: String,
    pub(super) receiver_id: String,
}

impl Remains {
    pub(super) fn of(bytes: &[u8]) -> Self {
        serde_json::from_slice(json_text::without_non_finite(bytes).as_deref().unwrap_or(bytes))
            .unwrap_or_default()
    }
}

impl DmqMessage {
    pub(super) fn via(&self) -> &[Hop] {
        self.extension.as_ref().map_or(&[], |extension| &extension.via)
    }

    /// Reads an envelope. `NaN` and `Infinity`, which Python writes though JSON has neither, are a `Decode` error.
    pub fn decode(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes: Bytes = bytes.into();
        let bad = |why: &dyn fmt::Display| {
            Error::new(ErrorKind::Decode, format!("not a usable request or reply: {why}"))
        };
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(bad(&"it is not a JSON object"));
        }
        let written: Written<'_> =
            serde_json::from_slice(&bytes).map_err(|error| match json_text::without_non_finite(&bytes) {
                Some(_) => bad(
                    &"it holds NaN or Infinity, which JSON does not have; send null or text in their place",
                ),
                None => bad(&error),
            })?;
        let class = text(if written.python_class.is_some() { &written.python_class } else { &written.class });
        let kind = match (
            class.rsplit('.').next().unwrap_or(class),
            text(&written.kind),
            text(&written.result_type),
        ) {
            ("DmqRequestMessage", "STOP", _) => DmqKind::Stop,
            ("DmqRequestMessage", "CREDIT", _) => DmqKind::Credit,
            ("DmqResponseMessage", "ACCEPTED", _) => DmqKind::Accepted,
            ("DmqRequestMessage" | "DmqResponseMessage", kind, _)
                if !matches!(kind, "INPUT" | "OUTPUT" | "") =>
            {
                let message_id = text(&written.message_id).into();
                return Ok(Self {
                    kind: DmqKind::Unknown,
                    message_id,
                    body: bytes.clone(),
                    ..Self::default()
                });
            }
            ("DmqRequestMessage", ..) => DmqKind::Request,
            ("DmqResponseMessage", _, "MESSAGE" | "") => DmqKind::Reply,
            ("DmqResponseMessage", _, "ERROR") => DmqKind::Failure,
            ("DmqResponseMessage", ..) => return Err(bad(&"its `result_type` is neither MESSAGE nor ERROR")),
            ("QueueMessage", ..) => {
                return Err(bad(&"it is a plain message; read it as the JSON form of QueueMessage"));
            }
            _ => return Err(bad(&"its `__class__` is neither DmqRequestMessage nor DmqResponseMessage")),
        };
        Ok(Self {
            kind,
            message_id: text(&written.message_id).into(),
            body: written
                .payload
                .or(written.body)
                .map(|json| bytes.slice_ref(json.get().as_bytes()))
                .unwrap_or_default(),
            error_code: written.error_code.unwrap_or_default(),
            error_msg: written.error_msg.unwrap_or_default(),
            reply_topic: text(&written.reply_topic).into(),
            request_id: text(&written.request_id).into(),
            sender_id: text(&written.sender_id).into(),
            receiver_id: text(&written.receiver_id).into(),
            enable_stream: written.enable_stream.unwrap_or_default(),
            expire_at: written.expire_at,
            seq: written.seq.unwrap_or_default(),
            last_chunk: written.last_chunk.unwrap_or_default(),
            extension: written.anymq,
        })
    }

    /// Writes the envelope, with every field that openJiuwen writes and in its order.
    pub fn encode(&self) -> Vec<u8> {
        let (class, kind) = match self.kind {
            DmqKind::Request => ("DmqRequestMessage", "INPUT"),
            DmqKind::Stop => ("DmqRequestMessage", "STOP"),
            DmqKind::Credit => ("DmqRequestMessage", "CREDIT"),
            DmqKind::Reply | DmqKind::Failure => ("DmqResponseMessage", "OUTPUT"),
            DmqKind::Accepted => ("DmqResponseMessage", "ACCEPTED"),
            DmqKind::Unknown => return self.body.to_vec(),
        };
        let is_request = class == "DmqRequestMessage";
        let mut out = Object(Vec::with_capacity(self.body.len() + 400));
        out.field("__class__", class).field("message_id", self.message_id()).raw("payload", self.json());
        out.field("error_code", &self.error_code).field("error_msg", &self.error_msg).field("type", kind);
        match self.kind {
            _ if is_request => out.field("reply_topic", self.reply_topic()),
            DmqKind::Failure => out.field("result_type", "ERROR"),
            _ => out.field("result_type", "MESSAGE"),
        };
        out.field("request_id", self.request_id())
            .field("sender_id", self.sender_id())
            .field("receiver_id", self.receiver_id());
        match is_request {
            true => out.field("enable_stream", &self.enable_stream),
            false => out.field("seq", &self.seq).field("last_chunk", &self.last_chunk),
        };
        out.field("expire_at", &self.expire_at);
        if let Some(extension) = &self.extension {
            out.field("anymq", extension);
        }
        out.0.push(b'}');
        out.0
    }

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

    pub(super) fn json(&self) -> &[u8] {
        if self.body.is_empty() { b"null" } else { &self.body }
    }

    /// A message of this kind with the body `{}`.
    pub(super) fn bare(kind: DmqKind, id: &str, sender: &str, receiver: &str) -> Self {
        let (message_id, sender_id, receiver_id) = (id.into(), sender.into(), receiver.into());
        Self { kind, message_id, body: Bytes::from_static(b"{}"), sender_id, receiver_id, ..Self::default() }
    }

    pub(super) fn into_failure(self, code: i32, text: &str) -> Self {
        let error_msg = text[..text.floor_char_boundary(MAX_ERROR_TEXT)].into();
        Self { kind: DmqKind::Failure, error_code: code, error_msg, last_chunk: true, ..self }
    }

    /// Puts the envelope into `carrier`. The key keeps one call's messages together and in order.
    pub(super) fn wrap(&self, carrier: QueueMessage) -> QueueMessage {
        carrier.with_payload(self.encode()).with_content_type("application/json").with_key(&self.message_id)
    }
}

impl fmt::Debug for DmqMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DmqMessage{}", String::from_utf8_lossy(&self.encode()))
    }
}

/// Writes an object by hand, so that the body is copied in without being parsed again.
struct Object(Vec<u8>);

impl Object {
    fn raw(&mut self, name: &str, json: &[u8]) -> &mut Self {
        let opening: &[u8] = if self.0.is_empty() { b"{\"" } else { b",\"" };
        [opening, name.as_bytes(), b"\":", json].iter().for_each(|part| self.0.extend_from_slice(part));
        self
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        // Text and numbers always serialize, and a `Vec` takes any write.
        _ = serde_json::to_writer(&mut self.raw(name, b"").0, value);
        self
    }
}

/// `what` is "request", "reply" or "chunk".
pub(super) fn from_json<'a, T: Deserialize<'a>>(what: &str, json: &'a [u8]) -> Result<T> {
    let unexpected =
        |error| Error::new(ErrorKind::Decode, format!("the {what} is not the expected JSON: {error}"));
    serde_json::from_slice(if json.is_empty() { b"null" } else { json }).map_err(unexpected)
}
