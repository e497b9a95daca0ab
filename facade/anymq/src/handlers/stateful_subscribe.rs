//! The builders of subscriptions whose handlers take state.

use std::{fmt, time::Duration};

use futures::FutureExt;
use serde::de::DeserializeOwned;

use super::{
    options::subscription_options,
    typed::Typed,
    typed_subscribe::{Starting, TypedSubscribe},
};
use crate::{
    delivery::{Delivery, Subscribe},
    handler::HandlerResult,
};

impl Subscribe {
    /// Gives each attempt a clone of `state`, as the handler's first argument. Put what is costly to clone in an `Arc`.
    ///
    /// ```
    /// use std::sync::{Arc, atomic::{AtomicU64, Ordering}};
    /// use anymq::{Delivery, HandlerResult};
    ///
    /// async fn add(total: Arc<AtomicU64>, delivery: Delivery) -> HandlerResult {
    ///     total.fetch_add(delivery.message().decode_text()?.parse()?, Ordering::Relaxed);
    ///     Ok(())
    /// }
    ///
    /// # async fn example(mq: anymq::Mq, total: Arc<AtomicU64>) -> anymq::Result<()> {
    /// let _sums = mq.subscribe("payment", "sums").state(total).start(add).await?;
    /// # Ok(()) }
    /// ```
    pub fn state<S: Clone + Send + Sync + 'static>(self, state: S) -> StatefulSubscribe<S> {
        StatefulSubscribe { inner: self, state }
    }
}

/// The options of a subscription whose handler takes an `S`, from [`Subscribe::state`].
#[must_use = "nothing is received until the subscription is started"]
pub struct StatefulSubscribe<S> {
    inner: Subscribe,
    state: S,
}

impl<S: Clone + Send + Sync + 'static> StatefulSubscribe<S> {
    subscription_options!();

    /// Starts with an `async fn(S, Delivery) -> HandlerResult`, as [`Subscribe::start`] does.
    pub fn start<H, F>(self, handler: H) -> Starting
    where
        H: Fn(S, Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let Self { inner, state } = self;
        inner.start(move |delivery| handler(state.clone(), delivery)).boxed()
    }

    /// Starts with an `async fn(S, T, Delivery) -> HandlerResult`, as [`Subscribe::start_json`] does.
    pub fn start_json<T, H, F>(self, handler: H) -> Starting
    where
        T: DeserializeOwned + 'static,
        H: Fn(S, T, Delivery) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let Self { inner, state } = self;
        inner.start_json(move |value, delivery| handler(state.clone(), value, delivery)).boxed()
    }

    /// Starts with an `async fn(S, Vec<Delivery>) -> HandlerResult`, as [`Subscribe::start_batch`] does.
    pub fn start_batch<H, F>(self, size: usize, wait: Duration, handler: H) -> Starting
    where
        H: Fn(S, Vec<Delivery>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let Self { inner, state } = self;
        inner.start_batch(size, wait, move |batch| handler(state.clone(), batch)).boxed()
    }
}

impl<S> fmt::Debug for StatefulSubscribe<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StatefulSubscribe").field(&self.inner).finish_non_exhaustive()
    }
}

impl<T> TypedSubscribe<T> {
    /// Gives each attempt a clone of `state`, as [`Subscribe::state`] does.
    pub fn state<S: Clone + Send + Sync + 'static>(self, state: S) -> StatefulTypedSubscribe<S, T> {
        StatefulTypedSubscribe { inner: self, state }
    }
}

/// The options of a subscription whose handler takes an `S` and a [`Typed<T>`], from [`TypedSubscribe::state`].
#[must_use = "nothing is received until the subscription is started"]
pub struct StatefulTypedSubscribe<S, T> {
    inner: TypedSubscribe<T>,
    state: S,
}

impl<S: Clone + Send + Sync + 'static, T: 'static> StatefulTypedSubscribe<S, T> {
    subscription_options!();

    /// Starts with an `async fn(S, Typed<T>) -> HandlerResult`, as [`TypedSubscribe::start`] does.
    pub fn start<H, F>(self, handler: H) -> Starting
    where
        H: Fn(S, Typed<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let Self { inner, state } = self;
        inner.start(move |value| handler(state.clone(), value))
    }

    /// Starts with an `async fn(S, Vec<Typed<T>>) -> HandlerResult`, as [`TypedSubscribe::start_batch`] does.
    pub fn start_batch<H, F>(self, size: usize, wait: Duration, handler: H) -> Starting
    where
        H: Fn(S, Vec<Typed<T>>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let Self { inner, state } = self;
        inner.start_batch(size, wait, move |batch| handler(state.clone(), batch))
    }
}

impl<S, T> fmt::Debug for StatefulTypedSubscribe<S, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StatefulTypedSubscribe").field(&self.inner).finish_non_exhaustive()
    }
}
