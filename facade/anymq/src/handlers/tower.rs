//! A tower `Service` as a handler.

use std::future::poll_fn;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tower_service::Service;

use crate::handler::{HandlerError, HandlerResult};

/// Makes a handler of a tower `Service`, for a subscription or a server. Its request is what that handler takes: a
/// [`Delivery`](crate::Delivery), a [`Typed`](crate::Typed), a `Vec` of either, or a [`Request`](crate::Request).
///
/// Each attempt has a clone of the service, and waits until that is ready. Below layers that box errors, use
/// [`HandlerError::into_boxed`], so that a permanent failure stays so.
///
/// ```
/// use std::time::Duration;
/// use anymq::{Delivery, HandlerError, HandlerResult, tower_handler};
///
/// async fn bill(_: Delivery) -> HandlerResult { Ok(()) }
///
/// # async fn example(mq: anymq::Mq) -> anymq::Result<()> {
/// let service = tower::ServiceBuilder::new()
///     .timeout(Duration::from_secs(5))
///     .map_err(HandlerError::into_boxed)
///     .service_fn(bill);
/// let _billing = mq.subscribe("order.created", "billing").start(tower_handler(service)).await?;
/// # Ok(()) }
/// ```
pub fn tower_handler<S, R>(
    service: S,
) -> impl Fn(R) -> BoxFuture<'static, HandlerResult<S::Response>> + Send + Sync + 'static
where
    S: Service<R, Error: Into<HandlerError>, Future: Send> + Clone + Send + 'static,
    R: Send + 'static,
{
    // A handler must be `Sync`, and many services are not.
    let service = Mutex::new(service);
    move |request| {
        let mut service = service.lock().clone();
        Box::pin(async move {
            poll_fn(|task| service.poll_ready(task)).await.map_err(Into::into)?;
            service.call(request).await.map_err(Into::into)
        })
    }
}
