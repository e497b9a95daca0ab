//! A consumer that outlives outages: the one supervisor for subscriptions, servers and inboxes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anymq_core::{Consumer, Error, ErrorKind, GroupSpec, QueueMessage, Resource, Result, Token};
use tokio::time::timeout;

use crate::{context::Context, time::Pauses};

struct Link {
    consumer: Box<dyn Consumer>,
    closed: AtomicBool,
}

/// The right to ack one message. Dropping it leaves the message unacked.
pub(crate) struct Ack {
    link: Arc<Link>,
    token: Token,
}

impl Ack {
    /// Whether the broker has taken the message back, and will deliver it again.
    pub(crate) fn is_revoked(&self) -> bool {
        self.token.lease().is_revoked() || self.link.closed.load(Ordering::Acquire)
    }

    pub(crate) fn spend(self) {
        if !self.is_revoked() {
            self.link.consumer.ack(self.token);
        }
    }
}

pub(crate) struct Feed {
    cx: Arc<Context>,
    spec: GroupSpec,
    /// The group that holds the dead letters, if any are written.
    holding: Option<Resource>,
    link: Arc<Link>,
    pauses: Pauses,
}

impl Feed {
    pub(crate) async fn open(cx: &Arc<Context>, spec: GroupSpec) -> Result<Self> {
        let consumer = cx.insist(format!("subscribe to {spec}"), || cx.backend.subscribe(&spec)).await?;
        Ok(Self {
            cx: cx.clone(),
            spec,
            holding: None,
            link: Link::new(consumer),
            pauses: Pauses::for_outage(),
        })
    }

    /// Also declares the dead letters, now and at each reconnect: a broker that has lost the group has lost them too.
    pub(crate) async fn with_dead_letters(cx: &Arc<Context>, spec: GroupSpec) -> Result<Self> {
        cx.declare_dead_letters(&spec).await?;
        Ok(Self { holding: spec.dead_letters().map(Resource::Group), ..Self::open(cx, spec).await? })
    }

    /// The next messages, after as many reconnects as it takes. An error is final. Drop this future only to close.
    pub(crate) async fn next(&mut self, max: usize) -> Result<Vec<(QueueMessage, Ack)>> {
        loop {
            match self.link.consumer.receive(max).await {
                Ok(batch) => {
                    self.pauses = Pauses::for_outage();
                    let parts = batch.into_iter().map(|inbound| inbound.into_parts());
                    return Ok(parts
                        .map(|(message, token)| (message, Ack { link: self.link.clone(), token }))
                        .collect());
                }
                Err(error) if error.is_temporary() => self.reconnect(&error).await?,
                Err(error) => return Err(error.context(format_args!("cannot receive for {}", self.spec))),
            }
        }
    }

    /// Sends the acks and gives back the rest.
    pub(crate) async fn close(&self) -> Result<()> {
        if self.link.closed.swap(true, Ordering::AcqRel) {
            return Ok(());
        }
        let closed = timeout(self.cx.config.timeouts().connect.get(), self.link.consumer.close()).await;
        closed.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "the broker did not answer"))).map_err(
            |error| {
                error.context(format_args!(
                    "the last acks of {} are unconfirmed, so their messages may come again",
                    self.spec
                ))
            },
        )
    }

    async fn reconnect(&mut self, cause: &Error) -> Result<()> {
        tracing::warn!(source = %self.spec, %cause, "lost the broker; subscribing again");
        let cx = self.cx.clone();
        let _outage = Outage::begin(&cx);
        _ = self.close().await;
        loop {
            self.pauses.wait().await;
            match timeout(cx.config.timeouts().admin.get(), self.join_again()).await {
                Ok(Ok(consumer)) => {
                    tracing::info!(source = %self.spec, "subscribed again");
                    self.link = Link::new(consumer);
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

    async fn join_again(&self) -> Result<Box<dyn Consumer>> {
        if let Some(holding) = &self.holding {
            self.cx.backend.declare(holding).await?;
        }
        self.cx.backend.subscribe(&self.spec).await
    }
}

impl Link {
    fn new(consumer: Box<dyn Consumer>) -> Arc<Self> {
        Arc::new(Self { consumer, closed: AtomicBool::new(false) })
    }
}

/// Counts against the `Mq`'s health while it lives.
struct Outage<'a>(&'a Context);

impl<'a> Outage<'a> {
    fn begin(cx: &'a Context) -> Self {
        cx.reconnecting.fetch_add(1, Ordering::Relaxed);
        cx.telemetry.outage(true);
        Self(cx)
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        self.0.reconnecting.fetch_sub(1, Ordering::Relaxed);
        self.0.telemetry.outage(false);
    }
}
