//! The options of a server, and its handle.

use std::{fmt, sync::Arc, time::Duration};

use anymq_core::{Group, GroupSpec, Result, engine::to_json};
use futures::{FutureExt, Stream, StreamExt};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    receive::Receiver,
    request::Request,
    state::{Options, ServerState},
};
use crate::{
    calls::{client::Caller, dialect::Dialect},
    consumer::ReconnectingConsumer,
    error::{bad_option, during},
    handler::HandlerResult,
    loss::Losses,
    service::ServiceHandle,
};

/// The handlers and options of a server.
///
/// A handler's error or panic reaches the caller with its code (110213 if it has none) and text. Calls are not retried.
#[must_use = "nothing is served until the server is started"]
pub struct Serve {
    caller: Arc<Caller>,
    topic: String,
    options: Options,
}

impl Serve {
    pub(crate) fn new(caller: &Arc<Caller>, topic: &str, dialect: Arc<dyn Dialect>) -> Self {
        let options = Options {
            invoke: None,
            stream: None,
            dialect,
            concurrency: 256,
            idempotent: false,
            inboxes_only: false,
            drain_timeout: None,
        };
        Self { caller: caller.clone(), topic: topic.into(), options }
    }

    /// The handler for calls that want one reply.
    pub fn on_invoke<T, R, H, F>(mut self, handler: H) -> Self
    where
        T: DeserializeOwned,
        R: Serialize,
        H: Fn(Request<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult<R>> + Send + 'static,
    {
        self.options.invoke = Some(Box::new(move |request| {
            let handling = request.typed().map(&handler);
            async { Ok(to_json("reply", &handling?.await?)?) }.boxed()
        }));
        self
    }

    /// The handler for calls that want a stream. The stream is polled only as fast as the caller reads.
    pub fn on_stream<T, C, S, H, F>(mut self, handler: H) -> Self
    where
        T: DeserializeOwned,
        C: Serialize,
        S: Stream<Item = HandlerResult<C>> + Send + 'static,
        H: Fn(Request<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult<S>> + Send + 'static,
    {
        self.options.stream = Some(Box::new(move |request| {
            let handling = request.typed().map(&handler);
            async { Ok(handling?.await?.map(|chunk| Ok(to_json("chunk", &chunk?)?)).boxed()) }.boxed()
        }));
        self
    }

    /// How many calls run at once; the default is 256. Streams are counted apart from calls that want one reply, so that slow
    /// streams keep none of those out. Calls that come back to this topic from its own handlers are counted apart at each depth,
    /// so that they do not wait for their callers.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.options.concurrency = concurrency;
        self
    }

    /// Acks a request only after its reply, so that it runs again if this server dies or an outage keeps the reply from
    /// being sent. Without this, a request is acked as it starts and runs at most once.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.options.idempotent = idempotent;
        self
    }

    /// Drops requests whose reply address is not named like an inbox of anymq or openJiuwen, so that no caller can
    /// make this server write to an ordinary topic.
    pub fn reply_to_inboxes_only(mut self, only: bool) -> Self {
        self.options.inboxes_only = only;
        self
    }

    /// How long running calls get to finish when the server closes, in place of `timeouts.shutdown`. Those that need
    /// longer fail at their callers with code 110002, or, if idempotent, pass to another server.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.options.drain_timeout = Some(timeout);
        self
    }

    /// Starts to serve. Once this returns, no request to the topic is missed, even while no server runs.
    pub async fn start(self) -> Result<Server> {
        let topic = self.topic.clone();
        during("serve", Some(&topic), self.open()).await
    }

    async fn open(self) -> Result<Server> {
        let Self { caller, topic: name, options } = self;
        let cx = caller.cx.clone();
        if options.invoke.is_none() && options.stream.is_none() {
            return Err(bad_option("a server needs a handler; give it `on_invoke`, `on_stream` or both"));
        }
        if !(1..=u16::MAX.into()).contains(&options.concurrency) {
            return Err(bad_option("a server's concurrency must be from 1 to 65535"));
        }
        cx.connection.require_for_calls(options.stream.is_some())?;
        let topic = cx.config().topic(&name)?;
        let spec = GroupSpec::durable(topic.clone(), Group::servers())
            .with_prefetch(options.prefetch(&cx))
            .with_buffer_bytes(cx.config().limits().half_of_prefetch_bytes());
        let registration = cx.services.register("serve", &name, &spec).await?;
        // The control topic comes first, so that no cancellation of an admitted call is missed.
        let control = ReconnectingConsumer::open(&cx, GroupSpec::broadcast(topic.control())).await?;
        let receiver = Receiver {
            server: Arc::new(ServerState::new(cx.clone(), topic, options, &registration)),
            caller,
        };
        let spec = Arc::<Losses>::default().listen(&cx.telemetry, spec);
        let requests = ReconnectingConsumer::open(&cx, spec).await?;
        Ok(Server(registration.spawn(|registration| receiver.run(registration, requests, control))))
    }
}

impl fmt::Debug for Serve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("topic", &self.topic).finish_non_exhaustive()
    }
}

/// A running server. Dropping it starts a drain: running calls finish, and waiting requests go to other servers.
#[must_use = "dropping a server stops it"]
pub struct Server(ServiceHandle);

impl Server {
    /// Drains, and waits for that. Calls that outlast the [drain timeout](Serve::drain_timeout) make it a `Timeout`.
    ///
    /// In one of its own handlers, it starts the drain and returns at once.
    pub async fn close(self) -> Result<()> {
        self.0.close().await
    }

    /// Does what [`close`](Self::close) does, for a handle that is shared.
    pub async fn drain(&self) -> Result<()> {
        self.0.close().await
    }

    /// Waits until the server has ended: by a shutdown, or an error that reconnecting cannot overcome.
    pub async fn closed(&self) -> Result<()> {
        self.0.ended().await
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
