//! The tasks that run handlers, one message or one batch at a time.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use anymq_core::codes;
use tokio::{sync::Mutex, time::timeout_at};

use super::{Delivery, intake::Intake, schedule::Job};
use crate::{
    HandlerError, HandlerResult,
    handler::guarded,
    telemetry::Watch,
    time::{after, show},
};

pub(super) async fn work<F>(
    intake: Arc<Intake>,
    limit: Option<Duration>,
    handler: Arc<impl Fn(Delivery) -> F>,
) where
    F: Future<Output = HandlerResult>,
{
    while let Some(mut job) = intake.next().await {
        let mut delivery = intake.begin_attempt(&mut job);
        let watch = intake.watch(std::slice::from_ref(&delivery));
        let outcome = {
            let handling = pin!(async {
                intake.admit(&mut delivery).await?;
                handler(delivery).await
            });
            attempt(limit, &watch, handling).await
        };
        drop(watch);
        match outcome {
            Ok(()) => intake.ack(job, true),
            Err(error) => intake.fail(job, &error, true),
        }
    }
}

pub(super) struct Batching {
    size: usize,
    wait: Duration,
    /// One worker gathers at a time, or they would split every batch between them.
    turn: Mutex<()>,
}

impl Batching {
    pub(super) fn new(size: usize, wait: Duration) -> Self {
        Self { size, wait, turn: Mutex::new(()) }
    }

    /// The next batch; none once the drain has begun. A message that has failed before is a batch of its own.
    async fn gather(&self, intake: &Arc<Intake>) -> Option<Vec<Job>> {
        let _turn = self.turn.lock().await;
        let mut batch = vec![intake.next().await?];
        let (size, deadline) = (if batch[0].ticket.attempts == 0 { self.size } else { 1 }, after(self.wait));
        loop {
            // A retry that is ready does not wait for this batch to fill.
            let may_grow = intake.update(|schedule| {
                schedule.fill(&mut batch, size);
                schedule.admits_more() && !schedule.has_ready_retry()
            });
            if batch.len() == size || !may_grow {
                break;
            }
            match timeout_at(deadline, intake.wait_for_work()).await {
                Ok(Some(())) => {}
                Ok(None) => {
                    intake.update(|schedule| batch.iter().for_each(|_| schedule.abandon()));
                    return None;
                }
                Err(_) => break,
            }
        }
        Some(batch.into_iter().filter_map(|job| intake.screen(job)).collect())
    }
}

pub(super) async fn work_in_batches<F>(
    intake: Arc<Intake>,
    limit: Option<Duration>,
    handler: Arc<(Batching, impl Fn(Vec<Delivery>) -> F)>,
) where
    F: Future<Output = HandlerResult>,
{
    let (batching, handler) = &*handler;
    while let Some(mut batch) = batching.gather(&intake).await {
        if batch.is_empty() {
            continue;
        }
        let mut deliveries: Vec<_> = batch.iter_mut().map(|job| intake.begin_attempt(job)).collect();
        let (alone, watch) = (batch.len() == 1, intake.watch(&deliveries));
        let handling = async {
            for delivery in &mut deliveries {
                intake.admit(delivery).await?;
            }
            handler(deliveries).await
        };
        let outcome = attempt(limit, &watch, pin!(handling)).await;
        drop(watch);
        match outcome {
            Ok(()) => batch.into_iter().for_each(|job| intake.ack(job, true)),
            Err(error) => batch.into_iter().rev().for_each(|job| intake.fail(job, &error, alone)),
        }
    }
}

async fn attempt(
    limit: Option<Duration>,
    watch: &Watch,
    handler: Pin<&mut impl Future<Output = HandlerResult>>,
) -> HandlerResult {
    let handling = guarded(watch.around(handler));
    let outcome = match limit {
        Some(limit) => timeout_at(after(limit), handling).await.unwrap_or_else(|_| {
            Err(HandlerError::new(format!("the handler timed out after {}", show(limit))))
        }),
        None => handling.await,
    };
    outcome
        .inspect(|()| watch.succeed())
        .inspect_err(|error| watch.fail_handler(error.code().unwrap_or(codes::HANDLER), error))
}
