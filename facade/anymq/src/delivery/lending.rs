//! A subscription's side of work sharing: which jobs it lends and borrows, and which it finishes after a hand-over.

use std::{future::pending, sync::Arc, time::Duration};

use anymq_core::{Feature, QueueMessage};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{member::Member, receive::take_in_borrowed, scheduler::Job};
use crate::{
    consumer::AckHandle,
    handler::HandlerResult,
    sharing::{ANNOUNCE_INTERVAL, LoanEnd, Wish, Workers, share_in_group},
};

/// The longest that a new member waits to hear what the others are finishing.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

/// Starts the task that shares an unordered group's work until the drain is over.
///
/// It runs where handlers cannot block it, so that a member whose handlers compute still lends, and is not taken for dead.
pub(super) fn start(member: &Arc<Member>) -> Option<AbortOnDropHandle<()>> {
    let connection = &member.cx.connection;
    if member.spec.ordered() || !connection.capabilities.has(Feature::WorkSharing) {
        return None;
    }
    let control = member.spec.topic().group_control(member.spec.group()?);
    let runtime = connection.backend.io_runtime().unwrap_or_else(|| connection.runtime.clone());
    let member = member.clone();
    let sharing = async move {
        share_in_group(&member.cx, control, &*member, &member.finishing, &member.drained).await
    };
    Some(AbortOnDropHandle::new(runtime.spawn(sharing)))
}

/// Waits until a new member knows which of its messages their earlier owners are still running.
pub(super) async fn catch_up(member: &Member) {
    if member.may_outlast_hand_overs {
        _ = timeout(CATCH_UP_TIMEOUT, member.finishing.caught_up.cancelled()).await;
    }
}

/// Runs an attempt at these jobs. If the broker wants them back meanwhile, it tells their next owner how that goes.
pub(super) async fn announce_if_recalled(
    member: &Member,
    jobs: &[Job],
    attempt: impl Future<Output = HandlerResult>,
) -> HandlerResult {
    if !member.may_outlast_hand_overs {
        return attempt.await;
    }
    let mut announcement = None;
    let watching = async {
        while !jobs.iter().any(|job| job.ack.is_recalled()) {
            sleep(ANNOUNCE_INTERVAL).await;
        }
        announcement = Some(member.finishing.announce(jobs.iter().map(|job| &job.message)));
        pending().await
    };
    let outcome = tokio::select! {
        biased;
        outcome = attempt => outcome,
        never = watching => never,
    };
    if let Some(announcement) = announcement
        && outcome.is_ok()
        && jobs.iter().any(|job| job.ack.lease().is_revoked())
    {
        announcement.finish();
    }
    outcome
}

impl Member {
    fn slots_for_loans(&self) -> usize {
        self.dispatcher.free_slots(self.cx.config().max_payload())
    }
}

impl Workers for Member {
    type Loan = Job;

    fn has_backlog(&self) -> bool {
        self.dispatcher.has_backlog()
    }

    async fn wait_for_backlog(&self) {
        self.dispatcher.wait_for_backlog().await;
    }

    fn free_slots(&self) -> usize {
        if self.dispatcher.has_waiting_worker() { self.slots_for_loans() } else { 0 }
    }

    fn lend(&self) -> Option<(QueueMessage, u32, Job)> {
        // Another producer's message may be larger than this `Mq` can publish.
        let fits = |job: &Job| job.message.body().len() <= self.cx.config().max_payload();
        loop {
            let mut job = self.dispatcher.lend(fits)?;
            job.state.attempt = job.ack.begin_attempt();
            if job.state.attempt.is_some() {
                return Some((job.message.clone(), job.state.attempts, job));
            }
            // The broker wants it back.
            self.dispatcher.update(|scheduler| scheduler.finish_loan(job.state));
        }
    }

    fn wish(&self, job: &Job) -> Wish {
        if job.ack.lease().is_revoked() {
            Wish::Revoke
        } else if job.ack.is_recalled() || self.dispatcher.is_winding_down() {
            Wish::Recall
        } else {
            Wish::Finish
        }
    }

    fn end_loan(&self, job: Job, end: LoanEnd) {
        if end == LoanEnd::Done {
            job.ack.ack();
            self.dispatcher.update(|scheduler| scheduler.finish_loan(job.state));
        } else {
            self.dispatcher.update(|scheduler| scheduler.take_back(job));
        }
    }

    async fn borrow(&self, message: QueueMessage, attempts: u32, ack: AckHandle) {
        if self.slots_for_loans() > 0 {
            self.drained.run_until_cancelled(take_in_borrowed(self, message, attempts, ack)).await;
        }
    }
}
