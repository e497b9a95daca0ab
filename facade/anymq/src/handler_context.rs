//! Carrying what marks a handler's task into other tasks.

use std::{fmt, sync::Arc};

use anymq_core::Topic;
use futures::future::Either;
use tokio::task::LocalKey;

use crate::{
    calls::{CALLED_VIA, Hop},
    publish::HANDLING,
    service::{HANDLER_OF, ServiceId},
};

/// What anymq knows of a handler's task, so that the handler never waits for itself: in a nested call, a publish to its own full
/// group, a close or a shutdown.
///
/// A task that the handler spawns has none of that. If the handler waits for such a task, give it the context.
///
/// ```
/// # async fn handle(mq: anymq::Mq) -> anymq::HandlerResult<u32> {
/// let calling = mq.remote("prices").invoke::<u32>("A1025").into_future();
/// let price = tokio::spawn(anymq::HandlerContext::current().scope(calling)).await??;
/// # Ok(price) }
/// ```
#[derive(Clone)]
pub struct HandlerContext {
    service: Option<ServiceId>,
    topic: Option<Topic>,
    called_via: Option<Arc<[Hop]>>,
}

impl HandlerContext {
    /// That of this task. Outside a handler it is empty, and changes nothing.
    pub fn current() -> Self {
        Self {
            service: HANDLER_OF.try_with(Clone::clone).ok(),
            topic: HANDLING.try_with(Clone::clone).ok(),
            called_via: CALLED_VIA.try_with(Clone::clone).ok(),
        }
    }

    /// Has `work` count as a part of the handler.
    pub fn scope<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        let work = scope_if_set(&HANDLER_OF, self.service, work);
        let work = scope_if_set(&HANDLING, self.topic, work);
        scope_if_set(&CALLED_VIA, self.called_via, work)
    }
}

fn scope_if_set<T, F: Future>(
    key: &'static LocalKey<T>,
    value: Option<T>,
    work: F,
) -> impl Future<Output = F::Output> {
    match value {
        Some(value) => Either::Left(key.scope(value, work)),
        None => Either::Right(work),
    }
}

impl fmt::Debug for HandlerContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HandlerContext").finish_non_exhaustive()
    }
}
