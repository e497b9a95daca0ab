//! Starting a relay, and its handle.

use std::{fmt, sync::Arc, time::Duration};

use anymq::{Error, ErrorKind, Mq, Result};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{leader::Context, pace::Pace, report::Report, task};
use crate::store::{Store, format};

const HOUR: Duration = Duration::from_secs(3600);

/// The options of a relay.
#[derive(Debug)]
#[must_use = "nothing is published until the relay is started"]
pub struct RelayBuilder {
    mq: Mq,
    store: Store,
    written: watch::Sender<()>,
    poll_interval: Duration,
    lease: Duration,
}

impl RelayBuilder {
    pub(crate) fn new(mq: Mq, store: Store, written: watch::Sender<()>) -> Self {
        Self { mq, store, written, poll_interval: Duration::from_millis(100), lease: Duration::from_secs(5) }
    }

    /// How often an idle relay looks for rows, from 1 ms to an hour. The default is 100 ms. It looks far more often just after
    /// it has found some, and after its own [`Outbox`](crate::Outbox) has written one.
    pub fn poll_interval(self, poll_interval: Duration) -> Self {
        Self { poll_interval, ..self }
    }

    /// How long after this relay is killed or frozen another takes over, from 100 ms to an hour. The default is 5 s.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// Checks the tables and the rights on them, and starts. From then on the relay waits out every failure of the database and of the broker.
    pub async fn start(self) -> Result<Relay> {
        check_range("poll interval", self.poll_interval, Duration::from_millis(1))?;
        check_range("lease", self.lease, Duration::from_millis(100))?;
        format::check_for_relay(&*self.store.pool).await?;
        let stop = CancellationToken::new();
        let report = Arc::new(Report::new());
        let cx = Context { mq: self.mq, pool: self.store.pool, report: report.clone(), stop: stop.clone() };
        let running = tokio::spawn(task::run(cx, self.lease, Pace::new(self.poll_interval, self.written)));
        let lost = |error| Err(Error::new(ErrorKind::Closed, format!("the relay's task has ended: {error}")));
        let ended = running.map(move |joined| joined.unwrap_or_else(lost)).boxed().shared();
        Ok(Relay { report, ended, stop: stop.drop_guard() })
    }
}

fn check_range(what: &str, given: Duration, least: Duration) -> Result<()> {
    if (least..=HOUR).contains(&given) {
        return Ok(());
    }
    Err(Error::new(
        ErrorKind::Config,
        format!("a relay's {what} must be from {least:?} to an hour, and is {given:?}"),
    ))
}

/// A running relay. Dropping it stops it.
#[must_use = "the relay stops when this is dropped"]
pub struct Relay {
    report: Arc<Report>,
    ended: Shared<BoxFuture<'static, Result<()>>>,
    stop: DropGuard,
}

impl Relay {
    /// Whether this is the one that publishes now. The others stand by.
    pub fn is_leader(&self) -> bool {
        self.report.is_leader()
    }

    /// The failure that the relay is waiting out, if any. A parked row is none.
    pub fn health(&self) -> Result<()> {
        self.report.health()
    }

    /// Waits until the relay has ended by itself, as it does once it finds its `Mq` shut down or its pool closed.
    pub async fn closed(&self) -> Result<()> {
        self.ended.clone().await
    }

    /// Finishes the rows that are on their way, and hands the lease over. Other rows stay for the next relay. Call it before
    /// the `Mq` shuts down.
    pub async fn close(self) -> Result<()> {
        drop(self.stop);
        self.ended.await
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("is_leader", &self.is_leader()).field("health", &self.health()).finish()
    }
}
