//! A consumer that outlives outages. Subscriptions, servers and inboxes all receive through one.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anymq_core::{
    Consumer, Error, ErrorKind, GroupSpec, QueueMessage, Resource, Result, Token, adapter::Backoff,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::time::timeout;

use crate::{context::Context, time::outage_backoff};

/// One of the backend's consumers, from its subscribe to its close.
struct Generation {
    consumer: Box<dyn Consumer>,
    is_closed: AtomicBool,
    has_acks: AtomicBool,
    /// Whether a message was finished after its generation had closed, so that the broker never got the ack. All
    /// generations share it.
    missed_an_ack: Arc<AtomicBool>,
}

impl Generation {
    fn new(consumer: Box<dyn Consumer>, missed_an_ack: Arc<AtomicBool>) -> Arc<Self> {
        Arc::new(Self {
            consumer,
            is_closed: AtomicBool::new(false),
            has_acks: AtomicBool::new(false),
            missed_an_ack,
        })
    }
}

/// The right to ack one message. Dropping it leaves the message unacked.
pub(crate) struct AckHandle {
    generation: Arc<Generation>,
    token: Token,
}

impl AckHandle {
    /// Whether the broker has taken the message back, and will deliver it again.
    pub(crate) fn is_revoked(&self) -> bool {
        self.token.lease().is_revoked() || self.generation.is_closed.load(Ordering::Acquire)
    }

    pub(crate) fn ack(self) {
        if self.generation.is_closed.load(Ordering::Acquire) {
            self.generation.missed_an_ack.store(true, Ordering::Release);
        } else if !self.token.lease().is_revoked() {
            // Only the first ack writes, so that workers do not contend for the flag.
            if !self.generation.has_acks.load(Ordering::Relaxed) {
                self.generation.has_acks.store(true, Ordering::Relaxed);
            }
            self.generation.consumer.ack(self.token);
        }
    }

    #[cfg(test)]
    pub(crate) fn new(consumer: Box<dyn Consumer>, token: Token) -> Self {
        Self { generation: Generation::new(consumer, Arc::default()), token }
    }
}

/// Receives for one group or broadcast, and subscribes again whenever the backend's consumer fails for a passing reason.
pub(crate) struct ReconnectingConsumer {
    cx: Arc<Context>,
    spec: GroupSpec,
    /// The group that holds the dead letters, if any are written.
    dead_letters: Option<Resource>,
    current: Arc<Generation>,
    /// The close of `current`, once it has begun. It is kept, so that a close during a reconnect learns how it went.
    closing: Option<Shared<BoxFuture<'static, Result<()>>>>,
    /// It lasts until a message is received, so that a consumer which fails at once does not reconnect in a tight loop.
    backoff: Option<Backoff>,
}

impl ReconnectingConsumer {
    pub(crate) async fn open(cx: &Arc<Context>, spec: GroupSpec) -> Result<Self> {
        let current = Generation::new(cx.admin.subscribe(&spec).await?, Arc::default());
        Ok(Self { cx: cx.clone(), spec, dead_letters: None, current, closing: None, backoff: None })
    }

    /// Also declares the dead letters, now and at each reconnect: a broker that has lost the group has lost them too.
    pub(crate) async fn open_with_dead_letters(cx: &Arc<Context>, spec: GroupSpec) -> Result<Self> {
        cx.admin.declare_dead_letters(&spec).await?;
        let dead_letters = spec.dead_letters().map(Resource::Group);
        Ok(Self { dead_letters, ..Self::open(cx, spec).await? })
    }

    /// The next messages, after as many reconnects as it takes. An error is final. Drop this future only to close.
    pub(crate) async fn receive(&mut self, max: usize) -> Result<Vec<(QueueMessage, AckHandle)>> {
        let batch = loop {
            match self.current.consumer.receive(max).await {
                Ok(batch) => break batch,
                Err(error) if error.is_temporary() => self.reconnect(&error).await?,
                Err(error) => return Err(error.context(format_args!("cannot receive for {}", self.spec))),
            }
        };
        self.backoff = None;
        let parts = batch.into_iter().map(|inbound| inbound.into_parts());
        Ok(parts
            .map(|(message, token)| (message, AckHandle { generation: self.current.clone(), token }))
            .collect())
    }

    /// Says that nothing more will be received. Acks that were missed in an outage which is over are forgotten: their
    /// messages have been delivered again.
    pub(crate) fn begin_drain(&self) {
        if !self.is_reconnecting() {
            self.current.missed_an_ack.store(false, Ordering::Release);
        }
    }

    fn is_reconnecting(&self) -> bool {
        self.closing.is_some()
    }

    /// Sends the acks and gives back the rest. It fails if an outage may have kept acks from the broker.
    pub(crate) async fn close(&mut self) -> Result<()> {
        let is_durable = self.spec.group().is_some();
        let has_acks_to_lose = is_durable && self.current.has_acks.load(Ordering::Relaxed);
        let was_reconnecting = self.is_reconnecting();
        let mut closed = self.close_current().await;
        if was_reconnecting && !has_acks_to_lose {
            closed = Ok(());
        }
        if closed.is_ok() && is_durable && self.current.missed_an_ack.load(Ordering::Acquire) {
            closed = Err(Error::new(ErrorKind::Unavailable, "the connection to the broker was lost"));
        }
        closed.map_err(|error| {
            error.context(format_args!(
                "the last acks of {} are unconfirmed, so their messages may come again",
                self.spec
            ))
        })
    }

    async fn close_current(&mut self) -> Result<()> {
        let closing = self.closing.get_or_insert_with(|| {
            let generation = self.current.clone();
            generation.is_closed.store(true, Ordering::Release);
            let limit = self.cx.config().timeouts().connect.get();
            let close = async move {
                let closed = timeout(limit, generation.consumer.close()).await;
                closed.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "the broker did not answer")))
            };
            close.boxed().shared()
        });
        closing.clone().await
    }

    /// Gives back what is not acked, and is no member until [`rejoin`](Self::rejoin).
    pub(crate) async fn leave(&mut self) {
        tracing::info!(source = %self.spec, "leaving the group until attempts may start again");
        if let Err(error) = self.close_current().await {
            tracing::warn!(source = %self.spec, %error, "the last acks are unconfirmed, so their messages may come again");
        }
    }

    /// Subscribes again, for as long as it takes. An error is final.
    pub(crate) async fn rejoin(&mut self) -> Result<()> {
        let cx = self.cx.clone();
        let _unhealthy = cx.services.begin_reconnect();
        self.keep_subscribing().await
    }

    async fn reconnect(&mut self, cause: &Error) -> Result<()> {
        tracing::warn!(source = %self.spec, %cause, "lost the broker; subscribing again");
        let cx = self.cx.clone();
        let _unhealthy = cx.services.begin_reconnect();
        let _counted = cx.telemetry.begin_reconnect();
        // What this fails to ack is delivered again. Only a close before then has to report it.
        _ = self.close_current().await;
        self.keep_subscribing().await
    }

    async fn keep_subscribing(&mut self) -> Result<()> {
        loop {
            self.backoff.get_or_insert_with(outage_backoff).wait().await;
            match timeout(self.cx.config().timeouts().admin.get(), self.subscribe_again()).await {
                Ok(Ok(consumer)) => {
                    tracing::info!(source = %self.spec, "subscribed again");
                    self.current = Generation::new(consumer, self.current.missed_an_ack.clone());
                    self.closing = None;
                    return Ok(());
                }
                Ok(Err(error)) if !error.is_temporary() => {
                    return Err(error.context(format_args!("cannot subscribe to {} again", self.spec)));
                }
                Ok(Err(error)) => tracing::debug!(source = %self.spec, %error, "the broker is still away"),
                Err(_) => tracing::debug!(source = %self.spec, "the broker is still silent"),
            }
        }
    }

    async fn subscribe_again(&self) -> Result<Box<dyn Consumer>> {
        let backend = &self.cx.connection.backend;
        if let Some(dead_letters) = &self.dead_letters {
            backend.declare(dead_letters).await?;
        }
        backend.subscribe(&self.spec).await
    }
}
