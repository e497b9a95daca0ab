//! Ctrl-C and SIGTERM. The first asks for a drain, and the second ends the command at once.

use std::{io, time::Duration};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio_util::sync::CancellationToken;

use crate::{
    failure::{Failure, Outcome},
    output,
};

/// A task listens for the signals, and cancels one token for each.
#[derive(Clone, Default)]
pub(crate) struct Stop {
    requested: CancellationToken,
    forced: CancellationToken,
}

impl Stop {
    pub(crate) fn listen() -> Outcome<Self> {
        let mut signals =
            signals().map_err(|error| Failure::failed(format!("cannot listen for Ctrl-C: {error}")))?;
        let stop = Self::default();
        let Self { requested, forced } = stop.clone();
        tokio::spawn(async move {
            signals.next().await;
            requested.cancel();
            if tokio::time::timeout(Duration::from_secs(1), signals.next()).await.is_err() {
                // A write to stderr may block, and this task must go on listening.
                tokio::task::spawn_blocking(|| {
                    output::note("finishing what has begun; press Ctrl-C again to stop at once");
                });
                signals.next().await;
            }
            forced.cancel();
            // Reached only if the main thread is blocked in a write.
            tokio::time::sleep(Duration::from_secs(2)).await;
            std::process::exit(1);
        });
        Ok(stop)
    }

    /// Waits for the first signal.
    pub(crate) fn requested(&self) -> impl Future<Output = ()> + Send + use<> {
        self.requested.clone().cancelled_owned()
    }

    /// Waits for the second signal.
    pub(crate) async fn forced(&self) {
        self.forced.cancelled().await;
    }

    /// Runs work that has nothing to drain: the first signal drops it.
    pub(crate) async fn interruptible<T, E: Into<Failure>>(
        &self,
        work: impl IntoFuture<Output = Result<T, E>>,
    ) -> Outcome<T> {
        match self.requested.run_until_cancelled(work.into_future()).await {
            Some(outcome) => outcome.map_err(Into::into),
            None => Err(Failure::failed("interrupted")),
        }
    }
}

#[cfg(unix)]
fn signals() -> io::Result<BoxStream<'static, ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let each = |kind| signal(kind).map(|mut signal| stream::poll_fn(move |task| signal.poll_recv(task)));
    Ok(stream::select(each(SignalKind::interrupt())?, each(SignalKind::terminate())?).boxed())
}

#[cfg(windows)]
fn signals() -> io::Result<BoxStream<'static, ()>> {
    let mut signal = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |task| signal.poll_recv(task)).boxed())
}
