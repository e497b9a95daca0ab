//! The consumer that members, broadcast subscribers and browsers all are. They differ in the task that feeds it.

use std::{sync::Arc, time::Duration, vec};

use anymq_core::{Consumer, Error, ErrorKind, Inbound, Result, Token, async_trait};
use tokio::{
    sync::{Mutex, mpsc},
    task::{JoinHandle, JoinSet},
    time::timeout,
};

use crate::{
    error,
    feed::{Batch, Feed},
    member::Membership,
};

/// How long a last commit after a failure, or taking leave, may take.
const PARTING_TIMEOUT: Duration = Duration::from_secs(1);

/// What a consumer is to its queues.
pub(crate) enum Role {
    Member(Arc<Membership>),
    Inbox,
    /// A broadcast subscriber or a browser, whom no later consumer follows.
    Passing,
}

pub(crate) struct RocketMqConsumer {
    shared: Arc<Shared>,
    buffer: Mutex<Buffer>,
    task: JoinHandle<()>,
}

struct Shared {
    feed: Arc<Feed>,
    role: Role,
    /// How the last commit went, once there has been one.
    parted: parking_lot::Mutex<Option<Result<()>>>,
}

struct Buffer {
    receiver: mpsc::Receiver<Batch>,
    current: vec::IntoIter<Inbound>,
    end: Option<Result<()>>,
}

impl RocketMqConsumer {
    /// Runs `work`, which fills the feed and ends only when it fails.
    pub(crate) fn start(
        feed: Arc<Feed>,
        receiver: mpsc::Receiver<Batch>,
        role: Role,
        work: impl Future<Output = Result<()>> + Send + 'static,
    ) -> Self {
        let shared = Arc::new(Shared { feed, role, parted: parking_lot::Mutex::default() });
        let task = tokio::spawn(shared.clone().run(work));
        let buffer = Buffer { receiver, current: Vec::new().into_iter(), end: None };
        Self { shared, buffer: Mutex::new(buffer), task }
    }
}

impl Shared {
    async fn run(self: Arc<Self>, work: impl Future<Output = Result<()>>) {
        let Err(failure) = tokio::try_join!(work, self.feed.keep_committing()) else { return };
        let outage = failure.is_temporary();
        // What was deleted under a consumer is made again, or refused, when the engine subscribes again.
        let failure = match failure.kind() {
            ErrorKind::NotFound => error::unavailable(failure.message()),
            _ => failure,
        };
        {
            let _turn = self.feed.committing.lock().await;
            let committed = timeout(PARTING_TIMEOUT, self.feed.commit()).await;
            self.part(committed.unwrap_or_else(|_| Err(failure.clone())), outage);
        }
        self.feed.link.close();
        self.feed.end(Err(failure)).await;
    }

    /// Takes back every message. After an outage, the next consumer is told how far this one had got.
    fn part(&self, committed: Result<()>, outage: bool) {
        let positions = self.feed.revoke(&self.feed.assigned());
        if outage && !matches!(self.role, Role::Passing) {
            let positions =
                positions.into_iter().map(|(queue, offset)| ((self.feed.group.clone(), queue), offset));
            self.feed.connection.reached.lock().extend(positions);
        }
        *self.parted.lock() = Some(committed);
    }
}

#[async_trait]
impl Consumer for RocketMqConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        let mut buffer = self.buffer.lock().await;
        let mut messages = Vec::new();
        loop {
            let parts = buffer.current.by_ref().map(Inbound::into_parts);
            let live = parts
                .filter(|(_, token)| !token.lease().is_revoked())
                .map(|(message, token)| Inbound::new(message, token));
            messages.extend(live.take(max - messages.len()));
            let batch = match &buffer.end {
                Some(end) if messages.is_empty() => return end.clone().map(|()| messages),
                None if messages.is_empty() => buffer.receiver.recv().await,
                None if messages.len() < max => buffer.receiver.try_recv().ok(),
                _ => None,
            };
            match batch {
                Some(Ok(batch)) if !batch.is_empty() => buffer.current = batch.into_iter(),
                Some(end) => buffer.end = Some(end.map(drop)),
                None => return Ok(messages),
            }
        }
    }

    fn ack(&self, token: Token) {
        self.shared.feed.ack(&token);
    }

    async fn close(&self) -> Result<()> {
        let feed = &self.shared.feed;
        let _turn = feed.committing.lock().await;
        self.task.abort();
        if let Some(committed) = self.shared.parted.lock().clone() {
            return committed;
        }
        let committed = feed.commit().await;
        self.shared.part(committed.clone(), committed.as_ref().is_err_and(Error::is_temporary));
        if let (Role::Member(membership), Ok(())) = (&self.shared.role, &committed) {
            // If this fails, the broker notices the closed socket instead.
            let _ = timeout(PARTING_TIMEOUT, membership.leave()).await;
        }
        feed.link.close();
        committed
    }
}

impl Drop for RocketMqConsumer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Waits until one of the tasks that follow queues fails.
pub(crate) async fn first_failure(followers: &mut JoinSet<Result<()>>) -> Error {
    loop {
        match followers.join_next().await {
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
