//! What a server's handler is given.

use std::{sync::Arc, time::Duration};

use anymq_core::{HeaderValue, QueueMessage, Result};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{calls::envelope::from_json, publish::new_id, time::after};

/// One call, with its payload as a `T`.
///
/// The handler's future is dropped when the caller goes away or the deadline passes.
#[derive(Clone, Debug)]
pub struct Request<T> {
    pub(super) payload: T,
    pub(super) id: Arc<str>,
    pub(super) deadline: Option<Instant>,
    pub(super) message: QueueMessage,
}

/// For the unit tests of a handler.
impl<T> Request<T> {
    /// A request with this payload, a new id and no deadline. It belongs to no caller.
    pub fn new(payload: T) -> Self {
        Self { payload, id: new_id().into(), deadline: None, message: QueueMessage::default() }
    }

    /// Sets [`id`](Self::id).
    #[must_use]
    pub fn with_id(self, id: &str) -> Self {
        Self { id: id.into(), ..self }
    }

    /// Sets the [`deadline`](Self::deadline) that far ahead.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { deadline: Some(after(timeout)), ..self }
    }

    /// Sets a header of the [`message`](Self::message).
    #[must_use]
    pub fn with_header(self, name: &str, value: impl Into<HeaderValue>) -> Self {
        Self { message: self.message.with_header(name, value), ..self }
    }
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
