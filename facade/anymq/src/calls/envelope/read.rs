//! Reading an envelope, and the payload in it.

use std::{borrow::Cow, fmt};

use anymq_core::{Error, ErrorKind, QueueMessage, Result};
use bytes::Bytes;
use serde::Deserialize;

use super::{
    fields::{DmqKind, Envelope},
    partial::without_non_finite,
    raw::{RawEnvelope, Text},
    write::{REQUEST_CLASS, RESPONSE_CLASS},
};

impl<'a> Envelope<'a> {
    /// Reads the one that a message carries.
    pub(crate) fn read_from(carrier: &'a QueueMessage) -> Result<Self> {
        static NOTHING: Bytes = Bytes::new();
        Self::read(carrier.payload().unwrap_or(&NOTHING))
    }

    pub(super) fn read(bytes: &'a Bytes) -> Result<Self> {
        if !bytes.trim_ascii_start().starts_with(b"{") {
            return Err(unusable("it is not a JSON object"));
        }
        // One check of the whole is quicker than serde's of each string.
        let json = str::from_utf8(bytes).map_err(unusable)?;
        let raw = RawEnvelope::parse(json).map_err(|error| match without_non_finite(bytes) {
            Some(_) => unusable(
                "it holds NaN or Infinity, which JSON does not have; send null or text in their place",
            ),
            None => unusable(error),
        })?;
        let class = text(raw.python_class.or(raw.class));
        let kind = read_kind(&class, &text(raw.kind), &text(raw.result_type))?;
        let message_id = text(raw.message_id);
        if kind == DmqKind::Unknown {
            return Ok(Self { kind, message_id, body: bytes.clone(), ..Self::default() });
        }
        let body = raw.payload.or(raw.body).map(|json| bytes.slice_ref(json.get().as_bytes()));
        Ok(Self {
            kind,
            message_id,
            body: body.unwrap_or_default(),
            error_code: raw.error_code.unwrap_or_default(),
            error_msg: text(raw.error_msg),
            reply_topic: text(raw.reply_topic),
            request_id: text(raw.request_id),
            sender_id: text(raw.sender_id),
            receiver_id: text(raw.receiver_id),
            enable_stream: raw.enable_stream.unwrap_or_default(),
            expire_at: raw.expire_at,
            seq: raw.seq.unwrap_or_default(),
            last_chunk: raw.last_chunk.unwrap_or_default(),
            extension: raw.anymq,
        })
    }
}

fn text(field: Option<Text<'_>>) -> Cow<'_, str> {
    field.map_or(Cow::Borrowed(""), |text| text.0)
}

fn read_kind(class: &str, kind: &str, result_type: &str) -> Result<DmqKind> {
    let class = memchr::memrchr(b'.', class.as_bytes()).map_or(class, |dot| &class[dot + 1..]);
    match (class, kind, result_type) {
        (REQUEST_CLASS, "STOP", _) => Ok(DmqKind::Stop),
        (REQUEST_CLASS, "CREDIT", _) => Ok(DmqKind::Credit),
        (RESPONSE_CLASS, "ACCEPTED", _) => Ok(DmqKind::Accepted),
        (REQUEST_CLASS | RESPONSE_CLASS, ..) if !matches!(kind, "INPUT" | "OUTPUT" | "") => {
            Ok(DmqKind::Unknown)
        }
        (REQUEST_CLASS, ..) => Ok(DmqKind::Request),
        (RESPONSE_CLASS, _, "MESSAGE" | "") => Ok(DmqKind::Reply),
        (RESPONSE_CLASS, _, "ERROR") => Ok(DmqKind::Failure),
        (RESPONSE_CLASS, ..) => Err(unusable("its `result_type` is neither MESSAGE nor ERROR")),
        ("QueueMessage", ..) => {
            Err(unusable("it is a plain message; read it as the JSON form of QueueMessage"))
        }
        _ => Err(unusable("its `__class__` is neither DmqRequestMessage nor DmqResponseMessage")),
    }
}

fn unusable(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Decode, format!("not a usable request or reply: {why}"))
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
