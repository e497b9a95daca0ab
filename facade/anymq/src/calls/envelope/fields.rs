//! What a request or a reply holds.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::calls::{chain::Hop, flow::Amount};

/// The most bytes of a failure's text that a reply carries.
const MAX_ERROR_TEXT: usize = 4096;

/// What a [`DmqMessage`](crate::DmqMessage) is.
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

/// A request or a reply. It borrows its texts, from the message that it was read from or from whoever writes it.
///
/// The getters of [`DmqMessage`](super::DmqMessage) explain the fields.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Envelope<'a> {
    pub(crate) kind: DmqKind,
    pub(crate) message_id: Cow<'a, str>,
    /// Valid JSON, or nothing for null.
    pub(crate) body: Bytes,
    pub(crate) error_code: i32,
    pub(crate) error_msg: Cow<'a, str>,
    pub(crate) reply_topic: Cow<'a, str>,
    pub(crate) request_id: Cow<'a, str>,
    pub(crate) sender_id: Cow<'a, str>,
    pub(crate) receiver_id: Cow<'a, str>,
    pub(crate) enable_stream: bool,
    pub(crate) expire_at: Option<f64>,
    pub(crate) seq: u64,
    pub(crate) last_chunk: bool,
    pub(crate) extension: Option<Extension>,
}

impl<'a> Envelope<'a> {
    /// One of this kind with the body `{}`.
    pub(crate) fn bare(kind: DmqKind, id: &'a str, sender: &'a str, receiver: &'a str) -> Self {
        Self {
            kind,
            message_id: id.into(),
            body: Bytes::from_static(b"{}"),
            sender_id: sender.into(),
            receiver_id: receiver.into(),
            ..Self::default()
        }
    }

    pub(crate) fn into_failure(self, code: i32, text: &'a str) -> Self {
        let error_msg = text[..text.floor_char_boundary(MAX_ERROR_TEXT)].into();
        Self { kind: DmqKind::Failure, error_code: code, error_msg, last_chunk: true, ..self }
    }

    pub(crate) fn into_owned(self) -> Envelope<'static> {
        let own = |text: Cow<'_, str>| Cow::Owned(text.into_owned());
        Envelope {
            kind: self.kind,
            message_id: own(self.message_id),
            body: self.body,
            error_code: self.error_code,
            error_msg: own(self.error_msg),
            reply_topic: own(self.reply_topic),
            request_id: own(self.request_id),
            sender_id: own(self.sender_id),
            receiver_id: own(self.receiver_id),
            enable_stream: self.enable_stream,
            expire_at: self.expire_at,
            seq: self.seq,
            last_chunk: self.last_chunk,
            extension: self.extension,
        }
    }

    pub(super) fn json(&self) -> &[u8] {
        if self.body.is_empty() { b"null" } else { &self.body }
    }

    pub(crate) fn via(&self) -> &[Hop] {
        self.extension.as_ref().map_or(&[], |extension| &extension.via)
    }
}
