//! The builder of a subscription to a typed topic.

use std::{fmt, sync::Arc, time::Duration};

use anymq_core::Result;
use futures::{FutureExt, future::BoxFuture};

use super::{
    codec::{self, Codec},
    options::subscription_options,
    typed::Typed,
};
use crate::{
    delivery::{Delivery, Subscribe, Subscription},
    handler::{HandlerError, HandlerResult},
};

/// With an `async fn` in its place, the compiler would report a handler's wrong signature three times.
pub(super) type Starting = BoxFuture<'static, Result<Subscription>>;

/// The options of a subscription to a [`TypedTopic`](crate::TypedTopic).
///
/// A message that cannot be decoded becomes a dead letter at once, with the reason. All that the handler itself passes on with `?`
/// is retried, a failure to parse other JSON included.
#[must_use = "nothing is received until the subscription is started"]
pub struct TypedSubscribe<T> {
    inner: Subscribe,
    codec: Arc<dyn Codec<T>>,
}

impl<T> TypedSubscribe<T> {
    pub(super) fn new(inner: Subscribe, codec: Arc<dyn Codec<T>>) -> Self {
        Self { inner, codec }
    }

    subscription_options!();
}

impl<T: 'static> TypedSubscribe<T> {
    /// Starts with an `async fn(Typed<T>) -> HandlerResult`, as [`Subscribe::start`] does.
    pub fn start<H, F>(self, handler: H) -> Starting
    where
        H: Fn(Typed<T>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let Self { inner, codec } = self;
        inner.start(move |delivery| finish(decode(&*codec, delivery).map(&handler))).boxed()
    }

    /// Starts with an `async fn(Vec<Typed<T>>) -> HandlerResult`, as [`Subscribe::start_batch`] does. A message that cannot be
    /// decoded fails its batch before the handler runs, so the others then come one at a time.
    pub fn start_batch<H, F>(self, size: usize, wait: Duration, handler: H) -> Starting
    where
        H: Fn(Vec<Typed<T>>) -> F + Send + Sync + 'static,
        F: Future<Output = HandlerResult> + Send + 'static,
    {
        let Self { inner, codec } = self;
        let handle = move |batch: Vec<Delivery>| {
            let decoded: Result<_> = batch.into_iter().map(|delivery| decode(&*codec, delivery)).collect();
            finish(decoded.map(&handler))
        };
        inner.start_batch(size, wait, handle).boxed()
    }
}

fn decode<T>(codec: &dyn Codec<T>, delivery: Delivery) -> Result<Typed<T>> {
    Ok(Typed::from_parts(codec::decode(codec, delivery.message())?, delivery))
}

/// Awaits the handler, unless it was not called for want of a decoded payload.
async fn finish(handling: Result<impl Future<Output = HandlerResult>>) -> HandlerResult {
    handling.map_err(HandlerError::permanent)?.await.map_err(HandlerError::after_decoding)
}

impl<T> fmt::Debug for TypedSubscribe<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedSubscribe").field(&self.inner).finish()
    }
}
