//! The life of a subscription or a server: running, draining, ended.

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use anymq_core::{Error, ErrorKind, GroupSpec, Result};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{
    context::{Context, shut_down},
    time::after,
};

/// The subscriptions and servers of one `Mq`.
#[derive(Default)]
pub(crate) struct Services {
    /// Cancelled when the `Mq` starts to shut down.
    pub(crate) draining: CancellationToken,
    /// Cancelled when that shutdown can wait no longer for handlers.
    pub(crate) out_of_time: CancellationToken,
    pub(crate) tasks: TaskTracker,
    /// The first failure of a drain that the shutdown started.
    pub(crate) drain_error: Mutex<Option<Error>>,
    /// Why services have ended by themselves. An entry lives as long as the program holds that service's handle.
    failures: Mutex<Vec<Weak<OnceLock<Error>>>>,
    /// By topic and group: the `stop` token, and one that is cancelled at the end.
    groups: Mutex<HashMap<String, (CancellationToken, CancellationToken)>>,
}

impl Services {
    /// The error of a service that has ended, though the program still holds it.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.failures.lock().iter().find_map(|failure| failure.upgrade()?.get().cloned())
    }
}

/// A service's place in its `Mq`, from before it subscribes until it has closed.
pub(crate) struct Slot {
    cx: Arc<Context>,
    group: Option<String>,
    /// Cancelled to start the drain.
    pub(crate) stop: CancellationToken,
    ended: CancellationToken,
    /// The [`Service`] holds it.
    failure: Weak<OnceLock<Error>>,
    _counted: TaskTrackerToken,
}

impl Slot {
    /// Waits for an earlier member of the same group only if that one is draining already.
    pub(crate) async fn claim(cx: &Arc<Context>, name: &str, spec: &GroupSpec) -> Result<Self> {
        let (stop, ended) = (cx.services.draining.child_token(), CancellationToken::new());
        let mut slot = Self {
            cx: cx.clone(),
            group: None,
            stop,
            ended,
            failure: Weak::new(),
            _counted: cx.services.tasks.token(),
        };
        if slot.stop.is_cancelled() {
            return Err(shut_down());
        }
        let Some(key) = spec.group().map(|group| spec.topic().scoped(group)) else { return Ok(slot) };
        loop {
            let (stopping, ended) = {
                let mut groups = cx.services.groups.lock();
                let Some(holder) = groups.get(&key) else {
                    groups.insert(key.clone(), (slot.stop.clone(), slot.ended.clone()));
                    slot.group = Some(key);
                    return Ok(slot);
                };
                holder.clone()
            };
            if !stopping.is_cancelled() {
                return Err(Error::new(
                    ErrorKind::AlreadySubscribed,
                    format!("Topic '{name}' is already subscribed."),
                ));
            }
            ended.cancelled().await;
        }
    }

    /// Waits until `idle`, or until the drain's time is up. A shutdown's own timeout replaces the configured one.
    pub(crate) async fn drain(&self, limit: Option<Duration>, idle: impl Future<Output = ()>) -> Result<()> {
        self.stop.cancel();
        let services = &self.cx.services;
        let limit = limit.unwrap_or_else(|| match services.draining.is_cancelled() {
            true => Duration::MAX,
            false => self.cx.config.timeouts().shutdown.get(),
        });
        match tokio::time::timeout_at(after(limit), services.out_of_time.run_until_cancelled(idle)).await {
            Ok(Some(())) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Timeout,
                "handlers were still running when the drain's time was up, and were cancelled; \
                 raise `timeouts.shutdown` to give them longer",
            )),
        }
    }

    /// Makes the `Mq` unhealthy for as long as the program holds the service.
    pub(crate) fn note_failure(&self, error: &Error) {
        let Some(failure) = self.failure.upgrade() else { return };
        _ = failure.set(error.clone());
        let mut failures = self.cx.services.failures.lock();
        failures.retain(|earlier| earlier.strong_count() > 0);
        failures.push(self.failure.clone());
    }

    /// Runs the service in the background.
    pub(crate) fn run<F>(mut self, service: impl FnOnce(Arc<Self>) -> F) -> Service
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let failure = Arc::<OnceLock<Error>>::default();
        self.failure = Arc::downgrade(&failure);
        let (runtime, stop, slot) = (self.cx.runtime.clone(), self.stop.clone(), Arc::new(self));
        let running = service(slot.clone());
        let task = runtime.spawn(async move {
            let outcome = running.await;
            if let Err(error) = &outcome {
                tracing::warn!(group = slot.group, %error, "a subscription ended badly");
                slot.note_failure(error);
                if slot.cx.services.draining.is_cancelled() {
                    slot.cx.services.drain_error.lock().get_or_insert_with(|| error.clone());
                }
            }
            outcome
        });
        let lost =
            |error| Err(Error::new(ErrorKind::Closed, format!("the subscription's task ended: {error}")));
        Service {
            ended: task.map(move |joined| joined.unwrap_or_else(lost)).boxed().shared(),
            stop: stop.drop_guard(),
            _failure: failure,
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(key) = &self.group {
            self.cx.services.groups.lock().remove(key);
        }
        self.ended.cancel();
    }
}

/// The user's end of a running service. Dropping it starts the drain.
pub(crate) struct Service {
    pub(crate) ended: Shared<BoxFuture<'static, Result<()>>>,
    stop: DropGuard,
    _failure: Arc<OnceLock<Error>>,
}

impl Service {
    pub(crate) async fn close(self) -> Result<()> {
        drop(self.stop);
        self.ended.await
    }
}
