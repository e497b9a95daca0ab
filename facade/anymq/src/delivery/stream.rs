//! Deliveries as a `Stream`, acked by hand.

use std::{
    fmt,
    ops::Deref,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use anymq_core::{Result, codes};
use futures::{Stream, StreamExt, stream::BoxStream};
use tracing::{Instrument, Span};

use super::{
    attempt::Delivery, member::Member, retry::Attempted, scheduler::Job, settle, stats::SubscriptionStats,
    subscription::Subscription,
};
use crate::{
    handler::{HandlerError, catch_panic},
    telemetry::OperationSpan,
    time::after,
};

/// How long a dropped delivery stays away, so that dropping it again and again neither spins nor starves others.
const REDELIVERY_DELAY: Duration = Duration::from_millis(100);

/// A subscription as a stream. It ends with the subscription; an error is its last item.
///
/// In an ordered group, a key's next message comes only after the one before is settled.
#[must_use = "dropping a subscription stops it"]
pub struct Deliveries {
    items: BoxStream<'static, Result<PendingDelivery>>,
    subscription: Subscription,
}

impl Deliveries {
    pub(super) fn new(member: Arc<Member>, subscription: Subscription) -> Self {
        let deliveries = futures::stream::unfold(member, |member| async {
            let delivery = PendingDelivery::next(&member).await?;
            Some((Ok(delivery), member))
        });
        let failure = futures::stream::once(subscription.service.ended())
            .filter_map(|ended| async { ended.err().map(Err) });
        Self { items: deliveries.chain(failure).fuse().boxed(), subscription }
    }

    /// Gives no more deliveries until [`resume`](Self::resume), as [`Subscription::pause`] does.
    pub fn pause(&self) {
        self.subscription.pause();
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.subscription.resume();
    }

    /// What this member holds now, and what it has done.
    pub fn stats(&self) -> SubscriptionStats {
        self.subscription.stats()
    }

    /// Parts the subscription from its deliveries, so that one task can pause or close it while another reads.
    pub fn split(self) -> (Subscription, impl Stream<Item = Result<PendingDelivery>> + Send + Unpin) {
        (self.subscription, self.items)
    }

    /// Drains, and waits until the broker has every ack. Settle or drop every delivery first: the drain waits for them.
    pub async fn close(self) -> Result<()> {
        // It may hold a delivery that is still in the middleware.
        drop(self.items);
        self.subscription.close().await
    }
}

impl Stream for Deliveries {
    type Item = Result<PendingDelivery>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.items.poll_next_unpin(cx)
    }
}

impl fmt::Debug for Deliveries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deliveries").finish_non_exhaustive()
    }
}

/// A [`Delivery`] that waits to be settled. Dropping it gives it back: it comes again, and no failure is counted.
#[must_use = "a delivery that is not acked comes again"]
pub struct PendingDelivery {
    delivery: Delivery,
    job: Option<Job>,
    member: Arc<Member>,
    span: OperationSpan,
}

impl PendingDelivery {
    /// The next delivery that passes the middleware; none once the drain has begun.
    async fn next(member: &Arc<Member>) -> Option<Self> {
        loop {
            let mut job = settle::next_job(member).await?;
            let delivery = member.begin_attempt(&mut job);
            let span = member.begin_span(std::slice::from_ref(&delivery));
            let tracing_span = span.tracing_span().clone();
            let mut pending = Self { delivery, job: Some(job), member: member.clone(), span };
            match catch_panic(member.run_middleware(&mut pending.delivery)).instrument(tracing_span).await {
                Ok(()) => return Some(pending),
                Err(error) => pending.fail(error),
            }
        }
    }

    /// The span of this attempt. Work done inside it belongs to the message's trace.
    pub fn span(&self) -> &Span {
        self.span.tracing_span()
    }

    /// Finishes the message. The ack reaches the broker shortly after, and at the latest when the stream is closed.
    pub fn ack(mut self) {
        self.span.succeed();
        if let Some(job) = self.job.take() {
            settle::succeed(&self.member, job);
        }
    }

    /// Counts a failure, as a handler's error does: the message is retried, then dead-lettered.
    pub fn fail(mut self, error: impl Into<HandlerError>) {
        let error = error.into();
        self.span.fail_handler(error.code().unwrap_or(codes::HANDLER), &error);
        if let Some(job) = self.job.take() {
            settle::fail(&self.member, job, &error, Attempted::Alone);
        }
    }
}

impl Deref for PendingDelivery {
    type Target = Delivery;

    fn deref(&self) -> &Delivery {
        &self.delivery
    }
}

impl Drop for PendingDelivery {
    fn drop(&mut self) {
        if let Some(mut job) = self.job.take() {
            job.state.attempts -= 1;
            self.member.dispatcher.update(|scheduler| scheduler.defer(job, after(REDELIVERY_DELAY)));
        }
    }
}

impl fmt::Debug for PendingDelivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.delivery.fmt(f)
    }
}
