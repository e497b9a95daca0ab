//! Calling a server.

use std::{future::poll_fn, marker::PhantomData, sync::Arc, time::Duration};

use anymq_core::{HeaderValue, QueueMessage, Result, Topic, engine::to_json};
use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};
use tokio::time::timeout_at;

use super::{
    Agent, Chunks,
    call::{Call, Order},
    envelope::from_json,
};
use crate::{Mq, time::after};

impl Mq {
    /// A client for the servers of a topic.
    pub fn remote(&self, topic: &str) -> MqRemoteClient {
        MqRemoteClient {
            mq: self.clone(),
            topic: self.config().topic(topic),
            receiver: topic.into(),
            is_agent: false,
        }
    }

    /// A client for an openJiuwen agent, with its topic names, call ids and nesting limit.
    pub fn remote_agent(&self, agent: &Agent) -> MqRemoteClient {
        MqRemoteClient { receiver: agent.id().into(), is_agent: true, ..self.remote(&agent.topic()) }
    }

    /// How many of this `Mq`'s calls and streams wait for replies. At `limits.calls`, a new one waits for its turn.
    pub fn calls_in_flight(&self) -> usize {
        self.caller().in_flight()
    }
}

/// Calls the servers of one topic. Payloads and replies are JSON. Clones are cheap.
///
/// A handler's failure is an error of kind `Remote`, with the handler's code and text. Dropping a call or a stream
/// cancels its handler.
#[derive(Clone, Debug)]
pub struct MqRemoteClient {
    pub(super) mq: Mq,
    pub(super) topic: Result<Topic>,
    pub(super) receiver: Arc<str>,
    pub(super) is_agent: bool,
}

impl MqRemoteClient {
    /// Asks for one reply. Any JSON will do as a reply: `0`, `""` and `{}` too.
    pub fn invoke<R: DeserializeOwned>(&self, payload: impl Serialize) -> Invoke<R> {
        Invoke(self.order(to_json("request", &payload), QueueMessage::default()), PhantomData)
    }

    /// Asks for a stream of chunks.
    pub fn stream<C: DeserializeOwned>(&self, payload: impl Serialize) -> OpenStream<C> {
        OpenStream(self.order(to_json("request", &payload), QueueMessage::default()), PhantomData)
    }

    pub(super) fn order(&self, body: Result<Bytes>, carrier: QueueMessage) -> Order {
        Order {
            client: self.clone(),
            body,
            carrier,
            timeout: self.mq.config().timeouts().call.get(),
            total: None,
        }
    }
}

/// A call that is made when it is awaited. To spawn it or to join it with others, take its
/// [`into_future`](IntoFuture::into_future).
#[derive(Debug)]
#[must_use = "nothing is called until this is awaited"]
pub struct Invoke<R>(Order, PhantomData<fn() -> R>);

impl<R> Invoke<R> {
    /// How long to wait for the reply, in place of `timeouts.call`. The handler is cancelled then. Zero is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// Adds a header, which the handler finds in [`Request::message`](crate::Request::message).
    pub fn header(mut self, name: &str, value: impl Into<HeaderValue>) -> Self {
        self.0.carrier = self.0.carrier.with_header(name, value);
        self
    }
}

/// The reply as JSON text.
pub(super) async fn invoke(order: Order) -> Result<Bytes> {
    let limit = order.limit();
    let deadline = after(limit);
    let mut call = Call::start(order, false, deadline).await?;
    match timeout_at(deadline, poll_fn(|task| call.poll_reply(task))).await {
        Ok(reply) => Ok(reply?.unwrap_or_default()),
        Err(_) => Err(call.timed_out(limit)),
    }
}

impl<R: DeserializeOwned> IntoFuture for Invoke<R> {
    type Output = Result<R>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let order = self.0;
        Box::pin(async { from_json("reply", &invoke(order).await?) })
    }
}

/// A stream that is asked for when this is awaited.
///
/// That waits for no server: a failure of the handler, or a timeout, comes when the [`Chunks`] are read.
#[derive(Debug)]
#[must_use = "nothing is called until this is awaited"]
pub struct OpenStream<C>(Order, PhantomData<fn() -> C>);

impl<C> OpenStream<C> {
    /// How long to wait for each chunk, in place of `timeouts.call`. A stream that keeps going is never cut off by it.
    /// Zero is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// How long the whole stream may take. The handler sees it as its deadline. The default is no limit.
    pub fn total_timeout(mut self, total: Duration) -> Self {
        self.0.total = Some(total).filter(|total| !total.is_zero());
        self
    }

    /// Adds a header, which the handler finds in [`Request::message`](crate::Request::message).
    pub fn header(mut self, name: &str, value: impl Into<HeaderValue>) -> Self {
        self.0.carrier = self.0.carrier.with_header(name, value);
        self
    }
}

impl<C: DeserializeOwned + 'static> IntoFuture for OpenStream<C> {
    type Output = Result<Chunks<C>>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(Chunks::open(self.0))
    }
}
