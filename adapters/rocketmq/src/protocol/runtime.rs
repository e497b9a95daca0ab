//! The second tokio runtime, which the client crate demands. Each connection has one, and its sockets' tasks run there.

use std::{sync::Arc, time::Duration};

use anymq_core::Result;
use rocketmq_runtime::{ChildServiceContext, RuntimeConfig, RuntimeOwner, ShutdownDeadline};
use tokio::{sync::watch, time::timeout};

use crate::{config::Config, error};

/// How long the crate's tasks get to end by themselves.
pub(super) const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

pub(crate) struct Runtime {
    pub(super) context: Arc<SocketContext>,
    owner: RuntimeOwner,
}

/// What every socket of one connection is made from.
pub(super) struct SocketContext {
    pub(super) config: Arc<Config>,
    /// Spawns tasks on the runtime.
    pub(super) tasks: ChildServiceContext,
    /// Each socket holds a receiver of this until it has finished closing.
    pub(super) open_sockets: watch::Sender<()>,
}

impl Runtime {
    pub(crate) fn start(config: Arc<Config>) -> Result<Self> {
        let plan = RuntimeOwner::plan(RuntimeConfig::for_parallelism("anymq-rocketmq", 2));
        let owner = plan.map_err(error::cannot_start)?.build().map_err(error::cannot_start)?;
        let tasks = owner.root_context().component("clients");
        let context = SocketContext { config, tasks, open_sockets: watch::Sender::new(()) };
        Ok(Self { context: Arc::new(context), owner })
    }

    /// Gives the sockets a moment to close. The rest are cut off, and the crate logs a warning.
    pub(crate) async fn shutdown(&self) {
        let _ = timeout(2 * SHUTDOWN_TIMEOUT, self.context.open_sockets.closed()).await;
        self.owner.shutdown_tasks_until(ShutdownDeadline::after(SHUTDOWN_TIMEOUT)).await;
    }
}
