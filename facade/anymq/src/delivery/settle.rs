//! How a running job ends: it is acked, deferred or scheduled for a retry, dead-lettered, or given back.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    codes,
    engine::{self, Lifecycle},
};

use super::{
    copy::Copy,
    member::Member,
    retry::{self, Attempted, Decision},
    scheduler::Job,
};
use crate::{
    handler::HandlerError,
    sharing::{ANNOUNCE_INTERVAL, Elsewhere},
    telemetry::Event,
    time::after,
};

/// The `error_msg` of a message that was dead-lettered because it expired.
pub(crate) const EXPIRED: &str = "the message expired before it was handled";

/// The `error_msg` of one that came too early to be held.
const PREMATURE: &str = "the message arrived over 10 minutes before it is due; check the clocks, that the broker holds \
                         delayed messages, and that no other producer sets `anymq-deliver-at`";

/// The next job that is fit to be attempted; none once the drain has begun.
pub(super) async fn next_job(member: &Arc<Member>) -> Option<Job> {
    loop {
        if let Some(job) = screen(member, member.dispatcher.take().await?) {
            return Some(job);
        }
    }
}

/// Passes a job through if it may be attempted. One that the broker wants back, that an earlier owner is finishing, or that is
/// premature or has expired, is dealt with here.
pub(super) fn screen(member: &Arc<Member>, mut job: Job) -> Option<Job> {
    job.state.attempt = job.ack.begin_attempt();
    let is_recalled = job.state.attempt.is_none();
    let has_expired = has_expired(member, &job);
    let elsewhere = if is_recalled { None } else { member.finishing.look_up(&job.message) };
    member
        .dispatcher
        .end_reservation(!is_recalled && elsewhere.is_none() && !job.state.is_premature && !has_expired);
    if is_recalled {
        give_back(member, job);
    } else if elsewhere == Some(Elsewhere::Running) {
        member.dispatcher.update(|scheduler| scheduler.defer(job, after(2 * ANNOUNCE_INTERVAL)));
    } else if elsewhere == Some(Elsewhere::Finished) {
        ack(member, job);
    } else if job.state.is_premature {
        give_up(member, job, codes::HANDLER, PREMATURE);
    } else if has_expired {
        expire(member, job);
    } else {
        return Some(job);
    }
    None
}

pub(super) fn has_expired(member: &Member, job: &Job) -> bool {
    job.message.expires_at_ms().is_some_and(|expires_ms| expires_ms <= member.cx.now_ms())
}

/// Lets go of a job without acking it, since the broker wants it back or the subscription is ending.
pub(super) fn give_back(member: &Member, job: Job) {
    if member.dispatcher.stop.is_cancelled() {
        member.dispatcher.update(|scheduler| scheduler.abandon());
    } else {
        member.dispatcher.update(|scheduler| scheduler.finish(job.state, false));
    }
}

fn expire(member: &Arc<Member>, job: Job) {
    member.count(Event::Expired);
    if member.spec.dead_letter_expired() {
        give_up(member, job, codes::HANDLER, EXPIRED);
    } else {
        tracing::debug!(source = %member.spec, id = job.message.message_id(), "dropped an expired message");
        ack(member, job);
    }
}

pub(super) fn succeed(member: &Member, job: Job) {
    member.counters.count_success(job.state.attempts > 1);
    ack(member, job);
}

/// The same, and gives the next job if one is ready and fit.
pub(super) fn succeed_and_take(member: &Arc<Member>, job: Job) -> Option<Job> {
    member.counters.count_success(job.state.attempts > 1);
    job.ack.ack();
    screen(member, member.dispatcher.finish_and_take(job.state)?)
}

/// Finishes a job for good. It uses up one of the subscription's limit if a handler has seen it.
fn ack(member: &Member, job: Job) {
    job.ack.ack();
    let counts = job.state.attempts > job.state.earlier_attempts;
    member.dispatcher.update(|scheduler| scheduler.finish(job.state, counts));
}

/// Does with a failed job what [`retry::decide`] says.
pub(super) fn fail(member: &Arc<Member>, mut job: Job, error: &HandlerError, attempted: Attempted) {
    let attempts = job.state.attempts;
    let decision = retry::decide(member, error.verdict, attempts, attempted);
    if matches!(decision, Decision::Retry(_) | Decision::RetryAlone | Decision::Schedule(_)) {
        tracing::info!(source = %member.spec, id = job.message.message_id(), attempts, %error, "an attempt failed");
        member.count(Event::Retried);
        job.state.needs_own_batch = true;
    }
    match decision {
        Decision::Retry(wait) => member.dispatcher.update(|scheduler| scheduler.defer(job, after(wait))),
        Decision::RetryAlone => {
            job.state.attempts -= 1;
            member.dispatcher.update(|scheduler| scheduler.defer(job, after(Duration::ZERO)));
        }
        Decision::Schedule(wait) => schedule(member, job, wait),
        Decision::GiveUp => give_up(member, job, error.code().unwrap_or(codes::HANDLER), &error.to_string()),
        Decision::Release => {
            tracing::info!(source = %member.spec, %error, "a handler stopped the subscription");
            _ = member.release_reason.set(error.to_string());
            member.dispatcher.stop.cancel();
            give_back(member, job);
        }
    }
}

/// Leaves a job's next attempt to the broker.
fn schedule(member: &Arc<Member>, job: Job, wait: Duration) {
    let Some(group) = member.spec.group() else { return give_back(member, job) };
    // The time is rounded down; one more keeps the wait from falling short.
    let due_ms = member.cx.now_ms() + wait.as_millis() as u64 + 1;
    let message = job
        .message
        .clone()
        .into_retry(job.state.attempts, Some(due_ms))
        .with_only_group(Some(group.as_str()));
    let copy = Copy { what: "a scheduled retry", topic: member.spec.topic().retries(group), message };
    replace(member, job, copy, |_, _| ());
}

/// Makes a job a dead letter.
pub(super) fn give_up(member: &Arc<Member>, job: Job, code: i32, text: &str) {
    let Some(group) = member.spec.group() else {
        tracing::warn!(source = %member.spec, id = job.message.message_id(), error = text, "dropped a failed broadcast");
        return ack(member, job);
    };
    let cx = &member.cx;
    let origin = engine::origin(
        &member.source.topic,
        group.as_str(),
        cx.publisher.instance(),
        cx.now_ms(),
        job.state.attempts,
    );
    let message = job.message.clone().into_dead_letter(origin, code, text);
    let fingerprint = job.state.fingerprint.as_deref().copied();
    let copy = Copy { what: "a dead letter", topic: member.spec.topic().dead_letters(group), message };
    replace(member, job, copy, move |member, Copy { message: letter, .. }| {
        tracing::warn!(source = %member.spec, id = letter.message_id(), error = letter.error_msg(), "dead-lettered a message");
        member.count(Event::DeadLettered);
        if let Some((crash_guard, fingerprint)) = member.crash_guard.as_ref().zip(fingerprint) {
            crash_guard.clear(fingerprint);
        }
    });
}

/// Writes a copy, and then acks the original. That happens in the background, and the job counts as running until it is over.
fn replace(
    member: &Arc<Member>,
    job: Job,
    copy: Copy,
    confirmed: impl FnOnce(&Member, Copy) + Send + 'static,
) {
    let owned = member.clone();
    member.cx.connection.runtime.spawn(async move {
        let member = &*owned;
        if member.drained.run_until_cancelled(copy.write(member, &job.ack)).await == Some(true) {
            confirmed(member, copy);
            ack(member, job);
        } else {
            give_back(member, job);
        }
    });
}
