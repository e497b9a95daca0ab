//! The `Consumer` of members, broadcast subscribers, inboxes and browsers.
//!
//! One background task runs the work that fills the fetcher's channel, and commits. `receive`, `ack` and `close` run in
//! their callers' tasks. The invariants:
//!
//! - A consumer ends once, by a failure of that task or by `close`. It then makes a last commit and revokes every token.
//! - Both ways hold the commit lock while they do so. So `close` never aborts the task in the middle of a commit, and
//!   after a failure it gives the result of the last commit that the task made.

use std::{sync::Arc, time::Duration, vec};

use anymq_core::{Consumer, Error, ErrorKind, Inbound, Result, Token, async_trait};
use tokio::{
    sync::{Mutex, mpsc},
    task::JoinHandle,
    time::timeout,
};

use super::{
    fetcher::{Fetched, Fetcher},
    membership::Membership,
};
use crate::error;

/// How long the last commit may take after a failure.
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(1);

const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) enum ConsumerKind {
    Member(Arc<Membership>),
    Inbox,
    Broadcast,
    Browser,
}

pub(super) struct RocketMqConsumer {
    shared: Arc<Shared>,
    buffer: Mutex<Buffer>,
    task: JoinHandle<()>,
}

/// What the consumer shares with its background task.
struct Shared {
    fetcher: Arc<Fetcher>,
    kind: ConsumerKind,
    /// The result of the last commit, once the consumer has ended.
    last_commit: parking_lot::Mutex<Option<Result<()>>>,
}

/// The receiving end of the fetcher's channel.
struct Buffer {
    receiver: mpsc::Receiver<Fetched>,
    /// What is left of the batch that was last taken from the channel.
    batch: vec::IntoIter<Inbound>,
    end: Option<Result<()>>,
}

impl RocketMqConsumer {
    /// Runs `work` in the background. It makes the fetcher deliver messages, and its failure ends the consumer.
    pub(super) fn start(
        fetcher: Arc<Fetcher>,
        receiver: mpsc::Receiver<Fetched>,
        kind: ConsumerKind,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Self {
        let shared = Arc::new(Shared { fetcher, kind, last_commit: parking_lot::Mutex::default() });
        let task = tokio::spawn(shared.clone().run(work));
        let buffer = Buffer { receiver, batch: Vec::new().into_iter(), end: None };
        Self { shared, buffer: Mutex::new(buffer), task }
    }
}

impl Shared {
    async fn run(self: Arc<Self>, work: impl Future<Output = Result<()>>) {
        let offsets = &self.fetcher.offsets;
        let committing = offsets.keep_committing(&self.fetcher.connection.commit_throttle);
        let Err(failure) = tokio::try_join!(work, committing);
        let is_outage = failure.is_temporary();
        // A topic or group was deleted under the consumer. `Unavailable` makes the engine subscribe again, which either
        // creates it anew or is refused.
        let failure = match failure.kind() {
            ErrorKind::NotFound => error::unavailable(failure.message()),
            _ => failure,
        };

        let guard = offsets.lock_commits().await;
        let committed = timeout(LAST_COMMIT_TIMEOUT, offsets.commit(&guard)).await;
        self.finish(committed.unwrap_or_else(|_| Err(failure.clone())), is_outage);
        drop(guard);

        self.fetcher.sockets.close();
        self.fetcher.end(Err(failure)).await;
    }

    /// Revokes every token. After an outage, a member or an inbox saves its positions for the consumer that replaces it.
    fn finish(&self, last_commit: Result<()>, is_outage: bool) {
        let fetcher = &self.fetcher;
        let positions = fetcher.offsets.revoke(&fetcher.offsets.assigned());
        if is_outage && matches!(self.kind, ConsumerKind::Member(_) | ConsumerKind::Inbox) {
            for (queue, offset) in positions {
                fetcher.connection.resume.save_offset(&fetcher.group, queue, offset);
            }
        }
        *self.last_commit.lock() = Some(last_commit);
    }
}

impl Buffer {
    /// Moves messages of the current batch to `messages` until that has `max`. Revoked ones are dropped.
    fn take_into(&mut self, messages: &mut Vec<Inbound>, max: usize) {
        while messages.len() < max
            && let Some(inbound) = self.batch.next()
        {
            let (message, token) = inbound.into_parts();
            if !token.lease().is_revoked() {
                messages.push(Inbound::new(message, token));
            }
        }
    }
}

#[async_trait]
impl Consumer for RocketMqConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut buffer = self.buffer.lock().await;
        let mut messages = Vec::new();
        loop {
            buffer.take_into(&mut messages, max);
            // It waits only while it has no message, so dropping this future loses none.
            let fetched = match &buffer.end {
                Some(end) if messages.is_empty() => return end.clone().map(|()| messages),
                None if messages.is_empty() => buffer.receiver.recv().await,
                None if messages.len() < max => buffer.receiver.try_recv().ok(),
                _ => None,
            };
            match fetched {
                Some(Fetched::Messages(batch)) => buffer.batch = batch.into_iter(),
                Some(Fetched::End(outcome)) => buffer.end = Some(outcome),
                None => return Ok(messages),
            }
        }
    }

    fn ack(&self, token: Token) {
        self.shared.fetcher.offsets.ack(&token);
    }

    async fn close(&self) -> Result<()> {
        let fetcher = &self.shared.fetcher;
        let guard = fetcher.offsets.lock_commits().await;
        self.task.abort();
        if let Some(committed) = self.shared.last_commit.lock().clone() {
            return committed;
        }
        let committed = fetcher.offsets.commit(&guard).await;
        let is_outage = committed.as_ref().is_err_and(Error::is_temporary);
        self.shared.finish(committed.clone(), is_outage);
        if let ConsumerKind::Member(membership) = &self.shared.kind
            && committed.is_ok()
        {
            // If this fails, the broker notices the closed socket instead.
            let _ = timeout(LEAVE_TIMEOUT, membership.leave()).await;
        }
        fetcher.sockets.close();
        committed
    }
}

impl Drop for RocketMqConsumer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
