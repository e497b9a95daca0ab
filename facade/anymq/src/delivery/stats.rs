//! What one subscription holds, and what it has done.

use std::{
    convert::Infallible,
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anymq_core::GroupSpec;
use tokio::time::sleep;

use super::dispatcher::Snapshot;
use crate::{context::Context, loss::Losses, telemetry::Event};

/// How often the broker is asked for the number of waiting retries.
const RETRY_COUNT_INTERVAL: Duration = Duration::from_secs(15);

/// The counts of one member since it started. Other members of its group have their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscriptionStats {
    snapshot: Snapshot,
    succeeded: u64,
    retried: u64,
    dead_lettered: u64,
    expired: u64,
    losses: u64,
    lost_messages: u64,
}

impl SubscriptionStats {
    /// Messages that a handler has now, or that are becoming dead letters or scheduled retries.
    pub fn running(&self) -> usize {
        self.snapshot.running
    }

    /// The other messages that it holds unacked: those that wait for a handler, for their key or for a retry in
    /// place, and those that it has lent to idle members.
    pub fn waiting(&self) -> usize {
        self.snapshot.held - self.snapshot.running
    }

    /// Whether it is paused.
    pub fn is_paused(&self) -> bool {
        self.snapshot.is_paused
    }

    /// Messages whose attempt succeeded.
    pub fn succeeded(&self) -> u64 {
        self.succeeded
    }

    /// Failed attempts that were to be repeated.
    pub fn retried(&self) -> u64 {
        self.retried
    }

    /// Dead letters that the broker confirmed.
    pub fn dead_lettered(&self) -> u64 {
        self.dead_lettered
    }

    /// Messages that had expired when their turn came.
    pub fn expired(&self) -> u64 {
        self.expired
    }

    /// How often the broker has dropped messages before this member got them, or may have: by its retention, or because the
    /// group or its topic was deleted. For a broadcast, each reconnect counts too. The log has the cause.
    pub fn losses(&self) -> u64 {
        self.losses
    }

    /// The messages of those losses, where the broker tells how many.
    pub fn lost_messages(&self) -> u64 {
        self.lost_messages
    }
}

/// They outlive the subscription's tasks.
#[derive(Default)]
pub(super) struct Counters {
    succeeded: AtomicU64,
    /// Those of them that had failed before.
    recovered: AtomicU64,
    retried: AtomicU64,
    dead_lettered: AtomicU64,
    expired: AtomicU64,
    pub(super) losses: Arc<Losses>,
}

impl Counters {
    pub(super) fn count_success(&self, is_retry: bool) {
        self.succeeded.fetch_add(1, Ordering::Relaxed);
        if is_retry {
            self.recovered.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(super) fn recovered(&self) -> u64 {
        self.recovered.load(Ordering::Relaxed)
    }

    pub(super) fn count(&self, event: Event) {
        let counter = match event {
            Event::Retried => &self.retried,
            Event::DeadLettered => &self.dead_lettered,
            Event::Expired => &self.expired,
        };
        counter.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn read(&self, snapshot: Snapshot) -> SubscriptionStats {
        SubscriptionStats {
            snapshot,
            succeeded: self.succeeded.load(Ordering::Relaxed),
            retried: self.retried.load(Ordering::Relaxed),
            dead_lettered: self.dead_lettered.load(Ordering::Relaxed),
            expired: self.expired.load(Ordering::Relaxed),
            losses: self.losses.reports(),
            lost_messages: self.losses.messages(),
        }
    }
}

/// Keeps the gauge of a group's waiting retries up to date, if it `has_schedule` and anybody reads the metrics.
pub(super) async fn report_waiting_retries(cx: &Context, spec: &GroupSpec, has_schedule: bool) -> Infallible {
    if !has_schedule || !cx.telemetry.has_metrics() {
        return pending().await;
    }
    loop {
        cx.telemetry.set_waiting_retries(spec, cx.admin.waiting_retries(spec).await.ok().flatten());
        sleep(RETRY_COUNT_INTERVAL).await;
    }
}
