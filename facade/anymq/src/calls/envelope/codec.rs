//! Reading and writing the JSON of a [`DmqMessage`].

use std::{borrow::Cow, fmt};

use anymq_core::{Error, ErrorKind, QueueMessage, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    message::{DmqKind, DmqMessage, Extension},
    partial::without_non_finite,
};

/// Every key that some writer of envelopes uses.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RawEnvelope<'a> {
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

impl DmqMessage {
    /// Reads an envelope. `NaN` and `Infinity`, which Python writes though JSON has neither, are a `Decode` error.
    pub fn decode(bytes: impl Into<Bytes>) -> Result<Self> {
        let bytes: Bytes = bytes.into();
        let bad = |why: &dyn fmt::Display| {
            Error::new(ErrorKind::Decode, format!("not a usable request or reply: {why}"))
        };
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(bad(&"it is not a JSON object"));
        }
        // One check of the whole is quicker than serde's of each string.
        let json = str::from_utf8(&bytes).map_err(|error| bad(&error))?;
        let raw: RawEnvelope<'_> =
            serde_json::from_str(json).map_err(|error| match without_non_finite(&bytes) {
                Some(_) => bad(
                    &"it holds NaN or Infinity, which JSON does not have; send null or text in their place",
                ),
                None => bad(&error),
            })?;
        let class = text(if raw.python_class.is_some() { &raw.python_class } else { &raw.class });
        let kind = match (class.rsplit('.').next().unwrap_or(class), text(&raw.kind), text(&raw.result_type))
        {
            ("DmqRequestMessage", "STOP", _) => DmqKind::Stop,
            ("DmqRequestMessage", "CREDIT", _) => DmqKind::Credit,
            ("DmqResponseMessage", "ACCEPTED", _) => DmqKind::Accepted,
            ("DmqRequestMessage" | "DmqResponseMessage", kind, _)
                if !matches!(kind, "INPUT" | "OUTPUT" | "") =>
            {
                let message_id = text(&raw.message_id).into();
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
            message_id: text(&raw.message_id).into(),
            body: raw
                .payload
                .or(raw.body)
                .map(|json| bytes.slice_ref(json.get().as_bytes()))
                .unwrap_or_default(),
            error_code: raw.error_code.unwrap_or_default(),
            error_msg: raw.error_msg.unwrap_or_default(),
            reply_topic: text(&raw.reply_topic).into(),
            request_id: text(&raw.request_id).into(),
            sender_id: text(&raw.sender_id).into(),
            receiver_id: text(&raw.receiver_id).into(),
            enable_stream: raw.enable_stream.unwrap_or_default(),
            expire_at: raw.expire_at,
            seq: raw.seq.unwrap_or_default(),
            last_chunk: raw.last_chunk.unwrap_or_default(),
            extension: raw.anymq,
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
        let mut out = ObjectWriter(Vec::with_capacity(self.body.len() + 400));
        out.text("__class__", class).text("message_id", self.message_id()).raw("payload", self.json());
        out.field("error_code", &self.error_code).text("error_msg", &self.error_msg).text("type", kind);
        match self.kind {
            _ if is_request => out.text("reply_topic", self.reply_topic()),
            DmqKind::Failure => out.text("result_type", "ERROR"),
            _ => out.text("result_type", "MESSAGE"),
        };
        out.text("request_id", self.request_id())
            .text("sender_id", self.sender_id())
            .text("receiver_id", self.receiver_id());
        if is_request {
            out.field("enable_stream", &self.enable_stream);
        } else {
            out.field("seq", &self.seq).field("last_chunk", &self.last_chunk);
        }
        out.field("expire_at", &self.expire_at);
        if let Some(extension) = &self.extension {
            out.field("anymq", extension);
        }
        out.0.push(b'}');
        out.0
    }

    /// Reads the envelope that a message carries.
    pub(crate) fn read_from(carrier: &QueueMessage) -> Result<Self> {
        Self::decode(carrier.payload().cloned().unwrap_or_default())
    }

    /// Puts the envelope into `carrier`. The key keeps one call's messages together and in order.
    pub(crate) fn wrap(&self, carrier: QueueMessage) -> QueueMessage {
        carrier.with_payload(self.encode()).with_content_type("application/json").with_key(&self.message_id)
    }
}

impl fmt::Debug for DmqMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "DmqMessage{}", String::from_utf8_lossy(&self.encode()))
    }
}

/// Writes an object by hand, so that the body is copied in without being parsed again.
struct ObjectWriter(Vec<u8>);

impl ObjectWriter {
    #[inline]
    fn raw(&mut self, name: &str, json: &[u8]) -> &mut Self {
        let opening: &[u8] = if self.0.is_empty() { b"{\"" } else { b",\"" };
        for part in [opening, name.as_bytes(), b"\":", json] {
            self.0.extend_from_slice(part);
        }
        self
    }

    /// Ids and names rarely need an escape, and testing all their bytes at once is quicker than serde's loop over them.
    fn text(&mut self, name: &str, text: &str) -> &mut Self {
        let needs_escape = |byte| byte < b' ' || byte == b'"' || byte == b'\\';
        if text.bytes().fold(false, |found, byte| found | needs_escape(byte)) {
            return self.field(name, text);
        }
        self.raw(name, b"\"").0.extend_from_slice(text.as_bytes());
        self.0.push(b'"');
        self
    }

    fn field(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        // Text and numbers always serialize, and a `Vec` takes any write.
        _ = serde_json::to_writer(&mut self.raw(name, b"").0, value);
        self
    }
}
