//! What a server's handler is given.

use std::time::Duration;

use anymq_core::{QueueMessage, Result};
use compact_str::CompactString;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::calls::envelope::from_json;

/// One call, with its payload as a `T`.
///
/// The handler's future is dropped when the caller goes away or the deadline passes.
#[derive(Clone, Debug)]
pub struct Request<T> {
    pub(super) payload: T,
    pub(super) id: CompactString,
    pub(super) deadline: Option<Instant>,
    pub(super) message: QueueMessage,
}

impl<T> Request<T> {
    /// The payload.
    pub fn payload(&self) -> &T {
        &self.payload
    }

    /// Takes the payload.
    pub fn into_payload(self) -> T {
        self.payload
    }

    /// The id of the call. It stays the same when an idempotent call runs again.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// When the caller stops waiting, if ever.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// The time left until the [`deadline`](Self::deadline). It is never zero, which as a call's timeout would mean no
    /// limit.
    pub fn remaining(&self) -> Option<Duration> {
        self.deadline.map(|deadline| deadline.duration_since(Instant::now()).max(Duration::from_millis(1)))
    }

    /// The message that carried the request, for its headers and properties. Its payload is the whole envelope.
    pub fn message(&self) -> &QueueMessage {
        &self.message
    }
}

impl Request<bytes::Bytes> {
    pub(super) fn typed<T: DeserializeOwned>(self) -> Result<Request<T>> {
        let Self { payload, id, deadline, message } = self;
        Ok(Request { payload: from_json("request", &payload)?, id, deadline, message })
    }
}
