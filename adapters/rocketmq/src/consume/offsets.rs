//! A consumer's position in each of its queues: messages are noted as they are delivered, and acks become commits.
//!
//! The fetching tasks, the consumer's background task and the caller of `ack` all come here. The invariants:
//!
//! - A position never passes a message that is not acked.
//! - Only one commit is under way at a time, since the broker may apply two in either order. Whoever commits holds a
//!   [`CommitGuard`]. The exception is a consumer that fails: it gives up the commit that is under way and makes a last one.
//!   If the broker applies them in the wrong order, some messages come again.
//! - Only the last commit for a queue also stores what is finished beyond the position.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use anymq_core::{
    Inbound, QueueMessage, Result, Token,
    adapter::{CommitThrottle, Committer, OffsetTracker, Progress},
};
use futures::future::try_join_all;
use parking_lot::Mutex;

use crate::{
    admin::progress::ProgressRecord,
    protocol::{Queue, SocketPool},
};

pub(super) type CommitGuard<'a> = tokio::sync::MutexGuard<'a, ()>;

/// Where a queue stood when it was given up.
pub(super) struct Last {
    pub(super) queue: Queue,
    pub(super) progress: Progress,
    is_committed: bool,
    is_recorded: bool,
}

pub(super) struct Offsets {
    sockets: Arc<SocketPool>,
    /// The group to commit for. `None` for a reader without a group, whose positions stay in memory.
    group: Option<String>,
    state: Mutex<State>,
    committer: Committer,
    commit_lock: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct State {
    tracker: OffsetTracker<Queue>,
    /// The records that a browser has found on the broker, and need not write again.
    found: HashMap<Queue, Progress>,
}

impl Offsets {
    pub(super) fn new(sockets: Arc<SocketPool>, group: Option<String>) -> Self {
        Self {
            sockets,
            group,
            state: Mutex::default(),
            committer: Committer::default(),
            commit_lock: tokio::sync::Mutex::default(),
        }
    }

    /// Begins to own a queue at `start`. The tokens that were handed out for it before are revoked.
    pub(super) fn assign(&self, queue: &Queue, start: &Progress) {
        let mut state = self.state.lock();
        state.tracker.revoke(queue);
        state.tracker.assign(queue.clone());
        state.tracker.resume(queue, start);
    }

    /// The same for a browser, which leaves the broker's record of `start` in place.
    pub(super) fn assign_to_browser(&self, queue: &Queue, start: Progress) {
        self.assign(queue, &start);
        self.state.lock().found.insert(queue.clone(), start);
    }

    pub(super) fn assigned(&self) -> Vec<Queue> {
        self.state.lock().tracker.assigned().cloned().collect()
    }

    /// Lets no further attempt start on a queue's messages.
    pub(super) fn recall(&self, queue: &Queue) {
        self.state.lock().tracker.recall(queue);
    }

    /// Whether no attempt is running on a queue's messages.
    pub(super) fn is_idle(&self, queue: &Queue) -> bool {
        self.state.lock().tracker.is_idle(queue)
    }

    /// Stops owning these queues, and revokes their tokens.
    pub(super) fn revoke(&self, queues: &[Queue]) -> Vec<Last> {
        let State { tracker, found } = &mut *self.state.lock();
        let uncommitted = tracker.uncommitted();
        let mut last = Vec::new();
        for queue in queues {
            if let Some(progress) = tracker.progress(queue) {
                let is_committed = !uncommitted.iter().any(|(moved, _)| moved == queue);
                let is_recorded = found.get(queue) == Some(&progress);
                last.push(Last { queue: queue.clone(), progress, is_committed, is_recorded });
            }
            tracker.revoke(queue);
        }
        last
    }

    /// The offset of the first message that is not acked.
    pub(super) fn position(&self, queue: &Queue) -> Option<u64> {
        self.state.lock().tracker.progress(queue).map(|progress| progress.position())
    }

    /// The offset to pull from next. It lies beyond what an earlier owner has finished.
    pub(super) fn next_wanted(&self, queue: &Queue) -> Option<u64> {
        self.state.lock().tracker.next_wanted(queue)
    }

    /// Notes that a queue was fetched up to `next`, and passes the messages with their tokens to `hand_over`, if there
    /// are any. That runs under the lock, so the queue cannot be revoked in between.
    pub(super) fn deliver(
        &self,
        queue: &Queue,
        messages: Vec<(u64, QueueMessage)>,
        next: u64,
        hand_over: impl FnOnce(Vec<Inbound>),
    ) {
        let mut state = self.state.lock();
        let mut batch = Vec::with_capacity(messages.len());
        for (offset, message) in messages {
            if let Some(token) = state.tracker.deliver(queue, offset) {
                batch.push(Inbound::new(message, token));
            }
        }
        state.tracker.skip_to(queue, next);
        if batch.is_empty() {
            // Messages that were filtered out move the position too, and no ack will ask for that commit.
            self.committer.request();
        } else {
            hand_over(batch);
        }
    }

    pub(super) fn ack(&self, token: &Token) {
        self.state.lock().tracker.ack(token);
        self.committer.request();
    }

    /// Commits soon after each ack, until a commit fails.
    pub(super) async fn keep_committing(&self, throttle: &CommitThrottle) -> Result<Infallible> {
        if self.group.is_none() {
            return std::future::pending().await;
        }
        self.committer.run(throttle, || async { self.commit(&self.lock_commits().await).await }).await
    }

    /// Waits for the commit that is under way, and keeps others from starting.
    pub(super) async fn lock_commits(&self) -> CommitGuard<'_> {
        self.commit_lock.lock().await
    }

    /// Stores the positions that have moved.
    async fn commit(&self, _: &CommitGuard<'_>) -> Result<()> {
        let Some(group) = &self.group else { return Ok(()) };
        let positions = self.state.lock().tracker.uncommitted();
        let commits = positions.iter().map(async |(queue, position)| {
            queue.commit(&self.sockets, group, *position).await?;
            self.state.lock().tracker.mark_committed(queue, *position);
            Ok(())
        });
        try_join_all(commits).await.map(drop)
    }

    /// Stops owning these queues, and stores where they stand for the next owner.
    pub(super) async fn hand_over(&self, queues: &[Queue]) -> Result<()> {
        let guard = self.lock_commits().await;
        self.commit_last(&self.revoke(queues), &guard).await
    }

    /// Stores where revoked queues stand.
    pub(super) async fn commit_last(&self, last: &[Last], _: &CommitGuard<'_>) -> Result<()> {
        let Some(group) = &self.group else { return Ok(()) };
        let commits = last.iter().map(async |Last { queue, progress, is_committed, is_recorded }| {
            if !is_committed {
                queue.commit(&self.sockets, group, progress.position()).await?;
            }
            if !is_recorded {
                ProgressRecord { sockets: &self.sockets, group, queue }.write(progress).await;
            }
            Ok(())
        });
        try_join_all(commits).await.map(drop)
    }
}
