//! The series that anymq gives to the `metrics` crate. Their names are part of the API.

use std::{cell::Cell, collections::HashMap, sync::Arc};

use anymq_core::{Group, GroupSpec};
use compact_str::CompactString;
use metrics::{Counter, Gauge, Histogram, IntoF64, Label, Unit, counter, gauge, histogram};
use parking_lot::RwLock;
use tokio::time::Instant;

/// How many pairs of an operation and a topic or group get labels of their own. A program may make up names for ever.
const MAX_METERS: usize = 1000;

/// No topic or group can have this name.
const OTHER: &str = "(other)";

const RECONNECTS: &str = "anymq_reconnects_total";
const RECONNECTING: &str = "anymq_reconnecting";
const STALLED: &str = "anymq_stalled";
const LOSSES: &str = "anymq_losses_total";
const LOST_MESSAGES: &str = "anymq_lost_messages_total";
const WAITING_RETRIES: &str = "anymq_waiting_retries";

/// What can happen to a message of a subscription, beside an attempt.
#[derive(Clone, Copy)]
pub(crate) enum Event {
    Retried,
    DeadLettered,
    Expired,
}

/// In the order of [`Event`].
const EVENTS: [(&str, &str); 3] = [
    ("anymq_retried_total", "Failed attempts that will be repeated"),
    ("anymq_dead_lettered_total", "Dead letters that the broker confirmed"),
    ("anymq_expired_total", "Messages that had expired when their turn came"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    Publish,
    Handle,
    Call,
    Serve,
}

impl Operation {
    const ALL: [Self; 4] = [Self::Publish, Self::Handle, Self::Call, Self::Serve];

    /// The names of its counter, its histogram and its gauge, and what they are about.
    fn series(self) -> [&'static str; 4] {
        match self {
            Self::Publish => {
                ["anymq_published_total", "anymq_publish_seconds", "anymq_publish_in_flight", "Publishes"]
            }
            Self::Handle => [
                "anymq_handled_total",
                "anymq_handle_seconds",
                "anymq_handle_in_flight",
                "Attempts of handlers",
            ],
            Self::Call => {
                ["anymq_called_total", "anymq_call_seconds", "anymq_call_in_flight", "Calls and streams made"]
            }
            Self::Serve => [
                "anymq_served_total",
                "anymq_serve_seconds",
                "anymq_serve_in_flight",
                "Calls and streams served",
            ],
        }
    }
}

pub(super) struct Meters {
    backend: Label,
    reconnects: Counter,
    reconnecting: Gauge,
    known: RwLock<HashMap<(Operation, CompactString, CompactString), Arc<Meter>>>,
}

impl Meters {
    /// None unless a recorder is installed, so that a program without one reads no clock and looks nothing up.
    pub(super) fn if_recorded(backend: &str) -> Option<Self> {
        /// A zero that notices being read, which the gauge of a missing recorder never does.
        struct Zero<'a>(&'a Cell<bool>);
        impl IntoF64 for Zero<'_> {
            fn into_f64(self) -> f64 {
                self.0.set(true);
                0.0
            }
        }
        let backend = Label::new("backend", backend.to_owned());
        let is_read = Cell::new(false);
        let reconnecting = gauge!(RECONNECTING, vec![backend.clone()]);
        reconnecting.increment(Zero(&is_read));
        if !is_read.get() {
            return None;
        }
        describe();
        let reconnects = counter!(RECONNECTS, vec![backend.clone()]);
        Some(Self { backend, reconnects, reconnecting, known: RwLock::default() })
    }

    pub(super) fn of_group(&self, spec: &GroupSpec) -> Arc<Meter> {
        self.of(Operation::Handle, spec.topic().as_str(), spec.group().map_or("", Group::as_str))
    }

    pub(super) fn of(&self, operation: Operation, topic: &str, group: &str) -> Arc<Meter> {
        let key = (operation, topic.into(), group.into());
        if let Some(meter) = self.known.read().get(&key) {
            return meter.clone();
        }
        let mut known = self.known.write();
        let key = if known.len() < MAX_METERS { key } else { (operation, OTHER.into(), OTHER.into()) };
        let meter = known.entry(key).or_insert_with_key(|(_, topic, group)| {
            let mut labels = vec![self.backend.clone(), Label::new("topic", topic.to_string())];
            if operation == Operation::Handle {
                labels.push(Label::new("group", group.to_string()));
            }
            Arc::new(Meter::new(operation, labels))
        });
        meter.clone()
    }

    pub(super) fn begin_reconnect(&self) -> Raised {
        self.reconnects.increment(1);
        Raised::new(&self.reconnecting)
    }
}

/// Adds one to a gauge until it is dropped.
pub(crate) struct Raised(Gauge);

impl Raised {
    fn new(gauge: &Gauge) -> Self {
        gauge.increment(1.0);
        Self(gauge.clone())
    }
}

impl Drop for Raised {
    fn drop(&mut self) {
        self.0.decrement(1.0);
    }
}

fn describe() {
    for [total, seconds, in_flight, subject] in Operation::ALL.map(Operation::series) {
        metrics::describe_counter!(total, format!("{subject}, by outcome"));
        metrics::describe_histogram!(seconds, Unit::Seconds, format!("{subject}: how long they took"));
        metrics::describe_gauge!(in_flight, format!("{subject} that are under way"));
    }
    for (name, meaning) in EVENTS {
        metrics::describe_counter!(name, meaning);
    }
    metrics::describe_counter!(RECONNECTS, "Times that a consumer lost the broker");
    metrics::describe_counter!(
        LOSSES,
        "Times that a broker dropped messages before a subscription got them, or may have"
    );
    metrics::describe_counter!(
        LOST_MESSAGES,
        "The messages of those losses, where the broker tells how many"
    );
    metrics::describe_gauge!(RECONNECTING, "Consumers that are without the broker");
    metrics::describe_gauge!(STALLED, "Causes for which a subscription cannot advance");
    metrics::describe_gauge!(
        WAITING_RETRIES,
        "Scheduled retries of a whole group; NaN if the broker cannot tell"
    );
}

/// The series of one operation on one topic or group.
pub(super) struct Meter {
    ok: Counter,
    error: Counter,
    cancelled: Counter,
    seconds: Histogram,
    in_flight: Gauge,
    events: [Counter; 3],
    losses: Counter,
    lost_messages: Counter,
    stalled: Gauge,
    labels: Vec<Label>,
}

impl Meter {
    fn new(operation: Operation, labels: Vec<Label>) -> Self {
        let [total, seconds, in_flight, _] = operation.series();
        let [ok, error, cancelled] = ["ok", "error", "cancelled"]
            .map(|outcome| counter!(total, [&labels[..], &[Label::new("outcome", outcome)]].concat()));
        let of_subscriptions = |name: &'static str| match operation {
            Operation::Handle => counter!(name, labels.clone()),
            _ => Counter::noop(),
        };
        let events = EVENTS.map(|(name, _)| of_subscriptions(name));
        let [losses, lost_messages] = [LOSSES, LOST_MESSAGES].map(of_subscriptions);
        let stalled = match operation {
            Operation::Handle => gauge!(STALLED, labels.clone()),
            _ => Gauge::noop(),
        };
        let seconds = histogram!(seconds, labels.clone());
        let in_flight = gauge!(in_flight, labels.clone());
        Self { ok, error, cancelled, seconds, in_flight, events, losses, lost_messages, stalled, labels }
    }

    pub(super) fn begin_stall(&self) -> Raised {
        Raised::new(&self.stalled)
    }

    /// Only a group with a schedule has this series.
    pub(super) fn set_waiting_retries(&self, count: Option<u64>) {
        gauge!(WAITING_RETRIES, self.labels.clone()).set(count.map_or(f64::NAN, |count| count as f64));
    }

    pub(super) fn count(&self, event: Event) {
        self.events[event as usize].increment(1);
    }

    pub(super) fn count_loss(&self, messages: u64) {
        self.losses.increment(1);
        self.lost_messages.increment(messages);
    }

    pub(super) fn start(self: Arc<Self>, count: usize) -> Timing {
        self.in_flight.increment(count as f64);
        Timing { meter: self, began: Instant::now() }
    }
}

pub(super) struct Timing {
    meter: Arc<Meter>,
    began: Instant,
}

impl Timing {
    /// Without a number of failures, the operation was cancelled.
    pub(super) fn stop(self, count: usize, failed: Option<usize>) {
        let meter = &self.meter;
        meter.in_flight.decrement(count as f64);
        meter.seconds.record(self.began.elapsed());
        match failed {
            Some(0) => meter.ok.increment(count as u64),
            Some(failed) => {
                meter.ok.increment((count - failed) as u64);
                meter.error.increment(failed as u64);
            }
            None => meter.cancelled.increment(count as u64),
        }
    }
}
