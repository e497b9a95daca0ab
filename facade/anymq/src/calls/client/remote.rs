//! Calling a server.

use std::{marker::PhantomData, sync::Arc, time::Duration};

use anymq_core::{HeaderValue, QueueMessage, Result, Topic, engine::to_json};
use bytes::Bytes;
use futures::future::BoxFuture;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    call::{CallSpec, invoke},
    caller::Caller,
    chunks::Chunks,
};
use crate::calls::{dialect::Dialect, envelope::from_json};

/// Calls the servers of one topic. Payloads and replies are JSON. Clones are cheap.
///
/// A handler's failure is an error of kind `Remote`, with the handler's code and text. Dropping a call or a stream
/// cancels its handler.
#[derive(Clone, Debug)]
pub struct MqRemoteClient {
    caller: Arc<Caller>,
    topic: Result<Topic>,
    dialect: Arc<dyn Dialect>,
}

impl MqRemoteClient {
    pub(crate) fn new(caller: &Arc<Caller>, topic: &str, dialect: Arc<dyn Dialect>) -> Self {
        Self { caller: caller.clone(), topic: caller.cx.config().topic(topic), dialect }
    }

    /// Asks for one reply. Any JSON will do as a reply: `0`, `""` and `{}` too.
    pub fn invoke<R: DeserializeOwned>(&self, payload: impl Serialize) -> Invoke<R> {
        Invoke(self.spec(to_json("request", &payload), QueueMessage::default()), PhantomData)
    }

    /// Asks for a stream of chunks.
    pub fn stream<C: DeserializeOwned>(&self, payload: impl Serialize) -> OpenStream<C> {
        OpenStream(self.spec(to_json("request", &payload), QueueMessage::default()), PhantomData)
    }

    pub(crate) fn spec(&self, body: Result<Bytes>, carrier: QueueMessage) -> CallSpec {
        CallSpec {
            caller: self.caller.clone(),
            topic: self.topic.clone(),
            dialect: self.dialect.clone(),
            body,
            carrier,
            timeout: self.caller.cx.config().timeouts().call.get(),
            total_timeout: None,
        }
    }
}

/// A call that is made when it is awaited. To spawn it or to join it with others, take its
/// [`into_future`](IntoFuture::into_future).
#[derive(Debug)]
#[must_use = "nothing is called until this is awaited"]
pub struct Invoke<R>(CallSpec, PhantomData<fn() -> R>);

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

impl<R: DeserializeOwned> IntoFuture for Invoke<R> {
    type Output = Result<R>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let spec = self.0;
        Box::pin(async { invoke(spec, |json| from_json("reply", &json)).await })
    }
}

/// A stream that is asked for when this is awaited.
///
/// That waits for no server: a failure of the handler, or a timeout, comes when the [`Chunks`] are read.
#[derive(Debug)]
#[must_use = "nothing is called until this is awaited"]
pub struct OpenStream<C>(CallSpec, PhantomData<fn() -> C>);

impl<C> OpenStream<C> {
    /// How long to wait for each chunk, in place of `timeouts.call`. A stream that keeps going is never cut off by it.
    /// Zero is no limit.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.0.timeout = timeout;
        self
    }

    /// How long the whole stream may take. The handler sees it as its deadline. The default is no limit.
    pub fn total_timeout(mut self, total: Duration) -> Self {
        self.0.total_timeout = Some(total).filter(|total| !total.is_zero());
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
