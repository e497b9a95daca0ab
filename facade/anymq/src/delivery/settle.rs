//! How a running job ends: acked, put off for a retry, dead-lettered, or given back.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    GroupSpec, MAX_DELAY, QueueMessage, codes,
    engine::{self, Lifecycle},
};

use super::{intake::Intake, schedule::Job};
use crate::{
    HandlerError,
    handler::Verdict,
    telemetry::Event,
    time::{Pauses, after},
};

/// The `error_msg` of a message that was dead-lettered because it expired.
pub(crate) const EXPIRED: &str = "the message expired before it was handled";

const PREMATURE: &str = "the message arrived over 10 minutes before it is due; check the clocks, that the broker \
                         holds delayed messages, and that no other producer sets `anymq-deliver-at`";

impl Intake {
    /// Settles a job that must not be attempted: the broker has taken it back, or it is premature or has expired.
    pub(super) fn screen(self: &Arc<Self>, job: Job) -> Option<Job> {
        let attempted = job.ticket.attempts > 0;
        if job.ack.is_revoked() {
            self.update(|schedule| schedule.finish(job.ticket, false));
        } else if job.ticket.is_premature {
            self.give_up(job, codes::HANDLER, PREMATURE, false);
        } else if job.message.expires_at_ms().is_none_or(|expires| expires > self.cx.backend.now_ms()) {
            return Some(job);
        } else if self.spec.dead_letter_expired() {
            self.cx.telemetry.count(Event::Expired, &self.spec);
            self.give_up(job, codes::HANDLER, EXPIRED, attempted);
        } else {
            tracing::debug!(source = %self.spec, id = job.message.message_id(), "dropped an expired message");
            self.cx.telemetry.count(Event::Expired, &self.spec);
            self.ack(job, attempted);
        }
        None
    }

    /// `counts` says whether the job uses up one of the subscription's limit.
    pub(super) fn ack(&self, job: Job, counts: bool) {
        job.ack.spend();
        self.update(|schedule| schedule.finish(job.ticket, counts));
    }

    /// When a job failed together with others, the fault may be theirs, so in a group it always gets an attempt alone.
    pub(super) fn fail(self: &Arc<Self>, job: Job, error: &HandlerError, alone: bool) {
        let (attempts, alone) = (job.ticket.attempts, alone || self.source.group.is_none());
        let may_retry = !alone || attempts < self.retry.attempts;
        let wait = match error.verdict {
            Verdict::Release => {
                tracing::info!(source = %self.spec, %error, "a handler stopped the subscription");
                _ = self.released.set(error.to_string());
                self.stop.cancel();
                return self.update(|schedule| schedule.abandon());
            }
            Verdict::Permanent if !alone => Duration::ZERO,
            Verdict::Retry if may_retry => self.retry.wait_after(attempts),
            Verdict::RetryAfter(wait) if may_retry => self.bounded(wait),
            _ => return self.give_up(job, error.code().unwrap_or(codes::HANDLER), &error.to_string(), true),
        };
        tracing::info!(source = %self.spec, id = job.message.message_id(), attempts, %error, "an attempt failed");
        self.cx.telemetry.count(Event::Retried, &self.spec);
        self.update(|schedule| schedule.put_off(job, after(wait)));
    }

    /// A broker that took the message back would start the count of attempts again, for ever.
    fn bounded(&self, wait: Duration) -> Duration {
        let longest = self
            .cx
            .capabilities
            .max_hold()
            .map_or(MAX_DELAY, |hold| MAX_DELAY.min(hold / self.retry.attempts));
        if wait > longest {
            tracing::warn!(source = %self.spec, ?wait, ?longest, "cut a `retry_after` to what the broker lets a consumer hold");
        }
        wait.min(longest)
    }

    fn give_up(self: &Arc<Self>, job: Job, code: i32, text: &str, counts: bool) {
        let (Some(dead_letters), Some(group)) = (self.spec.dead_letters(), &self.source.group) else {
            tracing::warn!(source = %self.spec, id = job.message.message_id(), error = text, "dropped a failed broadcast");
            return self.ack(job, counts);
        };
        let (cx, intake) = (&self.cx, self.clone());
        let origin =
            engine::origin(&self.source.topic, group, &cx.instance, cx.backend.now_ms(), job.ticket.attempts);
        let letter = job.message.clone().into_dead_letter(origin, code, text);
        cx.runtime.spawn(async move {
            let writing = intake.write_dead_letter(&dead_letters, &letter, &job);
            match intake.ended.run_until_cancelled(writing).await {
                Some(true) => intake.ack(job, counts),
                _ if intake.stop.is_cancelled() => intake.update(|schedule| schedule.abandon()),
                _ => intake.update(|schedule| schedule.finish(job.ticket, false)),
            }
        });
    }

    /// Tries until the letter is confirmed, the broker takes the original back, or the subscription ends.
    async fn write_dead_letter(&self, to: &GroupSpec, letter: &QueueMessage, job: &Job) -> bool {
        let (id, mut pauses) = (letter.message_id(), Pauses::up_to(Duration::from_secs(5)));
        while !job.ack.is_revoked() {
            let deadline = || after(self.cx.config.timeouts().publish.get());
            let Err(error) = self.cx.send_one(to.topic(), letter.clone(), deadline, || true).await else {
                tracing::warn!(source = %self.spec, id, error = letter.error_msg(), "dead-lettered a message");
                self.cx.telemetry.count(Event::DeadLettered, &self.spec);
                return true;
            };
            tracing::error!(source = %self.spec, id, %error, "cannot write a dead letter; its original stays unacked");
            if self.stop.run_until_cancelled(pauses.wait()).await.is_none() {
                break;
            }
        }
        false
    }
}
