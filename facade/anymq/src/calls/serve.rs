//! The options of a server, and its handle.

use std::{fmt, time::Duration};

use anymq_core::{Group, GroupSpec, Result, engine::to_json};
use bytes::Bytes;
use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use serde::{Serialize, de::DeserializeOwned};

use super::{Agent, Request, server::ServerState};
use crate::{
    HandlerResult, Mq,
    context::bad_option,
    feed::Feed,
    service::{Service, Slot},
};

type Handler<T> = Box<dyn Fn(Request<Bytes>) -> BoxFuture<'static, HandlerResult<T>> + Send + Sync>;

/// What a server does, apart from its topic.
pub(super) struct Behaviour {
    pub(super) invoke: Option<Handler<Bytes>>,
    pub(super) stream: Option<Handler<BoxStream<'static, HandlerResult<Bytes>>>>,
    pub(super) agent: Option<Agent>,
    pub(super) concurrency: usize,
    pub(super) idempotent: bool,
    pub(super) inboxes_only: bool,
    pub(super) drain_timeout: Option<Duration>,
}

impl Mq {
    /// Answers the calls on a topic. All servers of a topic share them, as the group `default`.
    pub fn serve(&self, topic: &str) -> Serve {
        let behaviour = Behaviour {
            invoke: None,
            stream: None,
            agent: None,
            concurrency: 256,
            idempotent: false,
            inboxes_only: false,
            drain_timeout: None,
        };
        Serve { mq: self.clone(), topic: topic.into(), behaviour }
    }

    /// Answers calls as an openJiuwen agent, with its topic name, id and nesting limit.
    pub fn serve_agent(&self, agent: &Agent) -> Serve {
        let mut serve = self.serve(&agent.topic());
        serve.behaviour.agent = Some(agent.clone());
        serve
    }
}

/// The handlers and options of a server.
///
/// A handler's error or panic reaches the caller with its code (110213 if it has none) and text. Calls are not retried.
#[must_use = "nothing is served until the server is started"]
pub struct Serve {
    mq: Mq,
    topic: String,
    behaviour: Behaviour,
}

impl Serve {
    /// The handler for calls that want one reply.
    pub fn on_invoke<T, R, H, F>(mut self, handler: H) -> Self
    where
        T: DeserializeOwned,
        R: Serialize,
        H: Fn(Request<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult<R>> + Send + 'static,
    {
        self.behaviour.invoke = Some(Box::new(move |request| {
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
        self.behaviour.stream = Some(Box::new(move |request| {
            let handling = request.typed().map(&handler);
            async { Ok(handling?.await?.map(|chunk| Ok(to_json("chunk", &chunk?)?)).boxed()) }.boxed()
        }));
        self
    }

    /// How many calls run at once; the default is 256. Calls that come back to this topic from its own handlers are
    /// counted apart at each depth, so that they do not wait for their callers.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.behaviour.concurrency = concurrency;
        self
    }

    /// Acks a request only after its reply, so that another server runs it again if this one dies. Without this, a
    /// request is acked as it starts and runs at most once.
    pub fn idempotent(mut self, idempotent: bool) -> Self {
        self.behaviour.idempotent = idempotent;
        self
    }

    /// Drops requests whose reply address is not named like an inbox of anymq or openJiuwen, so that no caller can
    /// make this server write to an ordinary topic.
    pub fn reply_to_inboxes_only(mut self, only: bool) -> Self {
        self.behaviour.inboxes_only = only;
        self
    }

    /// How long running calls get to finish when the server closes, in place of `timeouts.shutdown`. Those that need
    /// longer fail at their callers with code 110002, or, if idempotent, pass to another server.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.behaviour.drain_timeout = Some(timeout);
        self
    }

    /// Starts to serve. Once this returns, no request to the topic is missed, even while no server runs.
    pub async fn start(self) -> Result<Server> {
        let (cx, behaviour) = (self.mq.context(), self.behaviour);
        if behaviour.invoke.is_none() && behaviour.stream.is_none() {
            return Err(bad_option("a server needs a handler; give it `on_invoke`, `on_stream` or both"));
        }
        if !(1..=u16::MAX.into()).contains(&behaviour.concurrency) {
            return Err(bad_option("a server's concurrency must be from 1 to 65535"));
        }
        let topic = cx.config.topic(&self.topic)?;
        let prefetch = cx.config.limits().prefetch() + behaviour.concurrency;
        let spec = GroupSpec::durable(topic.clone(), Group::servers()).with_prefetch(prefetch);
        let slot = Slot::claim(cx, &self.topic, &spec).await?;
        // The control topic comes first, so that no cancellation of an admitted call is missed.
        let control = Feed::open(cx, GroupSpec::broadcast(topic.control())).await?;
        let state = ServerState::new(cx.clone(), &spec, behaviour, slot.stop.clone());
        let requests = Feed::open(cx, spec).await?;
        Ok(Server(slot.run(|slot| state.run(slot, requests, control))))
    }
}

impl fmt::Debug for Serve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve").field("topic", &self.topic).finish_non_exhaustive()
    }
}

/// A running server. Dropping it starts a drain: running calls finish, and waiting requests go to other servers.
#[must_use = "dropping a server stops it"]
pub struct Server(Service);

impl Server {
    /// Drains, and waits for that. Calls that outlast the [drain timeout](Serve::drain_timeout) make it a `Timeout`.
    pub async fn close(self) -> Result<()> {
        self.0.close().await
    }

    /// Waits until the server has ended: by a shutdown, or an error that reconnecting cannot mend.
    pub async fn closed(&self) -> Result<()> {
        self.0.ended.clone().await
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}
