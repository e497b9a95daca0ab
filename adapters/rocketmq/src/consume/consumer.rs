//! The `Consumer` of a browser, and that of one replica group's queues for a member, a broadcast subscriber or an inbox.
//!
//! One background task runs the work that fills the fetcher's channel, and commits. It is on the connection's own runtime,
//! which no handler can block. `receive`, `ack` and `close` run in their callers' tasks. The invariants:
//!
//! - A consumer ends once, by a failure of that task or by `close`. It then revokes every token and makes a last commit.
//! - Both ways hold the commit lock while they do so. So `close` never aborts the task in the middle of a commit, and
//!   after a failure it gives the result of the last commit that the task made.

use std::{sync::Arc, time::Duration, vec};

use anymq_core::{Consumer, Error, ErrorKind, Inbound, Result, Token, async_trait};
use tokio::{
    sync::{Mutex, mpsc, watch},
    task::JoinHandle,
    time::timeout,
};

use super::{
    fetcher::{Fetched, Fetcher},
    membership::Membership,
    offsets::Last,
    room::Reservation,
};
use crate::error;

/// How long the last commit may take after a failure.
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(1);

const LEAVE_TIMEOUT: Duration = Duration::from_secs(1);

/// The bytes at which a batch is full.
const BATCH_BYTES: usize = 4 << 20;

pub(super) enum ConsumerKind {
    Member { membership: Arc<Membership>, stall: Arc<parking_lot::Mutex<Option<String>>> },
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
    failure: watch::Sender<Option<Error>>,
}

/// The receiving end of the fetcher's channel.
struct Buffer {
    receiver: mpsc::Receiver<Fetched>,
    /// What is left of the batch that was last taken from the channel.
    batch: vec::IntoIter<Inbound>,
    /// The room that it takes.
    reservation: Option<Reservation>,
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
        let shared = Arc::new(Shared {
            fetcher,
            kind,
            last_commit: parking_lot::Mutex::default(),
            failure: watch::Sender::default(),
        });
        let task = shared.fetcher.connection.runtime.handle().spawn(shared.clone().run(work));
        let buffer = Buffer { receiver, batch: Vec::new().into_iter(), reservation: None, end: None };
        Self { shared, buffer: Mutex::new(buffer), task }
    }

    /// Why it has ended, if it has failed.
    pub(super) fn failure(&self) -> Option<Error> {
        self.shared.failure.borrow().clone()
    }

    /// It passes over another consumer's token.
    pub(super) fn ack_if_own(&self, token: &Token) {
        self.shared.fetcher.offsets.ack(token);
    }

    pub(super) async fn wait_for_failure(&self) {
        _ = self.shared.failure.subscribe().wait_for(Option::is_some).await;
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
        let last = offsets.revoke(&offsets.assigned());
        let committed = timeout(LAST_COMMIT_TIMEOUT, offsets.commit_last(&last, &guard)).await;
        self.finish(last, committed.unwrap_or_else(|_| Err(failure.clone())), is_outage);
        drop(guard);

        self.fetcher.sockets.close();
        self.failure.send_replace(Some(failure.clone()));
        self.fetcher.end(Err(failure)).await;
    }

    /// After an outage, a member or an inbox saves its positions for the consumer that replaces it.
    fn finish(&self, last: Vec<Last>, last_commit: Result<()>, is_outage: bool) {
        let fetcher = &self.fetcher;
        if is_outage && matches!(self.kind, ConsumerKind::Member { .. } | ConsumerKind::Inbox) {
            for Last { queue, progress, .. } in last {
                fetcher.connection.resume.save_offset(&fetcher.group, &queue, progress.position());
            }
            for (queue, &time_ms) in &*fetcher.last_stored.lock() {
                fetcher.connection.resume.save_last_stored(&fetcher.group, queue, time_ms);
            }
        }
        *self.last_commit.lock() = Some(last_commit);
    }
}

impl Buffer {
    /// The next message of the current batch. Those that were recalled or revoked are dropped.
    fn next(&mut self) -> Option<Inbound> {
        let next =
            self.batch.by_ref().map(Inbound::into_parts).find(|(_, token)| !token.lease().is_recalled());
        if self.batch.len() == 0 {
            self.reservation = None;
        }
        next.map(|(message, token)| Inbound::new(message, token))
    }
}

#[async_trait]
impl Consumer for RocketMqConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut buffer = self.buffer.lock().await;
        let mut messages = Vec::new();
        let mut bytes = 0;
        loop {
            while messages.len() < max
                && bytes < BATCH_BYTES
                && let Some(inbound) = buffer.next()
            {
                bytes += inbound.message().body().len();
                messages.push(inbound);
            }
            // It waits only while it has no message, so dropping this future loses none.
            let fetched = match &buffer.end {
                Some(end) if messages.is_empty() => return end.clone().map(|()| messages),
                None if messages.is_empty() => buffer.receiver.recv().await,
                None if messages.len() < max && bytes < BATCH_BYTES => buffer.receiver.try_recv().ok(),
                _ => None,
            };
            match fetched {
                Some(Fetched::Messages(batch, reservation)) => {
                    buffer.batch = batch.into_iter();
                    buffer.reservation = Some(reservation);
                }
                Some(Fetched::End(outcome)) => buffer.end = Some(outcome),
                None => return Ok(messages),
            }
        }
    }

    fn ack(&self, token: Token) {
        self.ack_if_own(&token);
    }

    fn stall(&self) -> Option<String> {
        match &self.shared.kind {
            ConsumerKind::Member { stall, .. } => stall.lock().clone(),
            _ => None,
        }
    }

    async fn close(&self) -> Result<()> {
        let fetcher = &self.shared.fetcher;
        let guard = fetcher.offsets.lock_commits().await;
        self.task.abort();
        if let Some(committed) = self.shared.last_commit.lock().clone() {
            return committed;
        }
        let last = fetcher.offsets.revoke(&fetcher.offsets.assigned());
        let committed = fetcher.offsets.commit_last(&last, &guard).await;
        let is_outage = committed.as_ref().is_err_and(Error::is_temporary);
        self.shared.finish(last, committed.clone(), is_outage);
        if let ConsumerKind::Member { membership, .. } = &self.shared.kind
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
