//! The second tokio runtime, which the client crate demands. Each connection has one, with threads of its own.
//!
//! Its sockets' tasks run there, and so does its consumers' background work, which a busy handler thus cannot hold up.

use std::{sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result, adapter::process_limits};
use rocketmq_runtime::{ChildServiceContext, RuntimeConfig, RuntimeOwner, ShutdownDeadline};
use tokio::{
    runtime::Handle,
    sync::{oneshot, watch},
    time::timeout,
};

use super::health::Health;
use crate::{config::Config, error};

/// How long the crate's tasks get to end by themselves.
pub(super) const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(200);

const THREADS: usize = 2;

pub(crate) struct Runtime {
    pub(super) context: Arc<SocketContext>,
    owner: RuntimeOwner,
    handle: Handle,
}

/// What every socket of one connection is made from.
pub(super) struct SocketContext {
    pub(super) config: Arc<Config>,
    /// Spawns tasks on the runtime.
    pub(super) tasks: ChildServiceContext,
    /// Each socket holds a receiver of this until it has finished closing.
    pub(super) open_sockets: watch::Sender<()>,
    pub(super) health: Health,
}

impl Runtime {
    pub(crate) async fn start(config: Arc<Config>) -> Result<Self> {
        // tokio panics if it cannot start a worker.
        process_limits::check_threads(THREADS)?;
        let plan = RuntimeOwner::plan(RuntimeConfig::for_parallelism("anymq-rocketmq", THREADS));
        let owner = plan.map_err(error::cannot_start)?.build().map_err(error::cannot_start)?;
        let tasks = owner.root_context().component("clients");
        // The crate keeps its handle to itself, but a task can tell where it runs.
        let (report, handle) = oneshot::channel();
        tasks
            .spawn_service("handle", async { _ = report.send(Handle::current()) })
            .map_err(error::cannot_start)?;
        let handle = handle.await.map_err(error::cannot_start)?;
        let context =
            SocketContext { config, tasks, open_sockets: watch::Sender::new(()), health: Health::default() };
        Ok(Self { context: Arc::new(context), owner, handle })
    }

    /// For spawning tasks on it.
    pub(crate) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Runs `work` on this runtime. It goes on when the returned future is dropped, and its result is then dropped too.
    pub(crate) async fn run_to_completion<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.handle.spawn(work).await.unwrap_or_else(|lost| {
            Err(Error::new(ErrorKind::Backend, "a task of the RocketMQ client has ended early")
                .with_source(lost))
        })
    }

    /// Gives the sockets a moment to close. The rest are cut off, and the crate logs a warning.
    pub(crate) async fn shutdown(&self) {
        let _ = timeout(2 * SHUTDOWN_TIMEOUT, self.context.open_sockets.closed()).await;
        self.owner.shutdown_tasks_until(ShutdownDeadline::after(SHUTDOWN_TIMEOUT)).await;
    }
}
