//! What all parts of one `Mq` share.

use std::{
    fmt,
    sync::{Arc, atomic::AtomicUsize},
};

use anymq_core::{Capabilities, Error, ErrorKind, Feature, Group, GroupSpec, MessageQueue, Result};
use tokio::{runtime::Handle, time::timeout_at};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{
    MessageQueueConfig,
    middleware::Stack,
    publish::Outboxes,
    service::Services,
    telemetry::Telemetry,
    time::{Pauses, after, show},
};

pub(crate) struct Context {
    pub(crate) backend: Arc<dyn MessageQueue>,
    pub(crate) capabilities: Capabilities,
    pub(crate) config: MessageQueueConfig,
    pub(crate) app_id: String,
    pub(crate) instance: String,
    pub(crate) middleware: Stack,
    pub(crate) telemetry: Telemetry,
    /// For work that starts in a `Drop`, which may run outside the runtime.
    pub(crate) runtime: Handle,
    pub(crate) services: Services,
    pub(crate) outboxes: Outboxes,
    /// Publishes and other operations under way. Closed when the `Mq` takes no more.
    pub(crate) operations: TaskTracker,
    /// Consumers that lost the broker and have not got it back.
    pub(crate) reconnecting: AtomicUsize,
}

impl Context {
    pub(crate) fn new(
        backend: Arc<dyn MessageQueue>,
        config: MessageQueueConfig,
        app_id: String,
        instance: String,
        middleware: Stack,
        telemetry: Telemetry,
    ) -> Self {
        Self {
            capabilities: backend.capabilities(),
            backend,
            config,
            app_id,
            instance,
            middleware,
            telemetry,
            runtime: Handle::current(),
            services: Services::default(),
            outboxes: Outboxes::default(),
            operations: TaskTracker::new(),
            reconnecting: AtomicUsize::new(0),
        }
    }

    pub(crate) fn group(&self, topic: &str, group: &str) -> Result<GroupSpec> {
        let spec = GroupSpec::durable(self.config.topic(topic)?, Group::new(group)?);
        Ok(spec.with_prefetch(self.config.limits().prefetch()))
    }

    pub(crate) fn require(&self, feature: Feature) -> Result<()> {
        if self.capabilities.has(feature) {
            return Ok(());
        }
        let backend = self.config.backend();
        let text = format!(
            "the {backend} backend has no `{feature}`; do without it, or choose a backend that has it"
        );
        Err(Error::new(ErrorKind::Unsupported, text))
    }

    /// Admits one operation. A shutdown waits until the token is dropped.
    pub(crate) fn begin(&self) -> Result<TaskTrackerToken> {
        let token = self.operations.token();
        if self.operations.is_closed() { Err(shut_down()) } else { Ok(token) }
    }

    /// Runs a backend operation, again after temporary errors, until the admin timeout.
    pub(crate) async fn insist<T, F: Future<Output = Result<T>>>(
        &self,
        doing: impl fmt::Display,
        operation: impl Fn() -> F,
    ) -> Result<T> {
        let limit = self.config.timeouts().admin.get();
        let (mut pauses, mut last) = (Pauses::for_outage(), None);
        let tries = async {
            loop {
                match operation().await {
                    Err(error) if error.is_temporary() => last = Some(error),
                    outcome => return outcome,
                }
                pauses.wait().await;
            }
        };
        let outcome = timeout_at(after(limit), tries).await;
        outcome.unwrap_or_else(|_| {
            let silent = || {
                Error::new(
                    ErrorKind::Timeout,
                    "the broker did not answer; check it, or raise `timeouts.admin`",
                )
            };
            Err(last.unwrap_or_else(silent).context(format_args!("cannot {doing} within {}", show(limit))))
        })
    }
}

pub(crate) fn shut_down() -> Error {
    Error::new(ErrorKind::Closed, "this Mq is shut down; create a new one")
}

pub(crate) fn bad_option(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, text)
}
