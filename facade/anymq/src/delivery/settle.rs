//! How a running job ends: it is acked, deferred for a retry, dead-lettered, or given back.

use std::sync::Arc;

use anymq_core::{
    codes,
    engine::{self, Lifecycle},
};

use super::{
    dead_letter::{self, EXPIRED, PREMATURE},
    member::Member,
    retry::{self, Attempted, Decision},
    scheduler::Job,
};
use crate::{handler::HandlerError, telemetry::Event, time::after};

/// The next job that is fit to be attempted; none once the drain has begun.
pub(super) async fn next_job(member: &Arc<Member>) -> Option<Job> {
    loop {
        if let Some(job) = screen(member, member.dispatcher.take().await?) {
            return Some(job);
        }
    }
}

/// Passes a job through if it may be attempted. One that the broker has taken back, is premature or has expired is settled here.
pub(super) fn screen(member: &Arc<Member>, job: Job) -> Option<Job> {
    if job.ack.is_revoked() {
        member.dispatcher.update(|scheduler| scheduler.finish(job.state, false));
    } else if job.state.is_premature {
        give_up(member, job, codes::HANDLER, PREMATURE);
    } else if job.message.expires_at_ms().is_some_and(|expires_ms| expires_ms <= member.cx.now_ms()) {
        expire(member, job);
    } else {
        return Some(job);
    }
    member.dispatcher.not_attempted();
    None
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
    member.counters.count_success();
    ack(member, job);
}

/// Finishes a job for good. It uses up one of the subscription's limit if a handler has seen it.
fn ack(member: &Member, job: Job) {
    job.ack.ack();
    let counts = job.state.attempts > 0;
    member.dispatcher.update(|scheduler| scheduler.finish(job.state, counts));
}

/// Does with a failed job what [`retry::decide`] says.
pub(super) fn fail(member: &Arc<Member>, job: Job, error: &HandlerError, attempted: Attempted) {
    let attempts = job.state.attempts;
    match retry::decide(member, error.verdict, attempts, attempted) {
        Decision::Retry(wait) => {
            tracing::info!(source = %member.spec, id = job.message.message_id(), attempts, %error, "an attempt failed");
            member.count(Event::Retried);
            member.dispatcher.update(|scheduler| scheduler.defer(job, after(wait)));
        }
        Decision::GiveUp => give_up(member, job, error.code().unwrap_or(codes::HANDLER), &error.to_string()),
        Decision::Release => {
            tracing::info!(source = %member.spec, %error, "a handler stopped the subscription");
            _ = member.release_reason.set(error.to_string());
            member.dispatcher.stop.cancel();
            member.dispatcher.update(|scheduler| scheduler.abandon());
        }
    }
}

/// Makes a job a dead letter. That happens in the background, and the job counts as running until it is over.
fn give_up(member: &Arc<Member>, job: Job, code: i32, text: &str) {
    let (Some(dead_letters), Some(group)) = (member.spec.dead_letters(), &member.source.group) else {
        tracing::warn!(source = %member.spec, id = job.message.message_id(), error = text, "dropped a failed broadcast");
        return ack(member, job);
    };
    let cx = &member.cx;
    let origin =
        engine::origin(&member.source.topic, group, cx.publisher.instance(), cx.now_ms(), job.state.attempts);
    let letter = job.message.clone().into_dead_letter(origin, code, text);
    let member = member.clone();
    cx.connection.runtime.spawn(async move {
        let writing = dead_letter::write(&member, dead_letters.topic(), &letter, &job.ack);
        if member.drained.run_until_cancelled(writing).await == Some(true) {
            ack(&member, job);
        } else if member.dispatcher.stop.is_cancelled() {
            member.dispatcher.update(|scheduler| scheduler.abandon());
        } else {
            // The broker has taken the original back.
            member.dispatcher.update(|scheduler| scheduler.finish(job.state, false));
        }
    });
}
