//! One `Mq`'s connection to its backend: what the backend can do, and which operations are under way on it.

use std::sync::Arc;

use anymq_core::{
    Capabilities, Error, ErrorKind, Feature, GroupSpec, MessageQueue, Operations, QueueMessage, Result,
    Start, Support,
};
use tokio::{runtime::Handle, time::Instant};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use crate::{config::MessageQueueConfig, error::shut_down};

pub(crate) struct Connection {
    pub(crate) backend: Arc<dyn MessageQueue>,
    pub(crate) capabilities: Capabilities,
    pub(crate) config: MessageQueueConfig,
    /// For work that starts in a `Drop`, which may run outside the runtime.
    pub(crate) runtime: Handle,
    pub(crate) opened: Instant,
    /// Publishes and other operations under way. It is closed when the `Mq` takes no more.
    operations: TaskTracker,
}

impl Connection {
    pub(crate) fn new(backend: Arc<dyn MessageQueue>, config: MessageQueueConfig) -> Self {
        // A wrapper may pass on the capabilities of another backend, and not its operations.
        let operations = if backend.operations().is_some() { Support::Native } else { Support::Unavailable };
        Self {
            capabilities: backend.capabilities().with(Feature::Operations, operations),
            backend,
            config,
            runtime: Handle::current(),
            opened: Instant::now(),
            operations: TaskTracker::new(),
        }
    }

    /// The operations under way, for a task that must not keep the connection alive.
    pub(crate) fn operations(&self) -> TaskTracker {
        self.operations.clone()
    }

    /// Refuses a feature that the backend lacks.
    pub(crate) fn require(&self, feature: Feature) -> Result<()> {
        if self.capabilities.has(feature) { Ok(()) } else { Err(self.lacks(feature)) }
    }

    /// What the backend offers to an operator.
    pub(crate) fn operator(&self) -> Result<&dyn Operations> {
        self.backend.operations().ok_or_else(|| self.lacks(Feature::Operations))
    }

    fn lacks(&self, feature: Feature) -> Error {
        let backend = self.config.like().unwrap_or_else(|| self.config.backend().into());
        let mend = match feature {
            Feature::Transactions => "use the outbox of `anymq-sql`, which works on every backend",
            Feature::Replay => {
                "it keeps no history, so a group can only start with what comes next, or seek to `latest`; publish the \
                 messages again for that group, or choose a backend that has it"
            }
            Feature::Operations => "use the broker's own tools",
            _ => "do without it, or choose a backend that has it",
        };
        Error::new(ErrorKind::Unsupported, format!("the {backend} backend has no `{feature}`; {mend}"))
    }

    /// Refuses a delayed message that the backend cannot hold.
    pub(crate) fn require_for_delay(&self, message: &QueueMessage) -> Result<()> {
        if !self.capabilities.delay_levels() {
            return self.require(Feature::Delay);
        }
        if message.delay_level().is_some() || self.capabilities.has(Feature::Delay) {
            return Ok(());
        }
        let text = "this broker has no free `delay`, only 18 levels from 1s to 2h; give the message a delay level, or upgrade the broker";
        Err(Error::new(ErrorKind::Unsupported, text))
    }

    /// Refuses a program's group or broadcast that needs what the backend lacks.
    pub(crate) fn require_for_group(&self, spec: &GroupSpec) -> Result<()> {
        if spec.group().is_none() {
            self.require(Feature::Broadcast)?;
        }
        if spec.ordered() {
            self.require(Feature::Order)?;
        }
        if spec.start() == Start::Earliest {
            self.require(Feature::Replay)?;
        }
        Ok(())
    }

    /// Refuses calls, or streams, that the backend cannot carry.
    pub(crate) fn require_for_calls(&self, streams: bool) -> Result<()> {
        self.require(Feature::Calls)?;
        if streams {
            self.require(Feature::Streams)?;
        }
        self.require(Feature::Broadcast)
            .map_err(|error| error.context("replies and cancellations are read by broadcast"))
    }

    /// Admits one operation. A shutdown waits until the token is dropped.
    pub(crate) fn begin_operation(&self) -> Result<TaskTrackerToken> {
        let token = self.operations.token();
        if self.is_closing() { Err(shut_down()) } else { Ok(token) }
    }

    /// Makes a shutdown wait until the token is dropped, even one that has begun.
    pub(crate) fn keep_open(&self) -> TaskTrackerToken {
        self.operations.token()
    }

    pub(crate) fn operations_under_way(&self) -> usize {
        self.operations.len()
    }

    pub(crate) fn is_closing(&self) -> bool {
        self.operations.is_closed()
    }

    /// Refuses new operations, waits for those under way, and disconnects.
    pub(crate) async fn close(&self) -> Result<()> {
        self.operations.close();
        self.operations.wait().await;
        self.backend.close().await
    }

    /// Refuses new operations, and disconnects without waiting for anything.
    pub(crate) fn close_in_background(&self) {
        self.operations.close();
        let backend = self.backend.clone();
        self.runtime.spawn(async move { backend.close().await });
    }
}
