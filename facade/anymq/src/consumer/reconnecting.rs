//! Receiving from the backend's consumer, and replacing it when it fails or asks for a fresh start.

use std::{
    convert::Infallible,
    mem::take,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use anymq_core::{
    Consumer, Error, ErrorKind, Feature, GroupSpec, Inbound, Lease, QueueMessage, Resource, Result, Start,
    adapter::Backoff,
};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::time::{Instant, MissedTickBehavior, interval_at, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{
    ack::{AckHandle, Generation},
    size::RecentWeight,
};
use crate::{context::Context, stall::Stall, time::outage_backoff};

/// How often a consumer is asked whether it is stalled. One that stores no positions has fewer ways to be.
const STALL_CHECK: Duration = Duration::from_secs(1);
const STALL_CHECK_WITH_SPARSE_ACKS: Duration = Duration::from_secs(10);

/// How long attempts may hold up an [urgent](Refresh::Urgent) refresh, where running a message twice keeps the order.
pub(crate) const URGENT_REFRESH_WAIT: Duration = Duration::from_secs(5);

/// The time between two offers of an [optional](Refresh::Optional) refresh.
const GROWTH_INTERVAL: Duration = Duration::from_secs(30);

/// The pause between tries while a broker that has served a consumer refuses it. That is never final: a secret may be in the
/// middle of a rotation, and a node whose login service is in trouble refuses as it would a wrong password.
const REFUSAL_PAUSE: Duration = Duration::from_secs(2);

/// A broker may take a consumer back, and then refuse it the messages again. A refusal is over once none has come for this long.
const PROBATION: Duration = Duration::from_secs(3);

type Batch = Vec<(QueueMessage, AckHandle)>;

/// Why a consumer should give back what it has not acked, and subscribe again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Refresh {
    /// The messages have become smaller, so its prefetch could grow again. It can go on receiving without.
    Optional,
    /// Messages have waited for long. The attempts are slow then, and cutting them off would only repeat that.
    Needed,
    /// Its buffer has overflowed, and it receives nothing more.
    Urgent,
}

pub(crate) enum Received {
    Messages(Batch),
    /// To follow it, let the attempts end, [`leave`](ReconnectingConsumer::leave), and [`rejoin`](ReconnectingConsumer::rejoin).
    Refresh(Refresh),
}

/// Receives for one group or broadcast, and subscribes again whenever the backend's consumer fails for a passing reason.
pub(crate) struct ReconnectingConsumer {
    cx: Arc<Context>,
    /// Its prefetch is lowered while the messages are too large for the backend's buffer.
    spec: GroupSpec,
    full_prefetch: usize,
    /// Whether the buffer of `current` has overflowed.
    has_overflowed: bool,
    next_growth: Instant,
    weight: RecentWeight,
    /// The group that holds the dead letters, if any are written.
    dead_letters: Option<Resource>,
    current: Arc<Generation>,
    /// Those under which `current` has handed out messages.
    leases: Vec<Lease>,
    stall_watch: Option<AbortOnDropHandle<()>>,
    /// The close of `current`, once it has begun. It is kept, so that a close during a reconnect learns how it went.
    closing: Option<Shared<BoxFuture<'static, Result<()>>>>,
    /// It lasts until a message is received, so that a consumer which fails at once does not reconnect in a tight loop.
    backoff: Option<Backoff>,
    /// It lasts while the broker refuses this consumer.
    refused: Option<Stall>,
}

impl ReconnectingConsumer {
    pub(crate) async fn open(cx: &Arc<Context>, spec: GroupSpec) -> Result<Self> {
        let current = Generation::new(cx.admin.subscribe(&spec).await?, spec.window(), Arc::default());
        Ok(Self {
            stall_watch: watch_for_stalls(cx, &spec, &current),
            cx: cx.clone(),
            full_prefetch: spec.prefetch(),
            has_overflowed: false,
            next_growth: Instant::now(),
            spec: spec.with_rejoining(true),
            weight: RecentWeight::default(),
            dead_letters: None,
            current,
            leases: Vec::new(),
            closing: None,
            backoff: None,
            refused: None,
        })
    }

    /// Also declares the dead letters, now and at each reconnect: a broker that has lost the group has lost them too. Such a
    /// group is made again at the oldest message that is left, so that it skips none.
    ///
    /// The group comes first, so that a backend can take its dead letters for proof that it has existed.
    pub(crate) async fn open_for_handlers(cx: &Arc<Context>, spec: GroupSpec) -> Result<Self> {
        if spec.dead_letter_expired() {
            cx.admin.declare(&spec.clone().with_dead_letter_expired(false)).await?;
            cx.admin.declare_dead_letters(&spec).await?;
        }
        let mut consumer = Self::open(cx, spec.clone()).await?;
        match cx.admin.declare_dead_letters(&spec).await {
            Ok(()) => consumer.dead_letters = spec.dead_letters().map(Resource::Group),
            Err(refusal) if refusal.kind() == ErrorKind::Auth => tracing::warn!(
                source = %spec,
                %refusal,
                "this user may not keep dead letters, so a message that fails for good will stay unacked, and `health` will fail"
            ),
            Err(error) => {
                _ = consumer.close().await;
                return Err(error);
            }
        }
        if spec.group().is_some() && cx.connection.capabilities.has(Feature::Replay) {
            consumer.spec = consumer.spec.clone().with_start(Start::Earliest);
        }
        Ok(consumer)
    }

    /// The most unacked messages that the backend lets this consumer have at present.
    pub(crate) fn prefetch(&self) -> usize {
        self.spec.prefetch()
    }

    /// How many messages like the last ones fit into so many bytes, or the largest until one has been seen. It is at least one.
    pub(crate) fn fitting(&self, bytes: usize) -> usize {
        self.weight.fitting(bytes).unwrap_or_else(|| bytes / self.cx.config().max_payload().max(1)).max(1)
    }

    /// Asks the broker for `wanted` messages in all. Of those beyond the `held` ones, twice as many must fit the backend's
    /// buffer, since a backend follows the window only roughly.
    pub(crate) fn set_window(&mut self, held: usize, wanted: usize) {
        let most = held.saturating_add(self.fitting_the_buffer().div_ceil(2));
        let window = wanted.min(most).min(self.spec.prefetch());
        if window != self.spec.window() {
            self.spec = self.spec.clone().with_window(window);
        }
        self.current.consumer.set_window(window);
    }

    fn fitting_the_buffer(&self) -> usize {
        self.spec.buffer_bytes().and_then(|bytes| self.weight.fitting(bytes)).unwrap_or(usize::MAX)
    }

    /// The next messages, after as many reconnects and fresh starts as it takes. An error is final. Drop this future only to
    /// close.
    pub(crate) async fn receive(&mut self, max: usize) -> Result<Batch> {
        loop {
            match self.receive_until_refresh(max).await? {
                Received::Messages(batch) => return Ok(batch),
                Received::Refresh(Refresh::Optional) if !self.leases.iter().all(Lease::is_idle) => continue,
                Received::Refresh(Refresh::Urgent) => _ = timeout(URGENT_REFRESH_WAIT, self.recall()).await,
                Received::Refresh(_) => self.recall().await,
            }
            self.leave().await;
            self.rejoin().await?;
        }
    }

    /// The same, but it leaves a fresh start to the caller.
    pub(crate) async fn receive_until_refresh(&mut self, max: usize) -> Result<Received> {
        let prefetch = self.spec.prefetch();
        if prefetch < self.full_prefetch
            && self.fitting_the_buffer() >= (4 * prefetch).min(2 * self.full_prefetch)
            && Instant::now() >= self.next_growth
        {
            self.next_growth = Instant::now() + GROWTH_INTERVAL;
            return Ok(Received::Refresh(Refresh::Optional));
        }
        let received = loop {
            match self.receive_once(max).await {
                Ok(received) => break received,
                Err(error) if matches!(error.kind(), ErrorKind::QueueFull | ErrorKind::Overloaded) => {
                    tracing::debug!(source = %self.spec, cause = %error, "the consumer needs a fresh start");
                    self.has_overflowed = error.kind() == ErrorKind::QueueFull;
                    let why = if self.has_overflowed { Refresh::Urgent } else { Refresh::Needed };
                    return Ok(Received::Refresh(why));
                }
                Err(error) if error.is_temporary() => self.reconnect(&error).await?,
                Err(error) if error.kind() == ErrorKind::Auth => {
                    self.wait_out(&error).await?;
                    self.reconnect(&error).await?;
                }
                Err(error) => return Err(error.context(format_args!("cannot receive for {}", self.spec))),
            }
        };
        self.backoff = None;
        let mut batch = Vec::with_capacity(received.len());
        for inbound in received {
            let (message, token) = inbound.into_parts();
            self.weight.add(&message);
            self.note_lease(token.lease());
            batch.push((message, AckHandle::received(self.current.clone(), token)));
        }
        Ok(Received::Messages(batch))
    }

    async fn receive_once(&mut self, max: usize) -> Result<Vec<Inbound>> {
        let mut receiving = self.current.consumer.receive(max);
        if self.refused.is_none() {
            return receiving.await;
        }
        let early = timeout(PROBATION, &mut receiving).await;
        if !matches!(early, Ok(Err(_))) {
            self.refused = None;
        }
        match early {
            Ok(received) => received,
            Err(_) => receiving.await,
        }
    }

    fn note_lease(&mut self, lease: &Lease) {
        if !self.leases.iter().rev().any(|known| known.id() == lease.id()) {
            self.leases.retain(|known| !known.is_revoked());
            self.leases.push(lease.clone());
        }
    }

    /// Lets no more attempts start at what was received, and waits for those that are running.
    pub(crate) async fn recall(&self) {
        self.leases.iter().for_each(Lease::recall);
        for lease in &self.leases {
            lease.wait_until_idle().await;
        }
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
            self.stall_watch = None;
            let leases = take(&mut self.leases);
            let limit = self.cx.config().timeouts().connect.get();
            let close = async move {
                let closed = timeout(limit, generation.consumer.close()).await;
                // Not every backend does that itself, and handlers that still run must learn of their loss.
                leases.iter().for_each(Lease::revoke);
                closed.unwrap_or_else(|_| Err(Error::new(ErrorKind::Timeout, "the broker did not answer")))
            };
            close.boxed().shared()
        });
        closing.clone().await
    }

    /// Gives back what is not acked, and is no member until [`rejoin`](Self::rejoin). A running attempt loses its message.
    pub(crate) async fn leave(&mut self) {
        tracing::info!(source = %self.spec, "giving back the messages that are not acked");
        self.refused = None;
        self.begin_drain();
        if let Err(error) = self.close_current().await {
            tracing::warn!(source = %self.spec, %error, "the last acks are unconfirmed, so their messages may come again");
        }
    }

    /// Looks after the group while this is no member.
    pub(crate) async fn keep_declared(&mut self) -> Infallible {
        let Some(interval) =
            self.cx.connection.capabilities.renewal_interval().filter(|_| self.spec.group().is_some())
        else {
            return std::future::pending().await;
        };
        loop {
            sleep(interval).await;
            for what in [Some(Resource::Group(self.spec.clone())), self.dead_letters.clone()].iter().flatten()
            {
                if let Err(error) = self.cx.connection.backend.declare(what).await {
                    tracing::debug!(source = %self.spec, %error, "could not renew a paused member's group");
                }
            }
        }
    }

    /// Subscribes again with a prefetch whose messages fit the backend's buffer, for as long as it takes. An error is final.
    pub(crate) async fn rejoin(&mut self) -> Result<()> {
        // The average size lags behind a change. Halving ends a series of overflows soon, whatever that average says.
        let most = if take(&mut self.has_overflowed) {
            self.spec.prefetch().div_ceil(2)
        } else {
            self.full_prefetch
        };
        self.spec = self.spec.clone().with_prefetch(self.fitting_the_buffer().min(most));
        // A consumer that asks for one fresh start after another must not spin.
        self.backoff.get_or_insert_with(outage_backoff).wait().await;
        if self.try_to_subscribe().await? {
            return Ok(());
        }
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
            if self.try_to_subscribe().await? {
                return Ok(());
            }
        }
    }

    /// It is false while the broker is away.
    async fn try_to_subscribe(&mut self) -> Result<bool> {
        match timeout(self.cx.config().timeouts().admin.get(), self.subscribe_again()).await {
            Ok(Ok(consumer)) => {
                tracing::info!(source = %self.spec, "subscribed again");
                self.current =
                    Generation::new(consumer, self.spec.window(), self.current.missed_an_ack.clone());
                self.stall_watch = watch_for_stalls(&self.cx, &self.spec, &self.current);
                self.closing = None;
                if self.spec.group().is_none() {
                    self.spec
                        .report_loss(None, "a broadcast misses what is published while it is not subscribed");
                }
                return Ok(true);
            }
            Ok(Err(error)) if !error.is_temporary() => self.wait_out(&error).await?,
            Ok(Err(error)) => tracing::debug!(source = %self.spec, %error, "the broker is still away"),
            Err(_) => tracing::debug!(source = %self.spec, "the broker is still silent"),
        }
        Ok(false)
    }

    /// Pauses after a refusal that may pass, and gives back any other.
    async fn wait_out(&mut self, refusal: &Error) -> Result<()> {
        if !matches!(refusal.kind(), ErrorKind::Auth | ErrorKind::Backend | ErrorKind::Config) {
            self.refused = None;
            return Err(refusal.clone().context(format_args!("cannot subscribe to {} again", self.spec)));
        }
        self.refused.get_or_insert_with(|| {
            self.cx.stalls.begin(&self.spec, format!("the broker refuses it: {refusal}"))
        });
        sleep(REFUSAL_PAUSE).await;
        Ok(())
    }

    async fn subscribe_again(&self) -> Result<Box<dyn Consumer>> {
        let backend = &self.cx.connection.backend;
        if let Some(dead_letters) = &self.dead_letters {
            backend.declare(dead_letters).await?;
        }
        backend.subscribe(&self.spec).await
    }
}

/// Reports a member that cannot join its group, store its position or reach a partition. That takes a broker.
fn watch_for_stalls(
    cx: &Arc<Context>,
    spec: &GroupSpec,
    generation: &Arc<Generation>,
) -> Option<AbortOnDropHandle<()>> {
    let capabilities = &cx.connection.capabilities;
    if spec.group().is_none() || (capabilities.sparse_acks() && !capabilities.has(Feature::Durability)) {
        return None;
    }
    let interval = if capabilities.sparse_acks() { STALL_CHECK_WITH_SPARSE_ACKS } else { STALL_CHECK };
    let runtime = cx.connection.runtime.clone();
    let (cx, spec, generation) = (cx.clone(), spec.clone(), generation.clone());
    Some(AbortOnDropHandle::new(runtime.spawn(async move {
        // All consumers are looked at together, so that many idle ones wake a thread once.
        let mut ticks = interval_at(cx.connection.opened, interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        // The first tick lies in the past.
        ticks.tick().await;
        let mut stall = None;
        loop {
            ticks.tick().await;
            match generation.consumer.stall() {
                Some(cause) => _ = stall.get_or_insert_with(|| cx.stalls.begin(&spec, cause)),
                None => stall = None,
            }
        }
    })))
}
