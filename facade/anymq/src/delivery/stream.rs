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

use super::{Delivery, Subscription, intake::Intake, schedule::Job};
use crate::{HandlerError, handler::guarded, telemetry::Watch, time::after};

/// How long a dropped delivery stays away, so that dropping it again and again neither spins nor starves others.
const COMEBACK: Duration = Duration::from_millis(100);

/// A subscription as a stream. It ends with the subscription; an error is its last item.
///
/// In an ordered group, a key's next message comes only after the one before is settled.
#[must_use = "dropping a subscription stops it"]
pub struct Deliveries {
    items: BoxStream<'static, Result<PendingDelivery>>,
    subscription: Subscription,
}

impl Deliveries {
    pub(super) fn new(intake: Arc<Intake>, subscription: Subscription) -> Self {
        let deliveries = futures::stream::unfold(intake, |intake| async {
            loop {
                let mut job = intake.next().await?;
                let delivery = intake.begin_attempt(&mut job);
                let watch = intake.watch(std::slice::from_ref(&delivery));
                let mut pending = PendingDelivery { delivery, job: Some(job), intake: intake.clone(), watch };
                let span = pending.span().clone();
                match guarded(intake.admit(&mut pending.delivery)).instrument(span).await {
                    Ok(()) => return Some((Ok(pending), intake)),
                    Err(error) => pending.fail(error),
                }
            }
        });
        let failure = futures::stream::once(subscription.0.ended.clone())
            .filter_map(|ended| async { ended.err().map(Err) });
        Self { items: deliveries.chain(failure).fuse().boxed(), subscription }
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
    intake: Arc<Intake>,
    watch: Watch,
}

impl PendingDelivery {
    /// The span of this attempt. Work done inside it belongs to the message's trace.
    pub fn span(&self) -> &Span {
        &self.watch.span
    }

    /// Finishes the message. The ack reaches the broker shortly after, and at the latest when the stream is closed.
    pub fn ack(mut self) {
        self.watch.succeed();
        self.job.take().into_iter().for_each(|job| self.intake.ack(job, true));
    }

    /// Counts a failure, as a handler's error does: the message is retried, then dead-lettered.
    pub fn fail(mut self, error: impl Into<HandlerError>) {
        let error = error.into();
        self.watch.fail_handler(error.code().unwrap_or(codes::HANDLER), &error);
        if let Some(job) = self.job.take() {
            self.intake.fail(job, &error, true);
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
            job.ticket.attempts -= 1;
            self.intake.update(|schedule| schedule.put_off(job, after(COMEBACK)));
        }
    }
}

impl fmt::Debug for PendingDelivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.delivery.fmt(f)
    }
}
