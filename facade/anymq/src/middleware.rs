//! A program's own steps, run on every message that it sends or handles.

use std::{fmt, sync::Arc};

use anymq_core::{Error, ErrorKind, QueueMessage, Result};
use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::handler::{HandlerResult, catch_panic};

/// Checks or changes every message that a program publishes or handles, and every request that it makes or serves. It can also
/// run [around](Self::around) every handler.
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

    /// Runs around each attempt of a handler, after every `incoming`. What it returns is the attempt's outcome.
    ///
    /// That covers a whole batch, and a streamed reply until its last chunk. A handler's panic arrives as an error, and a
    /// timeout or a cancellation drops this future with the handler's. It does not run for
    /// [`start_stream`](crate::Subscribe::start_stream), which has no handler.
    ///
    /// `Ok` acks a message even if the handler has failed or was not run. A call then has no reply, and fails.
    ///
    /// ```
    /// use anymq::{HandlerResult, Middleware, Next, Route};
    ///
    /// struct Timing;
    ///
    /// #[anymq::async_trait]
    /// impl Middleware for Timing {
    ///     async fn around(&self, route: Route<'_>, next: Next<'_>) -> HandlerResult {
    ///         let began = std::time::Instant::now();
    ///         let outcome = next.run().await;
    ///         println!("{} took {:?}: {outcome:?}", route.topic(), began.elapsed());
    ///         outcome
    ///     }
    /// }
    /// ```
    async fn around(&self, route: Route<'_>, next: Next<'_>) -> HandlerResult {
        _ = route;
        next.run().await
    }
}

/// The rest of an attempt: the middleware that is nearer to the program, and the handler.
#[must_use = "the handler does not run until `run` is awaited"]
pub struct Next<'a> {
    middleware: &'a [Arc<dyn Middleware>],
    route: Route<'a>,
    messages: &'a [QueueMessage],
    handling: BoxFuture<'a, HandlerResult>,
}

impl<'a> Next<'a> {
    /// The message, or the first of a batch. For a request, its payload is the whole envelope.
    pub fn message(&self) -> &'a QueueMessage {
        &self.messages[0]
    }

    /// All messages of a batch, or else the one.
    pub fn messages(&self) -> &'a [QueueMessage] {
        self.messages
    }

    /// Runs it, and gives its outcome.
    pub async fn run(self) -> HandlerResult {
        match self.middleware.split_last() {
            Some((outermost, middleware)) => outermost.around(self.route, Self { middleware, ..self }).await,
            None => self.handling.await,
        }
    }
}

impl fmt::Debug for Next<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Next").field("route", &self.route).finish_non_exhaustive()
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

    /// Gives nothing if middleware has succeeded in place of the handler. `messages` must not be empty.
    pub(crate) async fn around<T: Send>(
        &self,
        route: Route<'_>,
        messages: &[QueueMessage],
        handling: impl Future<Output = HandlerResult<T>> + Send,
    ) -> HandlerResult<Option<T>> {
        let mut output = None;
        let handling = Box::pin(async {
            output = Some(catch_panic(handling).await?);
            Ok(())
        });
        Next { middleware: &self.0, route, messages, handling }.run().await?;
        Ok(output)
    }
}
