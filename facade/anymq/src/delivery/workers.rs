//! The tasks that run handlers, one message or one batch at a time.

use std::{
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use anymq_core::codes;
use coarsetime::Instant;
use tokio::{
    sync::Mutex,
    task::coop::{consume_budget, has_budget_remaining},
    time::timeout_at,
};

use super::{
    attempt::Delivery,
    crashes::{Admission, Turn},
    lending::announce_if_recalled,
    member::Member,
    retry::Attempted,
    scheduler::Job,
    settle,
};
use crate::{
    handler::{HandlerError, HandlerResult, catch_panic},
    telemetry::OperationSpan,
    time::{after, show},
};

/// A worker lets the runtime's other tasks run at least this often, or after each attempt that takes longer.
const YIELD_INTERVAL: coarsetime::Duration = coarsetime::Duration::from_millis(10);

/// A worker that goes straight from one job to the next spends one unit of the runtime's budget for so many. A yield wakes another of
/// the runtime's threads, which costs as much as dozens of quick attempts.
const SUCCESSES_PER_BUDGET: u64 = 8;

/// The clock is read after every attempt. So it is the coarse one, which costs far less and is a few milliseconds behind.
fn now() -> Instant {
    Instant::now_without_cache_update()
}

pub(super) async fn handle_messages<F>(
    member: Arc<Member>,
    timeout: Option<Duration>,
    handler: Arc<impl Fn(Delivery) -> F + Send + Sync>,
) where
    F: Future<Output = HandlerResult> + Send,
{
    let mut yield_at = now() + YIELD_INTERVAL;
    let mut next = None;
    let mut successes: u64 = 0;
    loop {
        if next.is_none() {
            next = settle::next_job(&member).await;
        }
        let Some(mut job) = next.take() else { return };
        let mut turn = None;
        if member.crash_guard.is_some() {
            let Some(admitted) = wait_for_turn(&member, [job]).await else { continue };
            ([job], turn) = admitted;
        }
        let delivery = member.begin_attempt(&mut job);
        let span = member.begin_span(std::slice::from_ref(&delivery));
        let outcome = {
            let handling = pin!(member.run_handler([delivery], |[delivery]| handler(delivery)));
            announce_if_recalled(&member, std::slice::from_ref(&job), run_attempt(timeout, &span, handling))
                .await
        };
        drop(span);
        match outcome {
            // With nothing to wait for in between, one lock serves to finish this job and to take the next.
            Ok(()) if turn.is_none() && has_budget_remaining() && now() < yield_at => {
                successes += 1;
                if successes.is_multiple_of(SUCCESSES_PER_BUDGET) {
                    consume_budget().await;
                }
                next = settle::succeed_and_take(&member, job);
                continue;
            }
            Ok(()) => settle::succeed(&member, job),
            Err(error) => settle::fail(&member, job, &error, Attempted::Alone),
        }
        end_attempt(turn, &mut yield_at).await;
    }
}

pub(super) async fn handle_batches<F>(
    member: Arc<Member>,
    timeout: Option<Duration>,
    batches: Arc<Batches>,
    handler: Arc<impl Fn(Vec<Delivery>) -> F + Send + Sync>,
) where
    F: Future<Output = HandlerResult> + Send,
{
    let mut yield_at = now() + YIELD_INTERVAL;
    while let Some(batch) = batches.next(&member).await {
        if batch.is_empty() {
            continue;
        }
        let Some((mut batch, turn)) = wait_for_turn(&member, batch).await else { continue };
        let deliveries: Vec<_> = batch.iter_mut().map(|job| member.begin_attempt(job)).collect();
        let span = member.begin_span(&deliveries);
        let handling = member.run_handler(deliveries, &*handler);
        let outcome =
            announce_if_recalled(&member, &batch, run_attempt(timeout, &span, pin!(handling))).await;
        drop(span);
        match outcome {
            Ok(()) => {
                for job in batch {
                    settle::succeed(&member, job);
                }
            }
            Err(error) => {
                let attempted = if batch.len() == 1 { Attempted::Alone } else { Attempted::InBatch };
                for job in batch.into_iter().rev() {
                    settle::fail(&member, job, &error, attempted);
                }
            }
        }
        end_attempt(turn, &mut yield_at).await;
    }
}

/// Under a crash limit, waits until these jobs may run. If they may not, they are settled here.
async fn wait_for_turn<J>(member: &Arc<Member>, jobs: J) -> Option<(J, Option<Turn<'_>>)>
where
    J: AsRef<[Job]> + IntoIterator<Item = Job, IntoIter: DoubleEndedIterator>,
{
    let Some(crash_guard) = &member.crash_guard else { return Some((jobs, None)) };
    // A job that may have crashed a process shares no batch, so the first speaks for all.
    match crash_guard.admit(&jobs.as_ref()[0], &member.dispatcher.stop).await {
        // The wait may have been long. The jobs are taken anew, which settles those that are no longer fit.
        Admission::Run(turn)
            if jobs.as_ref().iter().any(|job| job.ack.is_recalled() || settle::has_expired(member, job)) =>
        {
            turn.end().await;
            for job in jobs.into_iter().rev() {
                member.dispatcher.update(|scheduler| scheduler.defer(job, after(Duration::ZERO)));
            }
        }
        Admission::Run(turn) => return Some((jobs, Some(turn))),
        Admission::Stopped => jobs.into_iter().for_each(|job| settle::give_back(member, job)),
        Admission::OverLimit(text) => {
            jobs.into_iter().for_each(|job| settle::give_up(member, job, codes::HANDLER, &text));
        }
    }
    None
}

/// The runtime makes a task yield only after so many awaits, however long a handler has computed between them.
async fn end_attempt(turn: Option<Turn<'_>>, yield_at: &mut Instant) {
    if let Some(turn) = turn {
        turn.end().await;
    }
    if now() >= *yield_at {
        tokio::task::yield_now().await;
        *yield_at = now() + YIELD_INTERVAL;
    }
}

/// Runs a handler inside its span, and turns a panic or a timeout into a failure.
async fn run_attempt(
    timeout: Option<Duration>,
    span: &OperationSpan,
    handler: Pin<&mut impl Future<Output = HandlerResult>>,
) -> HandlerResult {
    let handling = catch_panic(span.around(handler));
    let outcome = match timeout {
        Some(limit) => timeout_at(after(limit), handling).await.unwrap_or_else(|_| {
            Err(HandlerError::new(format!("the handler timed out after {}", show(limit))))
        }),
        None => handling.await,
    };
    match &outcome {
        Ok(()) => span.succeed(),
        Err(error) => span.fail_handler(error.code().unwrap_or(codes::HANDLER), error),
    }
    outcome
}

/// Makes the batches for all workers of one subscription.
pub(super) struct Batches {
    size: usize,
    wait: Duration,
    /// One worker fills a batch at a time, or they would split every batch between them.
    filling: Mutex<()>,
}

impl Batches {
    pub(super) fn new(size: usize, wait: Duration) -> Self {
        Self { size, wait, filling: Mutex::new(()) }
    }

    /// The next batch; none once the drain has begun. A message that has failed before is a batch of its own.
    async fn next(&self, member: &Arc<Member>) -> Option<Vec<Job>> {
        let _filling = self.filling.lock().await;
        let first = member.dispatcher.take().await?;
        let size = if first.state.needs_own_batch { 1 } else { self.size };
        let deadline = after(self.wait);
        let mut batch = vec![first];
        while member.dispatcher.fill(&mut batch, size) {
            let Ok(is_running) = timeout_at(deadline, member.dispatcher.wait_for_job()).await else { break };
            if !is_running {
                batch.into_iter().for_each(|job| settle::give_back(member, job));
                return None;
            }
        }
        Some(batch.into_iter().filter_map(|job| settle::screen(member, job)).collect())
    }
}
