//! The way of messages from queues to a consumer, and of its acks back to the broker.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::{GroupSpec, Inbound, OffsetTracker, Result, Token, now_ms};
use futures::future::try_join_all;
use parking_lot::Mutex;
use rocketmq_protocol::protocol::body::message_codec::DecodedMessageFrame;
use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};

use crate::{
    connection::{Connection, Link},
    inbox, mapping,
    queue::{Pulled, Queue},
};

/// How many pulls' worth of messages wait for `receive`. Each queue may hold one more.
const BUFFERED_PULLS: usize = 4;

/// When a held pull checks that a busy queue is still empty. A broker misses a message that comes just as it begins to
/// hold, and finds it only at its next round, up to 5 s later.
const SECOND_LOOKS: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(500)];

/// Some messages; none, at the end of a browse; or the failure that ended the feed.
pub(crate) type Batch = Result<Vec<Inbound>>;

pub(crate) struct Feed {
    pub(crate) connection: Arc<Connection>,
    pub(crate) link: Link,
    pub(crate) group: String,
    pub(crate) filter: String,
    /// Whether positions are stored on the broker.
    durable: bool,
    sender: mpsc::Sender<Batch>,
    progress: Mutex<Progress>,
    acked: Notify,
    /// The broker may apply two commits in either order, so only one is under way.
    pub(crate) committing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Progress {
    tracker: OffsetTracker<Queue>,
    /// The offset after the last one that was taken from each queue.
    taken: HashMap<Queue, u64>,
}

impl Feed {
    pub(crate) fn new(connection: &Arc<Connection>, spec: &GroupSpec) -> (Arc<Self>, mpsc::Receiver<Batch>) {
        let (sender, receiver) = mpsc::channel(BUFFERED_PULLS);
        let feed = Self {
            connection: connection.clone(),
            link: connection.own_link(),
            group: connection.config.group_name(spec),
            filter: mapping::filter(spec.tags()),
            durable: spec.group().is_some(),
            sender,
            progress: Mutex::default(),
            acked: Notify::new(),
            committing: tokio::sync::Mutex::default(),
        };
        (Arc::new(feed), receiver)
    }

    /// Begins to own a queue at `offset`, taking back whatever was handed out from it before.
    pub(crate) fn assign(&self, queue: &Queue, offset: u64) {
        let mut progress = self.progress.lock();
        progress.tracker.revoke(queue);
        progress.tracker.assign(queue.clone());
        progress.tracker.skip_to(queue, offset);
        progress.tracker.mark_committed(queue, offset);
        progress.taken.insert(queue.clone(), offset);
    }

    /// Takes back all that was handed out from these queues. Gives their last positions.
    pub(crate) fn revoke(&self, queues: &[Queue]) -> Vec<(Queue, u64)> {
        let mut progress = self.progress.lock();
        queues.iter().filter_map(|queue| Some((queue.clone(), progress.tracker.revoke(queue)?))).collect()
    }

    pub(crate) fn assigned(&self) -> Vec<Queue> {
        self.progress.lock().tracker.assigned().cloned().collect()
    }

    /// Whether all that was taken from these queues is acked.
    pub(crate) fn is_drained(&self, queues: &[Queue]) -> bool {
        let progress = self.progress.lock();
        let drained = |(queue, position): &(Queue, u64)| progress.taken.get(queue) == Some(position);
        progress.tracker.positions().iter().filter(|(queue, _)| queues.contains(queue)).all(drained)
    }

    /// Reads an assigned queue from `offset` on, until something fails.
    pub(crate) async fn follow(self: Arc<Self>, queue: Queue, mut offset: u64) -> Result<()> {
        let mut busy = true;
        loop {
            let Pulled { frames, next } = self.pull(&queue, offset, busy).await?;
            busy = next != offset;
            if next < offset {
                self.assign(&queue, next);
            }
            self.offer(&queue, &frames, next).await;
            offset = next;
        }
    }

    async fn pull(&self, queue: &Queue, offset: u64, busy: bool) -> Result<Pulled> {
        let pull = |wait| queue.pull(&self.link, &self.group, &self.filter, offset, wait);
        let missed = async {
            for pause in SECOND_LOOKS {
                sleep(pause).await;
                if queue.end(&self.link).await? > offset {
                    return pull(false).await;
                }
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            pulled = pull(true) => pulled,
            pulled = missed, if busy => pulled,
        }
    }

    /// Hands over what a queue holds below `next`, once there is room.
    pub(crate) async fn offer(&self, queue: &Queue, frames: &[DecodedMessageFrame], next: u64) {
        let now = now_ms();
        let visible = frames.iter().filter(|frame| !inbox::is_heartbeat(frame));
        let messages: Vec<_> =
            visible.map(|frame| (frame.queue_offset as u64, mapping::from_native(frame, now))).collect();
        // Room comes first: a task that is stopped while it waits must not leave tokens that nobody can ack.
        let room = if messages.is_empty() { None } else { self.sender.reserve().await.ok() };
        let mut progress = self.progress.lock();
        let inbound =
            |(offset, message)| Some(Inbound::new(message, progress.tracker.deliver(queue, offset)?));
        let batch: Vec<_> = messages.into_iter().filter_map(inbound).collect();
        progress.tracker.skip_to(queue, next);
        progress.taken.entry(queue.clone()).and_modify(|taken| *taken = next);
        match room.filter(|_| !batch.is_empty()) {
            Some(room) => room.send(Ok(batch)),
            // Passing messages that were filtered out moves the position too.
            None => self.acked.notify_one(),
        }
    }

    /// Tells `receive` that nothing follows.
    pub(crate) async fn end(&self, outcome: Result<()>) {
        // Only a consumer that is gone does not listen.
        let _ = self.sender.send(outcome.map(|()| Vec::new())).await;
    }

    pub(crate) fn ack(&self, token: &Token) {
        self.progress.lock().tracker.ack(token);
        self.acked.notify_one();
    }

    /// Commits soon after each ack, until that fails.
    pub(crate) async fn keep_committing(&self) -> Result<()> {
        if !self.durable {
            return std::future::pending().await;
        }
        loop {
            self.acked.notified().await;
            let turn = self.committing.lock().await;
            self.commit().await?;
            drop(turn);
            sleep(self.connection.commits.next_delay()).await;
        }
    }

    /// Stores the positions that have moved. The caller holds `committing`, or is the only one left.
    pub(crate) async fn commit(&self) -> Result<()> {
        let positions = if self.durable { self.progress.lock().tracker.uncommitted() } else { Vec::new() };
        let commits = positions.iter().map(async |(queue, position)| {
            queue.commit(&self.link, &self.group, *position).await?;
            self.progress.lock().tracker.mark_committed(queue, *position);
            Ok(())
        });
        try_join_all(commits).await.map(drop)
    }
}
