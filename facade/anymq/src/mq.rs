//! The handle that programs hold. Each subject adds its own methods to it.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anymq_core::{Capabilities, Error, ErrorKind, Result};
use futures::future::BoxFuture;
use tokio::{
    sync::OnceCell,
    time::{timeout, timeout_at},
};

use crate::{
    MessageQueueConfig,
    calls::Caller,
    context::Context,
    time::{after, show},
};

/// A connection to a broker: publish, subscribe, call and serve through it. Clones are cheap and share it.
///
/// Get one from [`MessageQueueFactory::create`](crate::MessageQueueFactory::create), and end with
/// [`shutdown`](Self::shutdown). It reconnects by itself.
#[derive(Clone)]
pub struct Mq(Arc<Inner>);

struct Inner {
    cx: Arc<Context>,
    caller: Caller,
    shutdown: OnceCell<Result<()>>,
}

impl Mq {
    pub(crate) fn new(cx: Context) -> Self {
        let cx = Arc::new(cx);
        Self(Arc::new(Inner { caller: Caller::new(cx.clone()), cx, shutdown: OnceCell::new() }))
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.0.cx
    }

    pub(crate) fn caller(&self) -> &Caller {
        &self.0.caller
    }

    /// The configuration that this was created from.
    pub fn config(&self) -> &MessageQueueConfig {
        &self.0.cx.config
    }

    /// What the backend can do.
    pub fn capabilities(&self) -> &Capabilities {
        &self.0.cx.capabilities
    }

    /// The name that this `Mq` writes as the `producer` of its messages: `<host>-<process id>-<random>`.
    pub fn instance(&self) -> &str {
        &self.0.cx.instance
    }

    /// For a readiness probe: `Ok` when the broker answers within two seconds, every subscription, server and inbox
    /// is connected, and no shutdown has begun. A subscription or server that has ended with an error, or by a
    /// handler's [release](crate::HandlerError::release), counts against it until its handle is dropped.
    pub async fn health(&self) -> Result<()> {
        let cx = &self.0.cx;
        if cx.services.draining.is_cancelled() {
            return Err(crate::context::shut_down());
        }
        if let Some(error) = cx.services.failure() {
            return Err(error.context("a subscription or server has ended"));
        }
        let unavailable = |text: String| Err(Error::new(ErrorKind::Unavailable, text));
        let pinged = timeout(Duration::from_secs(2), cx.backend.ping()).await;
        pinged.unwrap_or_else(|_| unavailable("the broker did not answer within 2s".into()))?;
        match cx.reconnecting.load(Ordering::Relaxed) {
            0 => Ok(()),
            consumers => unavailable(format!("{consumers} of this Mq's consumers are still reconnecting")),
        }
    }

    /// Drains every subscription and server, ends pending calls, flushes, and disconnects.
    ///
    /// Handlers can still publish and call while they finish. Afterwards every clone refuses work with `Closed`. A
    /// second shutdown gives the result of the first.
    pub fn shutdown(&self) -> Shutdown {
        Shutdown { mq: self.clone(), timeout: self.config().timeouts().shutdown.get() }
    }
}

impl fmt::Debug for Mq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mq")
            .field("backend", &self.config().backend())
            .field("instance", &self.instance())
            .finish()
    }
}

/// A shutdown that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is shut down until this is awaited"]
pub struct Shutdown {
    mq: Mq,
    timeout: Duration,
}

impl Shutdown {
    /// How long the whole shutdown may take, in place of `timeouts.shutdown`. Shortly before then, handlers that
    /// still run are cancelled and their messages given back, and the result is a `Timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn run(&self) -> Result<()> {
        let Inner { cx, caller, .. } = &*self.mq.0;
        let services = &cx.services;
        let for_closing = (self.timeout / 4).min(Duration::from_secs(3));
        let (handlers_end, end) = (after(self.timeout - for_closing), after(self.timeout));
        services.draining.cancel();
        services.tasks.close();
        let steps = async {
            if timeout_at(handlers_end, services.tasks.wait()).await.is_err() {
                services.out_of_time.cancel();
                services.tasks.wait().await;
            }
            let inbox = caller.close().await;
            cx.operations.close();
            cx.operations.wait().await;
            cx.backend.close().await.and(inbox)
        };
        let closed = timeout_at(end, steps).await.unwrap_or_else(|_| {
            let (cx, limit) = (cx.clone(), show(self.timeout));
            caller.refuse_calls();
            cx.operations.close();
            cx.runtime.clone().spawn(async move { cx.backend.close().await });
            let text = format!(
                "the broker did not confirm the shutdown within {limit}; unacked messages will come again"
            );
            Err(Error::new(ErrorKind::Timeout, text))
        });
        services.drain_error.lock().take().map_or(closed, Err)
    }
}

impl IntoFuture for Shutdown {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.mq.0.shutdown.get_or_init(|| self.run()).await.clone() })
    }
}
