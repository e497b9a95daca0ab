//! A running subscription.

use std::{fmt, sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result};
use tokio::task::JoinSet;

use super::{member::Member, receive::keep_receiving};
use crate::{
    consumer::ReconnectingConsumer,
    service::{Registration, ServiceHandle},
};

/// A subscription that has joined its group, and receives nothing yet.
pub(super) struct Joined {
    pub(super) member: Arc<Member>,
    pub(super) registration: Registration,
    pub(super) consumer: ReconnectingConsumer,
    pub(super) drain_timeout: Option<Duration>,
}

impl Joined {
    /// Receives until the subscription is stopped or fails. Then it drains, ends the workers, and closes the consumer.
    pub(super) fn run(self, mut workers: JoinSet<()>) -> Subscription {
        let Self { member, registration, mut consumer, drain_timeout } = self;
        Subscription(registration.spawn(|registration| async move {
            let received = tokio::select! {
                biased;
                () = member.dispatcher.stop.cancelled() => Ok(()),
                Err(error) = keep_receiving(&member, &mut consumer) => Err(error),
                never = member.dispatcher.run_timers() => match never {},
            };
            consumer.begin_drain();
            if let Some(reason) = member.release_reason.get() {
                let text = format!("a handler of {} gave up: {reason}", member.spec);
                registration.note_failure(&Error::new(ErrorKind::Closed, text));
            }
            let drained = registration.drain(drain_timeout, member.dispatcher.wait_until_idle()).await;
            member.drained.cancel();
            workers.shutdown().await;
            let closed = consumer.close().await;
            received.and(drained).and(closed)
        }))
    }
}

/// A running subscription. Dropping it starts a drain.
///
/// A drain finishes the attempts that are running, and gives all other messages back to the group, those in backoff
/// included. It never deletes the group.
#[must_use = "dropping a subscription stops it"]
pub struct Subscription(pub(super) ServiceHandle);

impl Subscription {
    /// Drains, and waits until the broker has every ack.
    ///
    /// Handlers that still run after the [`drain_timeout`](crate::Subscribe::drain_timeout) are cancelled, and the result is a `Timeout`.
    /// If the broker is away and may lack some acks, the result is an error too, and their messages come again.
    pub async fn close(self) -> Result<()> {
        self.0.close().await
    }

    /// Waits until the subscription has ended: by its limit, a handler's release, a shutdown, or an error that
    /// reconnecting cannot overcome.
    pub async fn closed(&self) -> Result<()> {
        self.0.ended().await
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
