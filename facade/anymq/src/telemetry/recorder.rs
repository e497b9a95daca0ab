//! Starts the span of each operation, and counts what happens beside them.

use anymq_core::{Group, GroupSpec, QueueMessage, Topic, TopicKind};
use tracing::{Span, field::Empty};

use super::{
    meters::{Event, Meters, Operation, Raised},
    propagation,
    span::{OTEL, OperationSpan},
};

/// The one label of all reply addresses, of which callers make ever new ones.
const REPLIES: &str = "(reply)";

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

    pub(crate) fn publish(&self, topic: &Topic, count: usize) -> OperationSpan {
        let span = span!(self, Span::current(), "publish", "producer", "send", topic, Empty, count);
        self.start(span, Operation::Publish, topic, "", count)
    }

    /// Making a message that is published later. It is not counted.
    pub(crate) fn create(&self, topic: &Topic) -> OperationSpan {
        let span = span!(self, Span::current(), "create", "producer", "create", topic, Empty, 1);
        OperationSpan::new(span, None, 1)
    }

    pub(crate) fn call(&self, topic: &Topic) -> OperationSpan {
        let span = span!(self, Span::current(), "call", "client", "send", topic, Empty, 1);
        self.start(span, Operation::Call, topic, "", 1)
    }

    /// One attempt at one message, whose trace it continues, or at a batch, to whose traces it links.
    pub(crate) fn handle<'a>(
        &self,
        spec: &GroupSpec,
        attempt: u32,
        messages: impl ExactSizeIterator<Item = &'a QueueMessage>,
    ) -> OperationSpan {
        let group = spec.group().map(Group::as_str);
        let count = messages.len();
        let span = span!(self, None, "handle", "consumer", "process", spec.topic(), group, count);
        if !span.is_disabled() {
            for message in messages {
                if count == 1 {
                    propagation::set_parent(&span, message);
                    span.record("messaging.message.id", message.message_id());
                } else {
                    propagation::add_link(&span, message);
                }
            }
            span.record("anymq.attempt", i64::from(attempt));
        }
        self.start(span, Operation::Handle, spec.topic(), group.unwrap_or_default(), count)
    }

    pub(crate) fn serve(&self, topic: &Topic, id: &str, request: &QueueMessage) -> OperationSpan {
        let span = span!(self, None, "serve", "server", "process", topic, Empty, 1);
        if !span.is_disabled() {
            propagation::set_parent(&span, request);
            span.record("messaging.message.id", id);
        }
        self.start(span, Operation::Serve, topic, "", 1)
    }

    /// Makes a subscription's series appear at zero, so that their first rise shows as one.
    pub(crate) fn subscribed(&self, spec: &GroupSpec) {
        if let Some(meters) = &self.meters {
            meters.of_group(spec);
        }
    }

    pub(crate) fn count(&self, event: Event, spec: &GroupSpec) {
        if let Some(meters) = &self.meters {
            meters.of_group(spec).count(event);
        }
    }

    pub(crate) fn count_loss(&self, spec: &GroupSpec, messages: u64) {
        if let Some(meters) = &self.meters {
            meters.of_group(spec).count_loss(messages);
        }
    }

    pub(crate) fn has_metrics(&self) -> bool {
        self.meters.is_some()
    }

    pub(crate) fn set_waiting_retries(&self, spec: &GroupSpec, count: Option<u64>) {
        if let Some(meters) = &self.meters {
            meters.of_group(spec).set_waiting_retries(count);
        }
    }

    /// Counts a consumer as reconnecting until the guard is dropped.
    pub(crate) fn begin_reconnect(&self) -> Option<Raised> {
        self.meters.as_ref().map(Meters::begin_reconnect)
    }

    /// Counts a subscription as stalled until the guard is dropped.
    pub(crate) fn begin_stall(&self, spec: &GroupSpec) -> Option<Raised> {
        self.meters.as_ref().map(|meters| meters.of_group(spec).begin_stall())
    }

    fn start(
        &self,
        span: Span,
        operation: Operation,
        topic: &Topic,
        group: &str,
        count: usize,
    ) -> OperationSpan {
        let label = if topic.kind() == TopicKind::Inbox { REPLIES } else { topic.as_str() };
        let timing = self.meters.as_ref().map(|meters| meters.of(operation, label, group).start(count));
        OperationSpan::new(span, timing, count)
    }
}
