//! Taking messages from the backend into the scheduler, as far as the window has room.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anymq_core::{GroupSpec, QueueMessage, Result, engine::Lifecycle};
use futures::future::{join_all, try_join_all};
use tokio::time::Instant;

use super::{member::Member, options::Plan, scheduler::Job};
use crate::{
    consumer::{AckHandle, Received, ReconnectingConsumer},
    context::Context,
    loss::Losses,
};

/// A member's consumer of its group, and then that of its scheduled retries if it has a schedule.
pub(super) struct Consumers(Vec<ReconnectingConsumer>);

impl Consumers {
    pub(super) async fn open(cx: &Arc<Context>, plan: &Plan, losses: &Arc<Losses>) -> Result<Self> {
        let listened = |spec: &GroupSpec| losses.listen(&cx.telemetry, spec.clone());
        let mut consumers = vec![ReconnectingConsumer::open_for_handlers(cx, listened(&plan.spec)).await?];
        if let Some(retries) = &plan.retries {
            consumers.push(ReconnectingConsumer::open(cx, listened(retries)).await?);
        }
        Ok(Self(consumers))
    }

    pub(super) fn begin_drain(&self) {
        self.0.iter().for_each(ReconnectingConsumer::begin_drain);
    }

    pub(super) async fn close(&mut self) -> Result<()> {
        join_all(self.0.iter_mut().map(ReconnectingConsumer::close)).await.into_iter().collect()
    }
}

/// Keeps the scheduler filled. It ends only with an error.
///
/// A member that is paused, or must wait long for its rate limit, leaves its group meanwhile. So others get its messages, and
/// no broker finds that it has held one for too long. A broadcast stays, since it would miss messages.
pub(super) async fn keep_receiving(
    member: &Member,
    Consumers(consumers): &mut Consumers,
) -> Result<Infallible> {
    let is_in_group = member.spec.group().is_some();
    loop {
        let filling = try_join_all(consumers.iter_mut().map(|consumer| fill_scheduler(member, consumer)));
        tokio::select! {
            biased;
            Err(error) = filling => return Err(error),
            () = member.dispatcher.wait_until_leaving(is_in_group) => {}
        }
        join_all(consumers.iter_mut().map(ReconnectingConsumer::leave)).await;
        tokio::select! {
            biased;
            () = member.dispatcher.wait_until_open() => {}
            _ = join_all(consumers.iter_mut().map(ReconnectingConsumer::keep_declared)) => {}
        }
        try_join_all(consumers.iter_mut().map(ReconnectingConsumer::rejoin)).await?;
        member.dispatcher.set_prefetch(consumers[0].prefetch());
    }
}

async fn fill_scheduler(member: &Member, consumer: &mut ReconnectingConsumer) -> Result<Infallible> {
    loop {
        let (demand, changed) = member.dispatcher.demand();
        consumer.set_window(demand.held, demand.target);
        if demand.room == 0 {
            changed.await;
            continue;
        }
        let max = demand.room.min(consumer.fitting(demand.bytes));
        let received = match consumer.receive_until_refresh(max).await? {
            Received::Messages(received) => received,
            // There is no room until the refresh has been made or given up.
            Received::Refresh(why) => {
                member.dispatcher.request_refresh(why);
                continue;
            }
        };
        let may_have_backlog = received.len() > 1;
        let mut wanted = Vec::with_capacity(received.len());
        let clocks = Clocks::read(member);
        for (message, ack) in received {
            if is_wanted(member, &message) {
                // A retry's copy is due when the retry is, and the message itself when it always was.
                let due_in = clocks.due_in(&message);
                let (message, attempts) = message.restore_from_retry();
                wanted.push((Job::new(message, ack, attempts, clocks.now), due_in));
            } else {
                ack.ack();
            }
        }
        take_in(member, wanted, clocks.now).await;
        if may_have_backlog {
            // The worker that was just woken cannot start until this task yields, and the messages are in the CPU's cache now.
            tokio::task::yield_now().await;
        } else {
            tokio::task::consume_budget().await;
        }
    }
}

/// Takes in a message that another member has lent.
pub(super) async fn take_in_borrowed(member: &Member, message: QueueMessage, attempts: u32, ack: AckHandle) {
    let clocks = Clocks::read(member);
    let due_in = clocks.due_in(&message);
    take_in(member, vec![(Job::new(message, ack, attempts, clocks.now), due_in)], clocks.now).await;
}

async fn take_in(member: &Member, mut jobs: Vec<(Job, Option<Duration>)>, now: Instant) {
    if let Some(crash_guard) = &member.crash_guard {
        crash_guard.watch(jobs.iter_mut().map(|(job, _)| job)).await;
    }
    member.dispatcher.add(now, |scheduler| {
        for (mut job, due_in) in jobs {
            if job.message.only_group().is_some() {
                // The mark has done its work. A handler that publishes the message again means it for all groups.
                job.message = job.message.with_only_group(None);
            }
            scheduler.add(job, due_in);
        }
    });
}

/// Whether a message has a tag that is wanted, and is not meant for another group.
fn is_wanted(member: &Member, message: &QueueMessage) -> bool {
    let tags = member.spec.tags();
    let has_wanted_tag = tags.is_empty() || tags.iter().any(|tag| message.tag() == Some(tag));
    has_wanted_tag && message.only_group().is_none_or(|only| Some(only) == member.source.group.as_deref())
}

/// The runtime's time and the backend's, read once for many messages.
struct Clocks {
    now: Instant,
    now_ms: u64,
}

impl Clocks {
    fn read(member: &Member) -> Self {
        Self { now: Instant::now(), now_ms: member.cx.now_ms() }
    }

    /// What is left of a message's delay, if anything.
    fn due_in(&self, message: &QueueMessage) -> Option<Duration> {
        let due_ms = message.deliver_at_ms().filter(|&due_ms| due_ms > self.now_ms)?;
        Some(Duration::from_millis(due_ms - self.now_ms))
    }
}
