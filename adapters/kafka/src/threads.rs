//! Threads for calls that block. They are not the runtime's, whose shutdown would wait for them.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anymq_core::{Error, ErrorKind, Result};
use tokio::sync::oneshot;

pub(crate) fn builder() -> thread::Builder {
    thread::Builder::new().name("anymq-kafka".into())
}

pub(crate) fn cannot_start(error: std::io::Error) -> Error {
    let text = format!("cannot start a thread for the Kafka client: {error}; raise the limit on threads");
    Error::new(ErrorKind::Unavailable, text)
}

/// The error for a thread that ended without an answer.
pub(crate) fn vanished() -> Error {
    Error::new(ErrorKind::Unavailable, "a thread of the Kafka client ended unexpectedly")
}

/// Runs `work` on a new thread. It goes on if the future is dropped.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, answer) = oneshot::channel();
    builder().spawn(move || _ = sender.send(work())).map_err(cannot_start)?;
    answer.await.map_err(|_| vanished())?
}

/// Repeats `attempt`, which is given the time that is left, while it fails with a temporary error.
pub(crate) fn retry<T>(patience: Duration, mut attempt: impl FnMut(Duration) -> Result<T>) -> Result<T> {
    const PAUSE: Duration = Duration::from_millis(20);
    let deadline = Instant::now() + patience;
    loop {
        match attempt(deadline.saturating_duration_since(Instant::now())) {
            Err(error) if error.is_temporary() && Instant::now() + 2 * PAUSE < deadline => {
                thread::sleep(PAUSE)
            }
            outcome => return outcome,
        }
    }
}

/// Tells a [`Worker`] to end.
#[derive(Clone, Default)]
pub(crate) struct Stop(Arc<AtomicBool>);

impl Stop {
    pub(crate) fn is_set(&self) -> bool {
        self.0.load(Ordering::Acquire)
    }
}

/// A thread that parks when it is idle, and is told to stop when this is dropped.
pub(crate) struct Worker {
    thread: JoinHandle<()>,
    stop: Stop,
    ended: oneshot::Receiver<()>,
}

impl Worker {
    pub(crate) fn start(work: impl FnOnce(&Stop) + Send + 'static) -> Result<Self> {
        let (stop, (end, ended)) = (Stop::default(), oneshot::channel());
        let seen = stop.clone();
        let thread = builder().spawn(move || {
            work(&seen);
            _ = end.send(());
        });
        Ok(Self { thread: thread.map_err(cannot_start)?, stop, ended })
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    pub(crate) fn wake(&self) {
        self.thread.thread().unpark();
    }

    pub(crate) fn stop(&self) {
        self.stop.0.store(true, Ordering::Release);
        self.wake();
    }

    /// Stops the thread and waits for it, though not for a broker that is down.
    pub(crate) async fn finish(mut self) {
        self.stop();
        _ = tokio::time::timeout(Duration::from_secs(2), &mut self.ended).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A value whose drop blocks, and so happens on a thread of its own.
pub(crate) struct Aside<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> Aside<T> {
    pub(crate) fn new(value: T) -> Arc<Self> {
        Arc::new(Self(Some(value)))
    }

    /// Drops the value on this thread, unless someone else still uses it.
    pub(crate) fn drop_here(self: Arc<Self>) {
        drop(Arc::into_inner(self).and_then(|mut aside| aside.0.take()));
    }
}

impl<T: Send + 'static> Deref for Aside<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken only to be dropped")
    }
}

impl<T: Send + 'static> Drop for Aside<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            _ = builder().spawn(move || drop(value));
        }
    }
}
