//! A request that can be answered.

use std::sync::Arc;

use anymq_core::{QueueMessage, Topic};
use bytes::Bytes;
use compact_str::CompactString;

use crate::calls::envelope::{Envelope, Extension};

#[derive(Clone)]
pub(super) struct Incoming {
    pub(super) address: Address,
    /// Valid JSON, or nothing for null.
    pub(super) payload: Bytes,
    pub(super) is_stream: bool,
    /// When the caller stops waiting for the whole call, if ever.
    pub(super) end_by_ms: Option<u64>,
    /// Only anymq's callers send one.
    pub(super) extension: Option<Extension>,
    /// The message that carried the request.
    pub(super) message: QueueMessage,
}

impl Incoming {
    pub(super) fn new(request: Envelope<'_>, message: &QueueMessage, inbox: Topic) -> Self {
        let end_by_s = request.expire_at.filter(|&seconds| seconds > 0.0);
        Self {
            address: Address::new(&request, inbox),
            payload: request.body,
            is_stream: request.enable_stream,
            end_by_ms: end_by_s.map(|seconds| (seconds * 1000.0).round() as u64),
            extension: request.extension,
            message: message.clone(),
        }
    }

    pub(super) fn id(&self) -> &str {
        &self.address.id
    }
}

/// Where a call's replies go, and what they repeat of its request.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) inbox: Topic,
    pub(super) id: Arc<str>,
    /// The name by which the caller has asked for the server. It may be empty.
    pub(super) server: CompactString,
    /// The caller's own name, unless that is its inbox.
    caller: Option<Box<str>>,
}

impl Address {
    pub(super) fn new(request: &Envelope<'_>, inbox: Topic) -> Self {
        Self {
            id: request.message_id.as_ref().into(),
            server: request.receiver_id.as_ref().into(),
            caller: (request.sender_id != inbox.as_str()).then(|| request.sender_id.as_ref().into()),
            inbox,
        }
    }

    pub(super) fn caller(&self) -> &str {
        self.caller.as_deref().unwrap_or(self.inbox.as_str())
    }
}
