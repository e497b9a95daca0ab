//! The messages that have come from the broker, and that the engine has not received yet.

use std::{collections::VecDeque, time::Duration};

use anymq_core::{Error, ErrorKind, Inbound, Result};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// One `receive` takes no further message once it has this many bytes.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// Beyond these a group's member is overloaded. Other readers have none, since they must drop nothing.
#[derive(Default)]
pub(super) struct Limits {
    pub(super) bytes: Option<usize>,
    /// How long a message may wait to be received.
    pub(super) wait: Option<Duration>,
}

/// How much a buffer holds.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub(super) messages: usize,
    pub(super) bytes: usize,
}

/// The consumer's task fills it, and `receive` empties it.
pub(super) struct Buffer {
    limits: Limits,
    state: Mutex<State>,
    filled: Notify,
    emptied: Notify,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Waiting>,
    bytes: usize,
    /// What `receive` gives after the waiting messages. `Ok` is the end of browsing. Once it is set, nothing is added.
    end: Option<Result<()>>,
}

struct Waiting {
    inbound: Inbound,
    bytes: usize,
    since: Instant,
}

impl Buffer {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, state: Mutex::default(), filled: Notify::new(), emptied: Notify::new() }
    }

    /// Adds a message, and gives the level with it. `None` means that it was dropped, as every later one will be.
    pub(super) fn push(&self, inbound: Inbound, bytes: usize) -> Option<Level> {
        let mut state = self.state.lock();
        if state.end.is_some() {
            return None;
        }
        let was_empty = state.waiting.is_empty();
        if !was_empty && self.limits.bytes.is_some_and(|limit| state.bytes + bytes > limit) {
            state.end = Some(Err(too_many_bytes()));
            return None;
        }
        state.bytes += bytes;
        state.waiting.push_back(Waiting { inbound, bytes, since: Instant::now() });
        let level = state.level();
        drop(state);
        if was_empty {
            self.filled.notify_one();
        }
        Some(level)
    }

    /// Says that no message follows those that wait.
    pub(super) fn finish(&self) {
        self.state.lock().end.get_or_insert(Ok(()));
        self.filled.notify_one();
    }

    /// Drops the messages that wait, and gives `error` in their place.
    pub(super) fn fail(&self, error: Error) {
        *self.state.lock() = State::failed(error);
        self.filled.notify_one();
    }

    /// Waits until `has_room` accepts the level.
    pub(super) async fn wait_for_room(&self, has_room: impl Fn(Level) -> bool) {
        while !has_room(self.state.lock().level()) {
            self.emptied.notified().await;
        }
    }

    pub(super) async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        loop {
            if let Some(received) = self.try_receive(max) {
                self.emptied.notify_one();
                return received;
            }
            self.filled.notified().await;
        }
    }

    fn try_receive(&self, max: usize) -> Option<Result<Vec<Inbound>>> {
        let mut state = self.state.lock();
        if let Some(oldest) = state.waiting.front()
            && self.limits.wait.is_some_and(|limit| oldest.since.elapsed() >= limit)
        {
            *state = State::failed(waited_too_long());
        }
        if state.waiting.is_empty() {
            return state.end.clone().map(|end| end.map(|()| Vec::new()));
        }
        let mut batch = Vec::with_capacity(max.min(state.waiting.len()));
        let mut bytes = 0;
        while batch.len() < max
            && bytes < MAX_BATCH_BYTES
            && let Some(next) = state.waiting.pop_front()
        {
            bytes += next.bytes;
            batch.push(next.inbound);
        }
        state.bytes -= bytes;
        Some(Ok(batch))
    }
}

impl State {
    fn failed(error: Error) -> Self {
        Self { end: Some(Err(error)), ..Self::default() }
    }

    fn level(&self) -> Level {
        Level { messages: self.waiting.len(), bytes: self.bytes }
    }
}

fn too_many_bytes() -> Error {
    Error::new(
        ErrorKind::QueueFull,
        "RabbitMQ has sent more than `limits.prefetch_bytes`; the rest will come again",
    )
}

fn waited_too_long() -> Error {
    let text =
        "prefetched messages have waited for half of RabbitMQ's `consumer_timeout`; they will come again";
    Error::new(ErrorKind::Overloaded, text)
}
