//! Pulling messages from queues into the channel that `receive` reads.
//!
//! Each queue has a task of its own, which may be aborted at any await. A message gets its token only when the channel
//! has room for it, so an aborted task leaves no token that nobody can ack.
//!
//! Fetched messages stay within the consumer's [`Room`]. A task reserves its part before it pulls from a queue that has a
//! backlog. A long poll may wait for long, and so reserves nothing: if what it brings does not fit, that is dropped and
//! pulled again when there is room.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, GroupSpec, Inbound, QueueMessage, Result, adapter::Progress, now_ms};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{Instant, sleep, sleep_until},
};

use super::{
    offsets::Offsets,
    room::{Reservation, Room},
};
use crate::{
    connection::Connection,
    mapping,
    protocol::{Frame, Pulled, Queue, SocketPool},
};

/// How many pulls' worth of messages wait for `receive`. Each queue's task may hold one more, if there is room.
const BUFFERED_PULLS: usize = 4;

/// The most that a broker gives for one pull by default, unless one message is larger.
const USUAL_PULL_BYTES: usize = 256 << 10;

/// The pauses after which a long poll on a busy queue checks that the queue is still empty. A broker misses a message
/// that comes just as it begins to hold the poll, and finds it only at its next round, up to 5 s later.
const RECHECK_PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

/// How long a master may take to index what it has copied as a slave.
const CATCH_UP_WAIT: Duration = Duration::from_secs(2);

/// How far the clocks of a master and its slave may differ.
const CLOCK_SLACK_MS: i64 = 10_000;

/// It takes longer than this to delete a topic, make it again and fill it as far as it was.
const QUICKEST_REMAKING_MS: i64 = 20;

/// The least time for a long poll that brings nothing. A master that has become a slave does not hold it.
const SHORTEST_EMPTY_POLL: Duration = Duration::from_millis(100);

/// What goes through the channel.
pub(super) enum Fetched {
    /// At least one.
    Messages(Vec<Inbound>, Reservation),
    /// Nothing follows: a browse has read everything, or the consumer has failed.
    End(Result<()>),
}

pub(super) struct Fetcher {
    pub(super) connection: Arc<Connection>,
    pub(super) spec: GroupSpec,
    /// This consumer's own sockets.
    pub(super) sockets: Arc<SocketPool>,
    /// The group's name on the broker.
    pub(super) group: String,
    pub(super) filter: String,
    pub(super) offsets: Offsets,
    /// When the last message that was fetched from each queue had been stored, or else its oldest, in milliseconds since 1970.
    pub(super) last_stored: Mutex<HashMap<Queue, i64>>,
    room: Room,
    sender: mpsc::Sender<Fetched>,
}

impl Fetcher {
    pub(super) fn new(
        connection: &Arc<Connection>,
        spec: &GroupSpec,
    ) -> (Arc<Self>, mpsc::Receiver<Fetched>) {
        let (sender, receiver) = mpsc::channel(BUFFERED_PULLS);
        let sockets = Arc::new(connection.new_socket_pool());
        let group = connection.config.group_name(spec);
        let fetcher = Self {
            connection: connection.clone(),
            spec: spec.clone(),
            offsets: Offsets::new(sockets.clone(), spec.group().map(|_| group.clone())),
            sockets,
            group,
            filter: mapping::tag_filter(spec.tags()),
            last_stored: Mutex::default(),
            room: Room::new(spec.buffer_bytes()),
            sender,
        };
        (Arc::new(fetcher), receiver)
    }

    /// Passes on the frames that a queue holds below `next`, once there is room for them.
    pub(super) async fn deliver_frames(&self, queue: &Queue, frames: &[Frame], next: u64) {
        let messages = read_frames(frames);
        let reservation = self.room.reserve(bytes_of(&messages)).await;
        self.deliver(queue, messages, next, reservation).await;
    }

    /// Passes on the messages that a queue holds below `next`, once the channel takes them.
    async fn deliver(
        &self,
        queue: &Queue,
        messages: Vec<(u64, QueueMessage)>,
        next: u64,
        reservation: Reservation,
    ) {
        let permit = if messages.is_empty() { None } else { self.sender.reserve().await.ok() };
        self.offsets.deliver(queue, messages, next, |batch| {
            if let Some(permit) = permit {
                permit.send(Fetched::Messages(batch, reservation));
            }
        });
    }

    /// Tells `receive` that nothing follows.
    pub(super) async fn end(&self, outcome: Result<()>) {
        // This fails only if the consumer was dropped.
        let _ = self.sender.send(Fetched::End(outcome)).await;
    }

    /// Reads an assigned queue from `offset` on, until a request fails.
    async fn fetch_queue(self: Arc<Self>, queue: Queue, mut offset: u64) -> Result<()> {
        let stored_ms = match self.connection.resume.remove_last_stored(&self.group, &queue) {
            None if offset > 0 => queue.first_stored_ms(&self.sockets).await?,
            known => known.unwrap_or(0),
        };
        if stored_ms > 0 {
            self.last_stored.lock().insert(queue.clone(), stored_ms);
        }
        let mut is_busy = true;
        let mut has_backlog = false;
        let mut largest_pull = USUAL_PULL_BYTES;
        loop {
            let reservation = self.room.reserve(if has_backlog { largest_pull } else { 0 }).await;
            let began = Instant::now();
            let Pulled { frames, next, first, end } = if has_backlog {
                queue.pull(&self.sockets, &self.group, &self.filter, offset).await?
            } else {
                tokio::select! {
                    biased;
                    pulled = queue.long_poll(&self.sockets, &self.group, &self.filter, offset) => pulled?,
                    pulled = self.pull_if_missed(&queue, offset), if is_busy => pulled?,
                }
            };
            if offset > 0 && self.was_made_again(&queue, frames.first(), offset > end).await? {
                self.spec.report_loss(None, &format!("topic '{}' was deleted and made again", queue.topic));
                self.last_stored.lock().remove(&queue);
                self.offsets.assign(&queue, &Progress::at(0));
                offset = 0;
                continue;
            }
            // A reader without a group starts at 0 to get whatever is left.
            if offset < first && (offset > 0 || self.spec.group().is_some()) {
                let cause = "RocketMQ has deleted messages before they were read; check its `fileReservedTime` and its disk";
                self.spec.report_loss(Some(first - offset), cause);
            }
            if offset > end {
                drop(reservation);
                offset = self.go_back(&queue, offset, next).await?;
                continue;
            }
            if let Some(last) = frames.last() {
                self.last_stored.lock().insert(queue.clone(), last.store_timestamp);
            }
            let messages = read_frames(&frames);
            drop(frames);
            let bytes = bytes_of(&messages);
            largest_pull = largest_pull.max(bytes);
            let Some(reservation) = self.room.try_resize(reservation, bytes) else {
                has_backlog = true;
                continue;
            };
            if next < offset {
                self.offsets.assign(&queue, &Progress::at(next));
            }
            self.deliver(&queue, messages, next, reservation).await;
            is_busy = next != offset;
            offset = self.offsets.next_wanted(&queue).unwrap_or(next);
            has_backlog = is_busy && offset < end;
            if !is_busy {
                sleep_until(began + SHORTEST_EMPTY_POLL).await;
            }
        }
    }

    /// A long poll outlasts the deletion of its topic, and goes on at its old offset in the next. So the broker is asked after each
    /// pause between two messages, and when the offset `is_beyond_the_end`.
    async fn was_made_again(
        &self,
        queue: &Queue,
        next: Option<&Frame>,
        is_beyond_the_end: bool,
    ) -> Result<bool> {
        let Some(stored_ms) = self.last_stored.lock().get(queue).copied() else { return Ok(false) };
        let follows_a_pause =
            next.is_some_and(|frame| frame.store_timestamp - stored_ms >= QUICKEST_REMAKING_MS);
        Ok((follows_a_pause || is_beyond_the_end) && queue.was_made_after(&self.sockets, stored_ms).await?)
    }

    /// Where to go on in a queue that ends before `offset`. What was written since it lost its tail lies below that.
    async fn go_back(&self, queue: &Queue, offset: u64, first: u64) -> Result<u64> {
        if self.sockets.health().is_cluster() {
            sleep(CATCH_UP_WAIT).await;
            if queue.end_offset(&self.sockets).await? >= offset {
                return Ok(offset);
            }
        }
        let last_stored = self.last_stored.lock().get(queue).copied();
        let start = match last_stored {
            Some(time_ms) => queue.offset_at(&self.sockets, time_ms - CLOCK_SLACK_MS).await?,
            None => first,
        };
        let start = start.min(self.offsets.position(queue).unwrap_or(start));
        tracing::warn!(
            topic = %queue.topic, broker = %queue.broker.name, queue = queue.id, offset, start,
            "RocketMQ has lost the end of a queue; reading it again from an earlier offset"
        );
        self.offsets.assign(queue, &Progress::at(start));
        Ok(start)
    }

    /// Fetches the messages that a long poll has missed. It never returns if there are none.
    async fn pull_if_missed(&self, queue: &Queue, offset: u64) -> Result<Pulled> {
        for pause in RECHECK_PAUSES {
            sleep(pause).await;
            if queue.end_offset(&self.sockets).await? > offset {
                return queue.pull(&self.sockets, &self.group, &self.filter, offset).await;
            }
        }
        std::future::pending().await
    }
}

/// The messages in frames, each with its offset.
fn read_frames(frames: &[Frame]) -> Vec<(u64, QueueMessage)> {
    let now = now_ms();
    let wanted = frames.iter().filter(|frame| !mapping::is_heartbeat(frame));
    wanted.map(|frame| (frame.queue_offset as u64, mapping::from_native(frame, now))).collect()
}

fn bytes_of(messages: &[(u64, QueueMessage)]) -> usize {
    messages.iter().map(|(_, message)| message.body().len() + message.header_bytes()).sum()
}

/// The tasks that read a consumer's queues. Dropping this aborts them.
#[derive(Default)]
pub(super) struct FetchTasks(JoinSet<Result<()>>);

impl FetchTasks {
    /// Assigns a queue to the consumer, and starts to read it at `start`.
    pub(super) fn start(&mut self, fetcher: &Arc<Fetcher>, queue: Queue, start: &Progress) -> AbortHandle {
        fetcher.offsets.assign(&queue, start);
        let fetching = fetcher.clone().fetch_queue(queue, start.position());
        self.0.spawn_on(fetching, fetcher.connection.runtime.handle())
    }

    /// Waits until one of the tasks fails. Being aborted is no failure.
    pub(super) async fn first_failure(&mut self) -> Error {
        loop {
            match self.0.join_next().await {
                Some(Ok(Err(error))) => return error,
                Some(Err(panic)) if panic.is_panic() => {
                    return Error::new(ErrorKind::Backend, "reading from RocketMQ panicked")
                        .with_source(panic.to_string());
                }
                Some(_) => {}
                None => std::future::pending().await,
            }
        }
    }
}
