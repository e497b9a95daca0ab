//! A subscription's side of work sharing: which jobs it lends, and which it borrows.

use std::sync::Arc;

use anymq_core::{Feature, QueueMessage};
use tokio_util::task::AbortOnDropHandle;

use super::{member::Member, receive::take_in_borrowed, scheduler::Job};
use crate::{
    consumer::AckHandle,
    sharing::{LoanEnd, Workers, share_in_group},
};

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
    let sharing = async move { share_in_group(&member.cx, control, &*member, &member.drained).await };
    Some(AbortOnDropHandle::new(runtime.spawn(sharing)))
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
        if self.dispatcher.has_waiting_worker() { self.dispatcher.free_slots() } else { 0 }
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

    fn end_loan(&self, job: Job, end: LoanEnd) {
        if end == LoanEnd::Done {
            job.ack.ack();
            self.dispatcher.update(|scheduler| scheduler.finish_loan(job.state));
        } else {
            self.dispatcher.update(|scheduler| scheduler.take_back(job));
        }
    }

    async fn borrow(&self, message: QueueMessage, attempts: u32, ack: AckHandle) {
        if self.dispatcher.free_slots() > 0 {
            self.drained.run_until_cancelled(take_in_borrowed(self, message, attempts, ack)).await;
        }
    }
}
