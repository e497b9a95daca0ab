//! Ending an `Mq`: first its subscriptions and servers, then its calls, and last its connection.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result};
use futures::future::BoxFuture;
use tokio::{sync::OnceCell, time::timeout_at};

use crate::{
    calls::client::Caller,
    context::Context,
    time::{after, show},
};

/// A shutdown that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is shut down until this is awaited"]
pub struct Shutdown {
    cx: Arc<Context>,
    caller: Arc<Caller>,
    /// All shutdowns of one `Mq` share it, so that only the first does the work.
    result: Arc<OnceCell<Result<()>>>,
    timeout: Duration,
}

impl Shutdown {
    pub(crate) fn new(cx: Arc<Context>, caller: Arc<Caller>, result: Arc<OnceCell<Result<()>>>) -> Self {
        Self { timeout: cx.config().timeouts().shutdown.get(), cx, caller, result }
    }

    /// How long the whole shutdown may take, in place of `timeouts.shutdown`. Shortly before then, handlers that
    /// still run are cancelled and their messages given back, and the result is a `Timeout`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    async fn run(&self) -> Result<()> {
        let time_to_close = (self.timeout / 4).min(Duration::from_secs(3));
        let handlers_deadline = after(self.timeout - time_to_close);
        let steps = async {
            self.cx.services.drain_all(handlers_deadline).await;
            let inbox_closed = self.caller.close().await;
            self.cx.connection.close().await.and(inbox_closed)
        };
        let closed = timeout_at(after(self.timeout), steps).await.unwrap_or_else(|_| Err(self.give_up()));
        match self.cx.services.drain_error() {
            Some(error) => Err(error),
            None => closed,
        }
    }

    /// Ends what is left without waiting for the broker, and gives the error that says so.
    fn give_up(&self) -> Error {
        self.caller.refuse_calls();
        self.cx.connection.close_in_background();
        let limit = show(self.timeout);
        let text = format!(
            "the broker did not confirm the shutdown within {limit}; unacked messages will come again"
        );
        Error::new(ErrorKind::Timeout, text)
    }
}

impl IntoFuture for Shutdown {
    type Output = Result<()>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let cx = self.cx.clone();
            let shutting_down = async move { self.result.get_or_init(|| self.run()).await.clone() };
            if cx.services.is_called_by_a_handler() {
                // The shutdown waits for this handler, so the handler cannot wait for it.
                cx.services.begin_shutdown();
                cx.connection.runtime.spawn(shutting_down);
                return Ok(());
            }
            shutting_down.await.map_err(|error| error.with_operation("shutdown"))
        })
    }
}
