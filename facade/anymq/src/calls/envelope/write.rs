//! Writing an envelope's JSON.

use anymq_core::QueueMessage;
use serde::Serialize;

use super::fields::{DmqKind, Envelope};

pub(super) const REQUEST_CLASS: &str = "DmqRequestMessage";
pub(super) const RESPONSE_CLASS: &str = "DmqResponseMessage";

/// More than the names, numbers and punctuation can take, which `most_bytes` relies on. The usual texts fit into the rest.
const USUAL_OVERHEAD: usize = 400;

/// As in `\u0000`.
const LONGEST_ESCAPE: usize = 6;

impl Envelope<'_> {
    /// Writes every field that openJiuwen writes, and in its order. `RawEnvelope::in_own_layout` follows the same order.
    pub(super) fn write(&self) -> Vec<u8> {
        let (class, kind) = match self.kind {
            DmqKind::Request => (REQUEST_CLASS, "INPUT"),
            DmqKind::Stop => (REQUEST_CLASS, "STOP"),
            DmqKind::Credit => (REQUEST_CLASS, "CREDIT"),
            DmqKind::Reply | DmqKind::Failure => (RESPONSE_CLASS, "OUTPUT"),
            DmqKind::Accepted => (RESPONSE_CLASS, "ACCEPTED"),
            DmqKind::Unknown => return self.body.to_vec(),
        };
        let is_request = class == REQUEST_CLASS;
        let mut out = ObjectWriter(Vec::with_capacity(self.body.len() + USUAL_OVERHEAD));
        out.text("__class__", class).text("message_id", &self.message_id).raw("payload", self.json());
        out.value("error_code", &self.error_code).text("error_msg", &self.error_msg).text("type", kind);
        match self.kind {
            _ if is_request => out.text("reply_topic", &self.reply_topic),
            DmqKind::Failure => out.text("result_type", "ERROR"),
            _ => out.text("result_type", "MESSAGE"),
        };
        out.text("request_id", &self.request_id)
            .text("sender_id", &self.sender_id)
            .text("receiver_id", &self.receiver_id);
        if is_request {
            out.value("enable_stream", &self.enable_stream);
        } else {
            out.value("seq", &self.seq).value("last_chunk", &self.last_chunk);
        }
        out.value("expire_at", &self.expire_at);
        if let Some(extension) = &self.extension {
            out.value("anymq", extension);
        }
        out.0.push(b'}');
        out.0
    }

    /// More than [`write`](Self::write) gives for an envelope without an extension.
    pub(crate) fn most_bytes(&self) -> usize {
        let texts = [
            &self.message_id,
            &self.error_msg,
            &self.reply_topic,
            &self.request_id,
            &self.sender_id,
            &self.receiver_id,
        ];
        let escaped: usize = texts.iter().map(|text| LONGEST_ESCAPE * text.len()).sum();
        self.body.len() + escaped + USUAL_OVERHEAD
    }

    /// Puts the envelope into `carrier`. The key keeps one call's messages together and in order.
    pub(crate) fn wrap(&self, carrier: QueueMessage) -> QueueMessage {
        carrier.with_payload(self.write()).with_content_type("application/json").with_key(&self.message_id)
    }
}

/// Ids and names rarely need an escape, and testing all their bytes at once is quicker than serde's loop over them.
#[inline]
pub(super) fn needs_escapes(text: &str) -> bool {
    text.bytes().fold(false, |found, byte| found | (byte < b' ' || byte == b'"' || byte == b'\\'))
}

/// Writes an object by hand, so that the body is copied in without being parsed again.
///
/// Its methods are inlined, so that each name is copied as a constant.
struct ObjectWriter(Vec<u8>);

impl ObjectWriter {
    #[inline(always)]
    fn name(&mut self, name: &str) -> &mut Vec<u8> {
        self.0.extend_from_slice(if self.0.is_empty() { b"{\"" } else { b",\"" });
        self.0.extend_from_slice(name.as_bytes());
        self.0.extend_from_slice(b"\":");
        &mut self.0
    }

    #[inline(always)]
    fn raw(&mut self, name: &str, json: &[u8]) -> &mut Self {
        self.name(name).extend_from_slice(json);
        self
    }

    #[inline(always)]
    fn text(&mut self, name: &str, text: &str) -> &mut Self {
        if needs_escapes(text) {
            return self.value(name, text);
        }
        let out = self.name(name);
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
        self
    }

    #[inline(always)]
    fn value(&mut self, name: &str, value: &(impl Serialize + ?Sized)) -> &mut Self {
        // Text and numbers always serialize, and a `Vec` takes any write.
        _ = serde_json::to_writer(self.name(name), value);
        self
    }
}
