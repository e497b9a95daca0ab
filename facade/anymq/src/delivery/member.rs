//! What the tasks of one subscription share, and how each of them begins an attempt.

use std::sync::{Arc, OnceLock, Weak};

use anymq_core::{Feature, GroupSpec};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{Delivery, Source},
    crashes::CrashGuard,
    dispatcher::Dispatcher,
    options::{Options, Plan},
    retry_policy::RetryPolicy,
    scheduler::{Job, Scheduler},
    stats::Counters,
};
use crate::{
    context::Context,
    handler::HandlerResult,
    middleware::Route,
    sharing::Finishing,
    stall::Stall,
    telemetry::{Event, OperationSpan},
};

/// One member of a group, or one subscriber to a broadcast.
pub(super) struct Member {
    pub(super) cx: Arc<Context>,
    pub(super) spec: GroupSpec,
    pub(super) source: Arc<Source>,
    pub(super) retry: RetryPolicy,
    pub(super) crash_guard: Option<CrashGuard>,
    pub(super) dispatcher: Dispatcher,
    pub(super) finishing: Finishing,
    /// Whether its messages can move to another member while they run, and the members tell each other of that.
    pub(super) may_outlast_hand_overs: bool,
    /// Cancelled when the drain is over.
    pub(super) drained: CancellationToken,
    /// Why a handler stopped the subscription.
    pub(super) release_reason: OnceLock<String>,
    pub(super) counters: Arc<Counters>,
    /// The stall that all dead letters and scheduled retries share while they cannot be written.
    pub(super) copy_stall: Mutex<Weak<Stall>>,
}

impl Member {
    pub(super) fn new(
        cx: Arc<Context>,
        options: Options,
        plan: Plan,
        crash_guard: Option<CrashGuard>,
        counters: Arc<Counters>,
        stop: CancellationToken,
    ) -> Self {
        let Plan { spec, bounds, .. } = plan;
        cx.telemetry.subscribed(&spec);
        let by_priority = cx.connection.capabilities.has(Feature::Priority) && spec.group().is_some();
        let scheduler = Scheduler::new(spec.ordered(), by_priority, options.limit);
        let capabilities = &cx.connection.capabilities;
        let moves_partitions = capabilities.clean_hand_overs() && !capabilities.sparse_acks();
        Self {
            may_outlast_hand_overs: moves_partitions
                && capabilities.has(Feature::WorkSharing)
                && !spec.ordered()
                && spec.group().is_some(),
            finishing: Finishing::default(),
            dispatcher: Dispatcher::new(scheduler, options.rate, bounds, stop),
            cx,
            spec,
            source: Arc::new(options.source),
            retry: options.retry,
            crash_guard,
            drained: CancellationToken::new(),
            release_reason: OnceLock::new(),
            counters,
            copy_stall: Mutex::default(),
        }
    }

    /// Counts an event in the member's own stats and in the metrics.
    pub(super) fn count(&self, event: Event) {
        self.counters.count(event);
        self.cx.telemetry.count(event, &self.spec);
    }

    /// Counts an attempt, and gives what the handler sees of it.
    pub(super) fn begin_attempt(&self, job: &mut Job) -> Delivery {
        job.state.attempts = job.state.attempts.saturating_add(1);
        Delivery {
            message: job.message.clone(),
            attempt: job.state.attempts,
            source: self.source.clone(),
            lease: job.ack.lease().clone(),
        }
    }

    /// Starts the span of an attempt at these deliveries.
    pub(super) fn begin_span(&self, deliveries: &[Delivery]) -> OperationSpan {
        let attempt = deliveries.first().map_or(1, Delivery::attempt);
        self.cx.telemetry.handle(&self.spec, attempt, deliveries.iter().map(Delivery::message))
    }

    /// Takes a delivery through the `incoming` step of the program's middleware.
    pub(super) async fn run_middleware(&self, delivery: &mut Delivery) -> HandlerResult {
        delivery.message = self.cx.middleware.incoming(self.route(), delivery.message.clone()).await?;
        Ok(())
    }

    /// Runs a handler on one delivery or a batch, inside the program's middleware.
    pub(super) async fn run_handler<D, F>(
        &self,
        mut deliveries: D,
        handler: impl FnOnce(D) -> F + Send,
    ) -> HandlerResult
    where
        D: AsMut<[Delivery]> + Send,
        F: Future<Output = HandlerResult> + Send,
    {
        if self.cx.middleware.is_empty() {
            return handler(deliveries).await;
        }
        // It is boxed to keep the future small where there is no middleware.
        Box::pin(async move {
            let mut messages = Vec::new();
            for delivery in deliveries.as_mut() {
                self.run_middleware(delivery).await?;
                messages.push(delivery.message.clone());
            }
            let handling = async move { handler(deliveries).await };
            self.cx.middleware.around(self.route(), &messages, handling).await.map(drop)
        })
        .await
    }

    fn route(&self) -> Route<'_> {
        Route { topic: &self.source.topic, group: self.source.group.as_deref(), is_call: false }
    }
}
