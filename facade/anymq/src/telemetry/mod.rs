//! Spans and metrics for publishing, handling, calling and serving. Neither costs much until someone listens.

mod meters;
#[cfg(feature = "opentelemetry-0-33")]
mod propagation;

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering},
};

use anymq_core::{Error, Group, GroupSpec, QueueMessage, Topic};
pub(crate) use meters::Event;
use tracing::{Span, field::Empty};

use self::meters::{Meters, Timing};
use crate::HandlerError;

/// Whether spans carry the fields that only OpenTelemetry has a use for.
const OTEL: bool = cfg!(feature = "opentelemetry-0-33");

#[cfg(not(feature = "opentelemetry-0-33"))]
mod propagation {
    use super::{QueueMessage, Span};

    pub(super) fn inject(_: &Span, message: QueueMessage) -> QueueMessage {
        message
    }

    pub(super) fn follow(_: &Span, _: &QueueMessage, _: bool) {}
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operation {
    Publish,
    Handle,
    Call,
    Serve,
}

/// A span with the attributes of OpenTelemetry's messaging conventions.
macro_rules! span {
    ($this:ident, $parent:expr, $name:literal, $kind:literal, $type:literal, $topic:expr, $group:expr, $count:expr) => {
        tracing::info_span!(
            target: "anymq",
            parent: $parent,
            $name,
            otel.name = OTEL.then(|| format!(concat!($name, " {}"), $topic)),
            otel.kind = OTEL.then_some($kind),
            messaging.system = OTEL.then_some($this.system.as_str()),
            messaging.operation.name = OTEL.then_some($name),
            "messaging.operation.type" = OTEL.then_some($type),
            messaging.destination.name = $topic.as_str(),
            messaging.consumer.group.name = $group,
            messaging.batch.message_count = ($count != 1).then_some($count as i64),
            messaging.message.id = Empty,
            anymq.attempt = Empty,
            "error.type" = Empty,
            otel.status_description = Empty,
        )
    };
}

pub(crate) struct Telemetry {
    system: String,
    meters: Option<Meters>,
}

impl Telemetry {
    /// `system` is the broker's name in OpenTelemetry.
    pub(crate) fn new(backend: &str, system: &str) -> Self {
        Self { system: system.into(), meters: Meters::if_recorded(backend) }
    }

    pub(crate) fn publish(&self, topic: &Topic, count: usize) -> Watch {
        let span = span!(self, Span::current(), "publish", "producer", "send", topic, Empty, count);
        self.watch(span, Operation::Publish, topic, "", count)
    }

    pub(crate) fn call(&self, topic: &Topic) -> Watch {
        let span = span!(self, Span::current(), "call", "client", "send", topic, Empty, 1);
        self.watch(span, Operation::Call, topic, "", 1)
    }

    /// One attempt at one message, whose trace it continues, or at a batch, to whose traces it links.
    pub(crate) fn handle<'a>(
        &self,
        spec: &GroupSpec,
        attempt: u32,
        messages: impl ExactSizeIterator<Item = &'a QueueMessage>,
    ) -> Watch {
        let (topic, group, count) = (spec.topic(), spec.group().map(Group::as_str), messages.len());
        let span = span!(self, None, "handle", "consumer", "process", topic, group, count);
        let watch = self.watch(span, Operation::Handle, topic, group.unwrap_or_default(), count);
        if !watch.span.is_disabled() {
            for message in messages {
                propagation::follow(&watch.span, message, count == 1);
                watch.identify(message.message_id());
            }
            watch.span.record("anymq.attempt", i64::from(attempt));
        }
        watch
    }

    pub(crate) fn serve(&self, topic: &Topic, id: &str, request: &QueueMessage) -> Watch {
        let span = span!(self, None, "serve", "server", "process", topic, Empty, 1);
        propagation::follow(&span, request, true);
        let watch = self.watch(span, Operation::Serve, topic, "", 1);
        watch.identify(id);
        watch
    }

    /// Makes a subscription's series appear at zero, so that their first rise shows as one.
    pub(crate) fn subscribed(&self, spec: &GroupSpec) {
        self.meters.iter().for_each(|meters| drop(meters.of_group(spec)));
    }

    pub(crate) fn count(&self, event: Event, spec: &GroupSpec) {
        self.meters.iter().for_each(|meters| meters.of_group(spec).count(event));
    }

    /// A consumer lost the broker, or is no longer without it.
    pub(crate) fn outage(&self, begins: bool) {
        self.meters.iter().for_each(|meters| meters.outage(begins));
    }

    fn watch(&self, span: Span, operation: Operation, topic: &Topic, group: &str, count: usize) -> Watch {
        let timing =
            self.meters.as_ref().map(|meters| meters.of(operation, topic.as_str(), group).start(count));
        Watch { span, timing, count, failed: AtomicUsize::new(NO_OUTCOME) }
    }
}

const NO_OUTCOME: usize = usize::MAX;

/// One operation, which ends when this is dropped. Its first outcome counts; without one it was cancelled.
pub(crate) struct Watch {
    pub(crate) span: Span,
    timing: Option<Timing>,
    /// How many messages it covers, and how many of them failed.
    count: usize,
    failed: AtomicUsize,
}

impl Watch {
    /// Runs work inside the span. It is pinned, since moving a large future costs more than most operations do.
    pub(crate) fn around<F: Future>(&self, mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |task| self.span.in_scope(|| work.as_mut().poll(task)))
    }

    /// Has the message carry this operation's trace.
    pub(crate) fn mark(&self, message: QueueMessage) -> QueueMessage {
        propagation::inject(&self.span, message)
    }

    pub(crate) fn identify(&self, id: &str) {
        if self.count == 1 && !self.span.is_disabled() {
            self.span.record("messaging.message.id", id);
        }
    }

    pub(crate) fn succeed(&self) {
        self.conclude(0);
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.fail_some(self.count, error);
    }

    pub(crate) fn fail_some(&self, failed: usize, error: &Error) {
        self.explain(failed, format_args!("{:?}", error.kind()), error);
    }

    pub(crate) fn fail_handler(&self, code: i32, error: &HandlerError) {
        self.explain(self.count, format_args!("{code}"), error);
    }

    fn explain(&self, failed: usize, kind: fmt::Arguments<'_>, text: &dyn fmt::Display) {
        if self.conclude(failed) && !self.span.is_disabled() {
            self.span.record("error.type", kind.to_string());
            self.span.record(
                "otel.status_description",
                OTEL.then(|| format!("{text:.1024}", text = text.to_string())),
            );
        }
    }

    fn conclude(&self, failed: usize) -> bool {
        let is_first = self.failed.load(Ordering::Relaxed) == NO_OUTCOME;
        if is_first {
            self.failed.store(failed, Ordering::Relaxed);
        }
        is_first
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(timing) = self.timing.take() {
            timing.stop(self.count, Some(*self.failed.get_mut()).filter(|&failed| failed != NO_OUTCOME));
        }
    }
}
