//! A running subscription.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use anymq_core::{Error, ErrorKind, Result};
use tokio::task::JoinSet;

use super::{
    crashes::CrashGuard,
    lending,
    member::Member,
    options::Options,
    receive::{Consumers, keep_receiving},
    stats::{Counters, SubscriptionStats, report_waiting_retries},
    timers,
};
use crate::{
    context::Context,
    service::{Registration, ServiceHandle},
};

/// A subscription that has joined its group, and receives nothing yet.
pub(super) struct Joined {
    pub(super) member: Arc<Member>,
    pub(super) registration: Registration,
    consumers: Consumers,
    drain_timeout: Option<Duration>,
}

impl Joined {
    pub(super) async fn join(cx: Arc<Context>, options: Options, batch_size: usize) -> Result<Self> {
        let plan = options.plan(&cx, batch_size)?;
        let registration = cx.services.register("subscribe", &options.source.topic, &plan.spec).await?;
        let counters = Arc::<Counters>::default();
        let consumers = Consumers::open(&cx, &plan, &counters.losses).await?;
        let crash_guard = match options.crash_limit {
            Some(limit) => Some(CrashGuard::open(&cx, &plan.spec, limit).await?),
            None => None,
        };
        let drain_timeout = options.drain_timeout;
        let member = Member::new(cx, options, plan, crash_guard, counters, registration.stop_token());
        Ok(Self { member: Arc::new(member), registration, consumers, drain_timeout })
    }

    /// Receives until the subscription is stopped or fails. Then it drains, ends the workers, and closes the consumers.
    pub(super) fn run(self, mut workers: JoinSet<()>) -> Subscription {
        let Self { member, registration, mut consumers, drain_timeout } = self;
        let counters = member.counters.clone();
        let weak_member = Arc::downgrade(&member);
        let service = registration.spawn(|registration| async move {
            let sharing = lending::start(&member);
            let receiving = async {
                lending::catch_up(&member).await;
                keep_receiving(&member, &mut consumers).await
            };
            let received = tokio::select! {
                biased;
                () = member.dispatcher.stop.cancelled() => Ok(()),
                Err(error) = receiving => Err(error),
                never = timers::run(&member) => match never {},
                never = CrashGuard::keep_current(member.crash_guard.as_ref()) => match never {},
                never = report_waiting_retries(&member.cx, &member.spec, member.retry.is_scheduled()) => match never {},
            };
            consumers.begin_drain();
            if let Some(reason) = member.release_reason.get() {
                let text = format!("a handler of {} gave up: {reason}", member.spec);
                registration.note_failure(&Error::new(ErrorKind::Closed, text));
            }
            let mut drained = registration.drain(drain_timeout, member.dispatcher.wait_until_idle()).await;
            if member.dispatcher.snapshot().running == 0 {
                // Only loans were left. Their messages come again, and no handler is cancelled.
                drained = Ok(());
            }
            member.drained.cancel();
            workers.shutdown().await;
            registration.handlers_have_ended();
            let leaving = async {
                if let Some(sharing) = sharing {
                    _ = sharing.await;
                }
            };
            let (closed, ()) = tokio::join!(consumers.close(), leaving);
            if let Some(crash_guard) = &member.crash_guard {
                crash_guard.close().await;
            }
            received.and(drained).and(closed)
        });
        Subscription { service, member: weak_member, counters }
    }
}

/// A running subscription. Dropping it starts a drain.
///
/// A drain finishes the attempts that are running, and gives all other messages back to the group, those in backoff
/// included. It never deletes the group.
#[must_use = "dropping a subscription stops it"]
pub struct Subscription {
    pub(super) service: ServiceHandle,
    /// Weak, so that the messages of a subscription that has ended are freed.
    member: Weak<Member>,
    counters: Arc<Counters>,
}

impl Subscription {
    /// Starts no more attempts in this member until [`resume`](Self::resume). Those that are running finish, and a batch that
    /// is filling is handed over at once.
    ///
    /// A pause may last for any time, and costs no attempt. After 5 s, once nothing runs, the member gives its messages back
    /// and leaves its group to the others. A broadcast stays connected, and its messages wait on the broker.
    pub fn pause(&self) {
        self.set_paused(true);
    }

    /// Ends a pause. A member that has left its group joins it again.
    pub fn resume(&self) {
        self.set_paused(false);
    }

    fn set_paused(&self, is_paused: bool) {
        if let Some(member) = self.member.upgrade() {
            member.dispatcher.set_paused(is_paused);
        }
    }

    /// What this member holds now, and what it has done. It does not ask the broker.
    pub fn stats(&self) -> SubscriptionStats {
        let member = self.member.upgrade().filter(|member| !member.drained.is_cancelled());
        self.counters.read(member.map(|member| member.dispatcher.snapshot()).unwrap_or_default())
    }

    /// Drains, and waits until the broker has every ack.
    ///
    /// Handlers that still run after the [`drain_timeout`](crate::Subscribe::drain_timeout) are cancelled, and the result is a `Timeout`.
    /// If the broker is away and may lack some acks, the result is an error too, and their messages come again.
    ///
    /// In one of its own handlers, it starts the drain and returns at once.
    pub async fn close(self) -> Result<()> {
        self.service.close().await
    }

    /// Does what [`close`](Self::close) does, for a handle that is shared or whose [`stats`](Self::stats) are read afterwards.
    pub async fn drain(&self) -> Result<()> {
        self.service.close().await
    }

    /// Waits until the subscription has ended: by its limit, a handler's release, a shutdown, or an error that
    /// reconnecting cannot overcome.
    pub async fn closed(&self) -> Result<()> {
        self.service.ended().await
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
