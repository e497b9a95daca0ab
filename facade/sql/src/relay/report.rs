//! What a relay shows of itself: its health, its log and its metrics. The names of the series are part of the API.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anymq::{Error, Result};
use metrics::{Counter, Gauge, counter, describe_counter, describe_gauge, gauge};
use parking_lot::Mutex;

const RELAYED: &str = "anymq_outbox_relayed_total";

pub(super) struct Report {
    failure: Mutex<Option<Error>>,
    is_leader: AtomicBool,
    relayed: Counter,
    leaders: Share,
    oldest: Share,
    parked: Share,
    held: Share,
}

impl Report {
    pub(super) fn new() -> Self {
        describe_counter!(RELAYED, "Rows of the outbox that the broker confirmed");
        Self {
            failure: Mutex::default(),
            is_leader: AtomicBool::new(false),
            relayed: counter!(RELAYED),
            leaders: Share::new("anymq_outbox_leader", "Relays of this process that have the lease"),
            oldest: Share::new(
                "anymq_outbox_oldest_seconds",
                "The age of the oldest row that waits for the relay",
            ),
            parked: Share::new("anymq_outbox_parked", "Rows that cannot be published"),
            held: Share::new("anymq_outbox_held", "Rows that wait behind a parked one of their key"),
        }
    }

    pub(super) fn health(&self) -> Result<()> {
        self.failure.lock().clone().map_or(Ok(()), Err)
    }

    /// A failure that lasts is logged once.
    pub(super) fn fail(&self, error: &Error) {
        let earlier = self.failure.lock().replace(error.clone());
        if earlier.is_none_or(|earlier| earlier.kind() != error.kind()) {
            tracing::warn!(%error, "the outbox relay cannot go on for now; its rows stay");
        }
    }

    pub(super) fn succeed(&self) {
        if self.failure.lock().take().is_some() {
            tracing::info!("the outbox relay works again");
        }
    }

    pub(super) fn is_leader(&self) -> bool {
        self.is_leader.load(Ordering::Relaxed)
    }

    pub(super) fn set_leader(&self, is_leader: bool) {
        tracing::debug!(is_leader, "the outbox relay has changed its role");
        self.is_leader.store(is_leader, Ordering::Relaxed);
        self.leaders.set(is_leader.into());
    }

    /// Another relay reports on the rows now.
    pub(super) fn stand_by(&self) {
        self.succeed();
        self.set_oldest(Duration::ZERO);
        self.set_parked(0, 0);
    }

    pub(super) fn count_relayed(&self, rows: usize) {
        self.relayed.increment(rows as u64);
    }

    pub(super) fn set_oldest(&self, age: Duration) {
        self.oldest.set(age.as_secs() as f64);
    }

    pub(super) fn set_parked(&self, parked: i64, held: i64) {
        self.parked.set(parked as f64);
        self.held.set(held as f64);
    }
}

/// One relay's part of a gauge, which all relays of the process add to.
struct Share {
    gauge: Gauge,
    value: Mutex<f64>,
}

impl Share {
    fn new(name: &'static str, description: &'static str) -> Self {
        describe_gauge!(name, description);
        Self { gauge: gauge!(name), value: Mutex::default() }
    }

    fn set(&self, value: f64) {
        self.gauge.increment(value - std::mem::replace(&mut *self.value.lock(), value));
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.set(0.0);
    }
}
