//! A program's own steps, run on every message that it sends or handles.

use std::sync::Arc;

use anymq_core::{Error, ErrorKind, QueueMessage, Result};
use async_trait::async_trait;

use crate::handler::{HandlerResult, catch_panic};

/// Checks or changes every message that a program publishes or handles, and every request that it makes or serves.
///
/// Add one with [`MessageQueueFactory::middleware`](crate::MessageQueueFactory::middleware). For a request, the payload
/// is the call's own JSON, and must stay JSON. Replies, dead letters, redrives and migrations do not pass through it.
///
/// ```
/// use anymq::{HandlerError, HandlerResult, Middleware, QueueMessage, Route};
///
/// struct SchemaVersion(&'static str);
///
/// #[anymq::async_trait]
/// impl Middleware for SchemaVersion {
///     async fn outgoing(&self, _: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
///         Ok(message.with_header("schema", self.0))
///     }
///
///     async fn incoming(&self, _: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
///         match message.header("schema") {
///             Some(version) if version == self.0 => Ok(message),
///             other => Err(HandlerError::permanent(format!("unknown schema {other:?}"))),
///         }
///     }
/// }
///
/// let factory = anymq::MessageQueueFactory::new().middleware(SchemaVersion("2"));
/// ```
#[async_trait]
pub trait Middleware: Send + Sync + 'static {
    /// Runs before a message gets its id and timestamp, is checked against the limits, and is sent.
    ///
    /// After an error or a panic nothing is sent, and the publish or call fails as `Rejected`.
    async fn outgoing(&self, route: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
        _ = route;
        Ok(message)
    }

    /// Runs before each attempt, on the message as the broker gave it.
    ///
    /// After an error or a panic the handler is not run, and the failure counts as the handler's own.
    async fn incoming(&self, route: Route<'_>, message: QueueMessage) -> HandlerResult<QueueMessage> {
        _ = route;
        Ok(message)
    }
}

/// Where a message is going, or has arrived.
#[derive(Clone, Copy, Debug)]
pub struct Route<'a> {
    pub(crate) topic: &'a str,
    pub(crate) group: Option<&'a str>,
    pub(crate) is_call: bool,
}

impl<'a> Route<'a> {
    /// The topic, as the program names it.
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// The group of a subscription; none for anything else.
    pub fn group(&self) -> Option<&'a str> {
        self.group
    }

    /// Whether the message is the request of a call or a stream.
    pub fn is_call(&self) -> bool {
        self.is_call
    }
}

/// All of a program's middleware. The first is nearest to the program, and the last to the broker.
#[derive(Clone, Default)]
pub(crate) struct Stack(pub(crate) Vec<Arc<dyn Middleware>>);

impl Stack {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) async fn outgoing(&self, route: Route<'_>, mut message: QueueMessage) -> Result<QueueMessage> {
        for middleware in &self.0 {
            message = catch_panic(middleware.outgoing(route, message)).await.map_err(|error| {
                let text = format!("middleware refused a message for topic '{}': {error}", route.topic);
                let rejected = Error::new(ErrorKind::Rejected, text);
                match error.code() {
                    Some(code) => rejected.with_code(code),
                    None => rejected,
                }
            })?;
        }
        Ok(message)
    }

    pub(crate) async fn incoming(
        &self,
        route: Route<'_>,
        mut message: QueueMessage,
    ) -> HandlerResult<QueueMessage> {
        for middleware in self.0.iter().rev() {
            message = middleware.incoming(route, message).await?;
        }
        Ok(message)
    }
}
