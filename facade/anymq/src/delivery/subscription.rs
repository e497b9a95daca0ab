//! A running subscription.

use std::{fmt, sync::Arc, time::Duration};

use anymq_core::{Error, ErrorKind, Result};
use tokio::task::JoinSet;

use super::intake::Intake;
use crate::{
    feed::Feed,
    service::{Service, Slot},
};

/// A running subscription. Dropping it starts a drain.
///
/// A drain finishes the attempts that are running, and gives all other messages back to the group, those in backoff
/// included. It never deletes the group.
#[must_use = "dropping a subscription stops it"]
pub struct Subscription(pub(super) Service);

impl Subscription {
    pub(super) fn run(
        slot: Slot,
        intake: Arc<Intake>,
        mut feed: Feed,
        mut workers: JoinSet<()>,
        drain_timeout: Option<Duration>,
    ) -> Self {
        Self(slot.run(|slot| async move {
            let received = tokio::select! {
                biased;
                () = intake.stop.cancelled() => Ok(()),
                Err(error) = intake.receive(&mut feed) => Err(error),
                never = intake.run_timers() => match never {},
            };
            if let Some(why) = intake.released.get() {
                slot.note_failure(&Error::new(
                    ErrorKind::Closed,
                    format!("a handler of {} gave up: {why}", intake.spec),
                ));
            }
            let drained = slot.drain(drain_timeout, intake.idle()).await;
            intake.ended.cancel();
            workers.shutdown().await;
            received.and(drained).and(feed.close().await)
        }))
    }

    /// Drains, and waits until the broker has every ack.
    ///
    /// Handlers that still run after the [`drain_timeout`](crate::Subscribe::drain_timeout) are cancelled, and the result is a `Timeout`.
    pub async fn close(self) -> Result<()> {
        self.0.close().await
    }

    /// Waits until the subscription has ended: by its limit, a handler's release, a shutdown, or an error that
    /// reconnecting cannot mend.
    pub async fn closed(&self) -> Result<()> {
        self.0.ended.clone().await
    }
}

impl fmt::Debug for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}
