//! The life of a subscription or a server: running, draining, ended.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anymq_core::{Error, ErrorKind, GroupSpec, Result};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{Instant, timeout_at},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use crate::{error::shut_down, time::after};

tokio::task_local! {
    /// The service whose handler runs in this task.
    pub(crate) static HANDLER_OF: ServiceId;
}

/// Tells a service from all others, and the services of one `Mq` from those of another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ServiceId {
    mq: u64,
    service: u64,
}

impl ServiceId {
    /// Marks a future as running the service's handlers.
    pub(crate) fn as_handler<F: Future>(self, handling: F) -> impl Future<Output = F::Output> + use<F> {
        HANDLER_OF.scope(self, handling)
    }
}

/// The subscriptions and servers of one `Mq`.
pub(crate) struct Services {
    id: u64,
    runtime: Handle,
    /// How long a drain may take, unless the service has a limit of its own or the whole `Mq` shuts down.
    drain_timeout: Duration,
    /// Cancelled when the `Mq` starts to shut down.
    shutting_down: CancellationToken,
    /// Cancelled when that shutdown can wait no longer for handlers.
    out_of_time: CancellationToken,
    registered: TaskTracker,
    /// The services whose own handlers have not all ended.
    handling: TaskTracker,
    /// The first failure of a drain that the shutdown started.
    drain_error: Mutex<Option<Error>>,
    /// Why services have ended by themselves. An entry lives as long as the program holds that service's handle.
    failures: Mutex<Vec<Weak<OnceLock<Error>>>>,
    /// This `Mq`'s member of each group, by `<topic>..<group>`.
    members: Mutex<HashMap<String, Lifetime>>,
    /// How many consumers have lost the broker and have not got it back.
    reconnecting: AtomicUsize,
}

#[derive(Clone)]
struct Lifetime {
    /// Cancelled to start the drain.
    stop: CancellationToken,
    /// Cancelled when the service has closed.
    ended: CancellationToken,
}

impl Services {
    pub(crate) fn new(runtime: Handle, drain_timeout: Duration) -> Self {
        Self {
            id: fastrand::u64(..),
            runtime,
            drain_timeout,
            shutting_down: CancellationToken::new(),
            out_of_time: CancellationToken::new(),
            registered: TaskTracker::new(),
            handling: TaskTracker::new(),
            drain_error: Mutex::default(),
            failures: Mutex::default(),
            members: Mutex::default(),
            reconnecting: AtomicUsize::new(0),
        }
    }

    /// Enters a service that is about to subscribe. `operation` and `topic` are the program's names, for errors.
    ///
    /// An `Mq` is one member of a group. If it has that member already this fails, unless the member is draining: then
    /// it waits for the drain to end.
    pub(crate) async fn register(
        self: &Arc<Self>,
        operation: &'static str,
        topic: &str,
        spec: &GroupSpec,
    ) -> Result<Registration> {
        let mut registration = Registration {
            services: self.clone(),
            id: ServiceId { mq: self.id, service: fastrand::u64(..) },
            handling: Mutex::new(Some(self.handling.token())),
            operation,
            topic: topic.into(),
            group: None,
            lifetime: Lifetime { stop: self.shutting_down.child_token(), ended: CancellationToken::new() },
            failure: Weak::new(),
            _counted: self.registered.token(),
        };
        if registration.lifetime.stop.is_cancelled() {
            return Err(shut_down());
        }
        let Some(group) = spec.group() else { return Ok(registration) };
        let key = spec.topic().scoped(group);
        loop {
            let earlier = {
                let mut members = self.members.lock();
                let Some(earlier) = members.get(&key) else {
                    members.insert(key.clone(), registration.lifetime.clone());
                    registration.group = Some(key);
                    return Ok(registration);
                };
                earlier.clone()
            };
            if !earlier.stop.is_cancelled() {
                let text = format!("Topic '{topic}' is already subscribed.");
                return Err(Error::new(ErrorKind::AlreadySubscribed, text));
            }
            earlier.ended.cancelled().await;
        }
    }

    /// Whether the program has a subscription to this group that is not draining. It may be paused.
    pub(crate) fn has_member(&self, spec: &GroupSpec) -> bool {
        let key = spec.group().map(|group| spec.topic().scoped(group));
        key.is_some_and(|key| self.members.lock().get(&key).is_some_and(|member| !member.stop.is_cancelled()))
    }

    /// Starts to drain every service, and refuses new ones.
    pub(crate) fn begin_shutdown(&self) {
        self.shutting_down.cancel();
    }

    /// The same, and it waits for them. Handlers that still run at `deadline` are cancelled.
    pub(crate) async fn drain_all(&self, deadline: Instant) {
        self.begin_shutdown();
        self.registered.close();
        if timeout_at(deadline, self.registered.wait()).await.is_err() {
            self.out_of_time.cancel();
            self.registered.wait().await;
        }
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.shutting_down.is_cancelled()
    }

    /// Whether the caller is a handler of this `Mq`, which a shutdown would wait for.
    pub(crate) fn is_called_by_a_handler(&self) -> bool {
        HANDLER_OF.try_with(|handler| handler.mq == self.id).unwrap_or(false)
    }

    /// In a shutdown, waits until no service has a handler left that could make a call, or until the time is up.
    pub(crate) async fn wait_for_all_handlers(&self) {
        if self.is_shutting_down() {
            self.handling.close();
            self.out_of_time.run_until_cancelled(self.handling.wait()).await;
        }
    }

    pub(crate) fn drain_error(&self) -> Option<Error> {
        self.drain_error.lock().clone()
    }

    /// The error of a service that has ended, though the program still holds it.
    pub(crate) fn failure(&self) -> Option<Error> {
        self.failures.lock().iter().find_map(|failure| failure.upgrade()?.get().cloned())
    }

    /// Counts a consumer as [`reconnecting`](Self::reconnecting) until the guard is dropped.
    pub(crate) fn begin_reconnect(&self) -> ReconnectGuard<'_> {
        self.reconnecting.fetch_add(1, Ordering::Relaxed);
        ReconnectGuard(self)
    }

    pub(crate) fn reconnecting(&self) -> usize {
        self.reconnecting.load(Ordering::Relaxed)
    }
}

pub(crate) struct ReconnectGuard<'a>(&'a Services);

impl Drop for ReconnectGuard<'_> {
    fn drop(&mut self) {
        self.0.reconnecting.fetch_sub(1, Ordering::Relaxed);
    }
}

/// A service's entry in its `Mq`, from before it subscribes until it has closed.
pub(crate) struct Registration {
    services: Arc<Services>,
    pub(crate) id: ServiceId,
    handling: Mutex<Option<TaskTrackerToken>>,
    operation: &'static str,
    topic: String,
    /// Its key among the members, unless it is a broadcast.
    group: Option<String>,
    lifetime: Lifetime,
    /// The [`ServiceHandle`] owns it.
    failure: Weak<OnceLock<Error>>,
    _counted: TaskTrackerToken,
}

impl Registration {
    /// The token that is cancelled to start the drain.
    pub(crate) fn stop_token(&self) -> CancellationToken {
        self.lifetime.stop.clone()
    }

    /// Waits until `idle`, or until the drain's time is up. A shutdown's own timeout replaces the configured one.
    pub(crate) async fn drain(&self, limit: Option<Duration>, idle: impl Future<Output = ()>) -> Result<()> {
        self.lifetime.stop.cancel();
        let services = &self.services;
        let default = if services.is_shutting_down() { Duration::MAX } else { services.drain_timeout };
        let deadline = after(limit.unwrap_or(default));
        match timeout_at(deadline, services.out_of_time.run_until_cancelled(idle)).await {
            Ok(Some(())) => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Timeout,
                "handlers were still running when the drain's time was up, and were cancelled; \
                 raise `timeouts.shutdown` to give them longer",
            )),
        }
    }

    /// Says that the drain has ended the service's own handlers. Until all services have, servers answer their calls.
    pub(crate) fn handlers_have_ended(&self) {
        self.handling.lock().take();
    }

    /// Makes the `Mq` unhealthy for as long as the program holds the service.
    pub(crate) fn note_failure(&self, error: &Error) {
        let Some(failure) = self.failure.upgrade() else { return };
        _ = failure.set(error.clone());
        let mut failures = self.services.failures.lock();
        failures.retain(|earlier| earlier.strong_count() > 0);
        failures.push(self.failure.clone());
    }

    /// Runs the service in the background.
    pub(crate) fn spawn<F>(mut self, service: impl FnOnce(Arc<Self>) -> F) -> ServiceHandle
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let failure = Arc::<OnceLock<Error>>::default();
        self.failure = Arc::downgrade(&failure);
        let runtime = self.services.runtime.clone();
        let stop = self.stop_token();
        let id = self.id;
        let registration = Arc::new(self);
        let running = service(registration.clone());
        let task = runtime.spawn(async move { running.await.map_err(|error| registration.report(error)) });
        let lost =
            |error| Err(Error::new(ErrorKind::Closed, format!("the subscription's task ended: {error}")));
        ServiceHandle {
            id,
            ended: task.map(move |joined| joined.unwrap_or_else(lost)).boxed().shared(),
            stop: stop.drop_guard(),
            failure: Mutex::new(Some(failure)),
        }
    }

    /// Reports the error that ended the service: in the log, in `health`, and as the result of a shutdown.
    fn report(&self, error: Error) -> Error {
        let error = error.with_operation(self.operation).with_topic(&self.topic);
        tracing::warn!(group = self.group, %error, "a subscription ended badly");
        self.note_failure(&error);
        if self.services.is_shutting_down() {
            self.services.drain_error.lock().get_or_insert_with(|| error.clone());
        }
        error
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(key) = &self.group {
            self.services.members.lock().remove(key);
        }
        self.lifetime.ended.cancel();
    }
}

/// The program's end of a running service. Dropping it starts the drain.
pub(crate) struct ServiceHandle {
    id: ServiceId,
    ended: Shared<BoxFuture<'static, Result<()>>>,
    stop: DropGuard,
    /// It counts against the health until the program closes or drops the service.
    failure: Mutex<Option<Arc<OnceLock<Error>>>>,
}

impl ServiceHandle {
    /// The outcome of the service, once it has ended.
    pub(crate) fn ended(&self) -> Shared<BoxFuture<'static, Result<()>>> {
        self.ended.clone()
    }

    /// One of the service's own handlers would wait for itself, so it only starts the drain.
    pub(crate) async fn close(&self) -> Result<()> {
        self.stop.token().cancel();
        let _failure = self.failure.lock().take();
        if HANDLER_OF.try_with(|handler| *handler == self.id).unwrap_or(false) {
            return Ok(());
        }
        self.ended().await
    }
}
