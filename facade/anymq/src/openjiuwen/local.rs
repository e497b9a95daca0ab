//! The message types of openJiuwen's in-process queue, as thin wrappers over ordinary calls.

use std::{ops::Deref, time::Duration};

use anymq_core::{Error, ErrorKind, QueueMessage, Result, codes};
use bytes::Bytes;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use crate::{
    calls::{
        Chunks,
        client::{self, CallSpec},
        from_json,
    },
    mq::Mq,
    publish::new_id,
};

#[derive(Clone, Debug)]
struct Local {
    message: QueueMessage,
    timeout: Option<Duration>,
}

impl Local {
    /// Fills in the id, runs the call, and writes its outcome back.
    async fn send<T, F: Future<Output = Result<T>>>(
        &mut self,
        mq: &Mq,
        topic: &str,
        call: impl FnOnce(CallSpec) -> F,
    ) -> Result<T> {
        let mut message = std::mem::take(&mut self.message).with_error(0, "");
        if message.message_id().is_empty() {
            message = message.with_message_id(new_id());
        }
        self.message = message.clone();
        let body = match message.payload() {
            Some(payload) => message.decode_json::<IgnoredAny>().map(|_| payload.clone()),
            None => Ok(Bytes::new()),
        };
        let mut spec = mq.remote(topic).spec(body, message.clone());
        spec.timeout = self.timeout.unwrap_or(spec.timeout);
        call(spec).await.map_err(|error| {
            let is_handlers_own = error.kind() == ErrorKind::Remote && error.code() != codes::REMOTE_HANDLER;
            let error = if is_handlers_own { error } else { error.with_code(codes::HANDLER) };
            self.message = message.with_error(error.code(), error.message());
            error
        })
    }
}

macro_rules! local_message {
    ($(#[doc = $doc:literal])+ $name:ident) => {
        $(#[doc = $doc])+
        ///
        /// Sending fills in an empty id. A failure is returned, and is also written back as `error_msg` and
        /// `error_code`: 110212, or the handler's own code. The handler sees the id, properties and headers in
        /// [`Request::message`](crate::Request::message).
        #[derive(Clone, Debug)]
        pub struct $name(Local);

        impl $name {
            /// Wraps a message whose payload is JSON, or absent.
            pub fn new(message: QueueMessage) -> Self {
                Self(Local { message, timeout: None })
            }

            /// Sets the timeout, in place of `timeouts.call`.
            #[must_use]
            pub fn with_timeout(mut self, timeout: Duration) -> Self {
                self.0.timeout = Some(timeout);
                self
            }

            /// The message, with its id and outcome.
            pub fn into_message(self) -> QueueMessage {
                self.0.message
            }
        }

        impl Deref for $name {
            type Target = QueueMessage;

            fn deref(&self) -> &QueueMessage {
                &self.0.message
            }
        }
    };
}

local_message! {
    /// A message that is answered with one reply, as in openJiuwen.
    InvokeQueueMessage
}

local_message! {
    /// A message that is answered with a stream, as in openJiuwen.
    StreamQueueMessage
}

impl InvokeQueueMessage {
    /// Calls a server of `topic`. A reply of null, false, 0, `""`, `[]` or `{}` fails with "response is empty".
    pub async fn send<R: DeserializeOwned>(&mut self, mq: &Mq, topic: &str) -> Result<R> {
        self.0
            .send(mq, topic, async |spec| match client::invoke(spec, Ok).await? {
                reply if is_empty(&reply) => Err(Error::new(ErrorKind::Remote, "response is empty")),
                reply => from_json("reply", &reply),
            })
            .await
    }
}

impl StreamQueueMessage {
    /// Calls a server of `topic`, and waits until its stream has begun. A later failure goes to the reader only.
    pub async fn send<C: DeserializeOwned>(&mut self, mq: &Mq, topic: &str) -> Result<Chunks<C>> {
        self.0
            .send(mq, topic, async |spec| {
                let mut chunks = Chunks::open(spec).await?;
                chunks.begun().await.map(|()| chunks)
            })
            .await
    }
}

/// What Python takes for false.
fn is_empty(json: &[u8]) -> bool {
    if json.len() > 256 {
        return false;
    }
    match from_json("reply", json) {
        Ok(Value::Null | Value::Bool(false)) => true,
        Ok(Value::Number(number)) => number.as_f64() == Some(0.0),
        Ok(Value::String(text)) => text.is_empty(),
        Ok(Value::Array(items)) => items.is_empty(),
        Ok(Value::Object(fields)) => fields.is_empty(),
        Ok(Value::Bool(true)) | Err(_) => false,
    }
}
