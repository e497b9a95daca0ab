//! Threads for librdkafka's blocking calls.
//!
//! They are plain threads and not tokio's blocking pool, because a runtime that shuts down waits for its pool, and a
//! call to a broker that is down can block for a long time.

use std::{
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anymq_core::{
    Error, ErrorKind, Result,
    adapter::{Backoff, process_limits},
};
use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

/// The longest pause between the tries of [`retry`]. It does not grow, as most of what is awaited takes milliseconds.
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// How long [`Worker::finish`] waits for its thread.
const FINISH_TIMEOUT: Duration = Duration::from_secs(2);

/// What a librdkafka client takes once it has reached one broker. Each of its broker threads has a pipe and a socket.
const CLIENT_THREADS: usize = 5;
const CLIENT_DESCRIPTORS: usize = 12;

/// Fails if the process's limits leave no room for another client. Without descriptors, librdkafka would report a broker
/// that does not answer. Without threads, it can abort the process.
pub(crate) fn check_room_for_client() -> Result<()> {
    process_limits::check_open_files(CLIENT_DESCRIPTORS)?;
    process_limits::check_threads(CLIENT_THREADS)
}

pub(crate) fn builder() -> thread::Builder {
    thread::Builder::new().name("anymq-kafka".into())
}

pub(crate) fn cannot_start(error: std::io::Error) -> Error {
    process_limits::out_of_threads(error)
}

/// The error for a thread that ended without an answer.
pub(crate) fn ended_unexpectedly() -> Error {
    Error::new(ErrorKind::Unavailable, "a thread of the Kafka client ended unexpectedly")
}

/// Runs `work` on a new thread. It goes on if the future is dropped.
pub(crate) async fn run<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (sender, answer) = oneshot::channel();
    builder().spawn(move || _ = sender.send(work())).map_err(cannot_start)?;
    answer.await.map_err(|_| ended_unexpectedly())?
}

/// Runs async code that sleeps on one of our own threads, so that it does not depend on the program's runtime.
/// Nothing else runs on that thread, so the code may block.
pub(crate) fn block_on_with_timer<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().build().map_err(cannot_start)?;
    runtime.block_on(work)
}

/// Repeats `attempt`, which is given the time that is left, while it fails with a temporary error.
pub(crate) fn retry<T>(timeout: Duration, mut attempt: impl FnMut(Duration) -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + timeout;
    let mut backoff = Backoff::new(RETRY_PAUSE, RETRY_PAUSE);
    loop {
        match attempt(deadline.saturating_duration_since(Instant::now())) {
            Err(error) if error.is_temporary() && Instant::now() + 2 * RETRY_PAUSE < deadline => {
                thread::sleep(backoff.next_delay());
            }
            outcome => return outcome,
        }
    }
}

/// Cuts another thread's sleep short. If that thread is not asleep, its next sleep ends at once.
#[derive(Default)]
pub(crate) struct Signal {
    is_raised: Mutex<bool>,
    changed: Condvar,
}

impl Signal {
    pub(crate) fn raise(&self) {
        *self.is_raised.lock() = true;
        self.changed.notify_one();
    }

    pub(crate) fn wait_at_most(&self, timeout: Duration) {
        let mut is_raised = self.is_raised.lock();
        self.changed.wait_while_for(&mut is_raised, |is_raised| !*is_raised, timeout);
        *is_raised = false;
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
        let stop = Stop::default();
        let stop_for_thread = stop.clone();
        let (report_end, ended) = oneshot::channel();
        let thread = builder().spawn(move || {
            work(&stop_for_thread);
            _ = report_end.send(());
        });
        Ok(Self { thread: thread.map_err(cannot_start)?, stop, ended })
    }

    pub(crate) fn is_running(&self) -> bool {
        !self.thread.is_finished()
    }

    pub(crate) fn stop(&self) {
        self.stop.0.store(true, Ordering::Release);
        self.thread.thread().unpark();
    }

    /// Stops the thread and waits for it. The wait is short, since the thread may hang on a broker that is down.
    pub(crate) async fn finish(mut self) {
        self.stop();
        _ = tokio::time::timeout(FINISH_TIMEOUT, &mut self.ended).await;
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

/// A value whose drop blocks, and so happens on a thread of its own.
pub(crate) struct DropOnThread<T: Send + 'static>(Option<T>);

impl<T: Send + 'static> DropOnThread<T> {
    pub(crate) fn new(value: T) -> Arc<Self> {
        Arc::new(Self(Some(value)))
    }

    /// Drops the value on this thread, unless someone else still uses it.
    pub(crate) fn drop_here(self: Arc<Self>) {
        if let Some(mut last) = Arc::into_inner(self) {
            drop(last.0.take());
        }
    }
}

impl<T: Send + 'static> Deref for DropOnThread<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("the value is taken only to be dropped")
    }
}

impl<T: Send + 'static> Drop for DropOnThread<T> {
    fn drop(&mut self) {
        if let Some(value) = self.0.take() {
            _ = builder().spawn(move || drop(value));
        }
    }
}
