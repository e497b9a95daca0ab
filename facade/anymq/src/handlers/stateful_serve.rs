//! The builder of a server whose handlers take state.

use std::{fmt, time::Duration};

use anymq_core::Result;
use futures::Stream;
use serde::{Serialize, de::DeserializeOwned};

use super::options::forward;
use crate::{
    calls::{Request, Serve, Server},
    handler::HandlerResult,
};

impl Serve {
    /// Gives each call a clone of `state`, as the first argument of the handlers that are added from here on.
    ///
    /// ```
    /// use std::{collections::HashMap, sync::Arc};
    /// use anymq::{HandlerResult, Request};
    ///
    /// type Prices = Arc<HashMap<String, u64>>;
    ///
    /// async fn quote(prices: Prices, request: Request<String>) -> HandlerResult<u64> {
    ///     Ok(*prices.get(request.payload()).ok_or("no such item")?)
    /// }
    ///
    /// # async fn example(mq: anymq::Mq, prices: Prices) -> anymq::Result<()> {
    /// let _pricing = mq.serve("price.quote").state(prices).on_invoke(quote).start().await?;
    /// # Ok(()) }
    /// ```
    pub fn state<S: Clone + Send + Sync + 'static>(self, state: S) -> StatefulServe<S> {
        StatefulServe { inner: self, state }
    }
}

/// The handlers and options of a server whose handlers take an `S`, from [`Serve::state`].
#[must_use = "nothing is served until the server is started"]
pub struct StatefulServe<S> {
    inner: Serve,
    state: S,
}

impl<S: Clone + Send + Sync + 'static> StatefulServe<S> {
    /// An `async fn(S, Request<T>) -> HandlerResult<R>`, as for [`Serve::on_invoke`].
    pub fn on_invoke<T, R, H, F>(self, handler: H) -> Self
    where
        T: DeserializeOwned,
        R: Serialize,
        H: Fn(S, Request<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult<R>> + Send + 'static,
    {
        let state = self.state.clone();
        Self { inner: self.inner.on_invoke(move |request| handler(state.clone(), request)), ..self }
    }

    /// An `async fn(S, Request<T>) -> HandlerResult<impl Stream<Item = HandlerResult<C>>>`, as for [`Serve::on_stream`].
    pub fn on_stream<T, C, Chunks, H, F>(self, handler: H) -> Self
    where
        T: DeserializeOwned,
        C: Serialize,
        Chunks: Stream<Item = HandlerResult<C>> + Send + 'static,
        H: Fn(S, Request<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult<Chunks>> + Send + 'static,
    {
        let state = self.state.clone();
        Self { inner: self.inner.on_stream(move |request| handler(state.clone(), request)), ..self }
    }

    forward! {
        Serve:
        concurrency(concurrency: usize);
        idempotent(idempotent: bool);
        reply_to_inboxes_only(only: bool);
        drain_timeout(timeout: Duration);
    }

    /// As [`Serve::start`].
    pub async fn start(self) -> Result<Server> {
        self.inner.start().await
    }
}

impl<S> fmt::Debug for StatefulServe<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StatefulServe").field(&self.inner).finish_non_exhaustive()
    }
}
