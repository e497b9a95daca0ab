//! A consumer's position in each of its queues: messages are noted as they are delivered, and acks become commits.
//!
//! The fetching tasks, the consumer's background task and the caller of `ack` all come here. The invariants:
//!
//! - A position never passes a message that is not acked.
//! - Only one commit is under way at a time, since the broker may apply two in either order. Whoever commits holds a
//!   [`CommitGuard`]. The exception is a consumer that fails: it gives up the commit that is under way and makes a last one.
//!   If the broker applies them in the wrong order, some messages come again.

use std::{collections::HashMap, convert::Infallible, sync::Arc};

use anymq_core::{
    Inbound, QueueMessage, Result, Token,
    adapter::{CommitThrottle, Committer, OffsetTracker},
};
use futures::future::try_join_all;
use parking_lot::Mutex;

use crate::protocol::{Queue, SocketPool};

pub(super) type CommitGuard<'a> = tokio::sync::MutexGuard<'a, ()>;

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
    /// The offset after the last one that was fetched from each queue.
    fetched_to: HashMap<Queue, u64>,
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

    /// Begins to own a queue at `offset`. The tokens that were handed out for it before are revoked.
    pub(super) fn assign(&self, queue: &Queue, offset: u64) {
        let mut state = self.state.lock();
        state.tracker.revoke(queue);
        state.tracker.assign(queue.clone());
        state.tracker.skip_to(queue, offset);
        state.tracker.mark_committed(queue, offset);
        state.fetched_to.insert(queue.clone(), offset);
    }

    pub(super) fn assigned(&self) -> Vec<Queue> {
        self.state.lock().tracker.assigned().cloned().collect()
    }

    /// Stops owning these queues, and revokes their tokens. Gives their last positions.
    pub(super) fn revoke(&self, queues: &[Queue]) -> Vec<(Queue, u64)> {
        let mut state = self.state.lock();
        queues.iter().filter_map(|queue| Some((queue.clone(), state.tracker.revoke(queue)?))).collect()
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
        if let Some(fetched_to) = state.fetched_to.get_mut(queue) {
            *fetched_to = next;
        }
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

    /// Whether every message that was fetched from these queues is acked.
    pub(super) fn is_drained(&self, queues: &[Queue]) -> bool {
        let state = self.state.lock();
        let mut positions = state.tracker.positions();
        positions.retain(|(queue, _)| queues.contains(queue));
        positions.iter().all(|(queue, position)| state.fetched_to.get(queue) == Some(position))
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
    pub(super) async fn commit(&self, guard: &CommitGuard<'_>) -> Result<()> {
        let positions = self.state.lock().tracker.uncommitted();
        self.store(&positions, guard).await
    }

    /// Stops owning these queues, and stores their last positions for the next owner.
    pub(super) async fn revoke_and_commit(&self, queues: &[Queue]) -> Result<()> {
        let guard = self.lock_commits().await;
        self.store(&self.revoke(queues), &guard).await
    }

    async fn store(&self, positions: &[(Queue, u64)], _: &CommitGuard<'_>) -> Result<()> {
        let Some(group) = &self.group else { return Ok(()) };
        let commits = positions.iter().map(async |(queue, position)| {
            queue.commit(&self.sockets, group, *position).await?;
            self.state.lock().tracker.mark_committed(queue, *position);
            Ok(())
        });
        try_join_all(commits).await.map(drop)
    }
}
