//! A thread for what must go on while the program's handlers block its runtime.

use std::thread;

use tokio::{
    runtime::{Builder, Handle},
    sync::oneshot,
};

use super::process_limits;
use crate::error::Result;

/// A runtime on a thread of its own, for a connection's sockets, heartbeats and acks.
///
/// A handler that computes without awaiting holds up every task of a `current_thread` runtime, and a few such handlers hold
/// up any other. A broker would take that silence for death. A socket or a timer belongs to the runtime in which it was
/// made, so make them in tasks that are spawned here.
///
/// Dropping it ends the thread and its tasks, without blocking.
#[derive(Debug)]
pub struct IoThread {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl IoThread {
    /// Starts a thread with this name.
    pub fn start(name: &str) -> Result<Self> {
        let cannot_start = |error| {
            process_limits::explain_out_of_files(&error)
                .unwrap_or_else(|| process_limits::out_of_threads(error))
        };
        let runtime = Builder::new_current_thread().enable_all().build().map_err(cannot_start)?;
        let handle = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        // The runtime is sent once its thread exists, since dropping it here would panic in an async caller.
        let (send_runtime, runtime_sent) = std::sync::mpsc::channel::<tokio::runtime::Runtime>();
        let spawned = thread::Builder::new().name(name.into()).spawn(move || {
            if let Ok(runtime) = runtime_sent.recv() {
                _ = runtime.block_on(stopped);
            }
        });
        match spawned {
            Ok(_) => _ = send_runtime.send(runtime),
            Err(error) => {
                runtime.shutdown_background();
                return Err(cannot_start(error));
            }
        }
        Ok(Self { handle, _stop: stop })
    }

    /// For spawning tasks on it.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, time::Duration};

    use super::*;

    #[tokio::test]
    async fn its_tasks_run_while_the_caller_blocks_and_end_with_it() {
        let io = IoThread::start("io").unwrap();
        let (beat, beats) = mpsc::channel();
        io.handle().spawn(async move {
            tokio::time::sleep(Duration::from_millis(1)).await;
            beat.send(()).unwrap();
            std::future::pending::<()>().await;
        });
        assert_eq!(beats.recv(), Ok(()));
        drop(io);
        assert_eq!(beats.recv(), Err(mpsc::RecvError));
    }
}
