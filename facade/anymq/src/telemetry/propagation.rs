//! W3C trace context in the headers of a message.

use anymq_core::QueueMessage;
use opentelemetry::{
    Context,
    propagation::{Extractor, Injector, TextMapPropagator},
    trace::TraceContextExt,
};
use opentelemetry_sdk::propagation::TraceContextPropagator;
use tracing::Span;
use tracing_opentelemetry::OpenTelemetrySpanExt;

/// Replaces the trace context that the message has, if the span belongs to a trace.
pub(super) fn inject(span: &Span, message: QueueMessage) -> QueueMessage {
    if span.is_disabled() {
        return message;
    }
    let mut writer = Writer(Some(message));
    TraceContextPropagator::new().inject_context(&span.context(), &mut writer);
    writer.0.unwrap_or_default()
}

/// Makes the sender's span the parent of `span`, or else one of its links. A malformed header is ignored.
pub(super) fn follow(span: &Span, message: &QueueMessage, as_parent: bool) {
    if span.is_disabled() {
        return;
    }
    let sender = TraceContextPropagator::new().extract_with_context(&Context::new(), &Reader(message));
    match as_parent {
        // It fails where no OpenTelemetry layer is installed.
        true => _ = span.set_parent(sender),
        false => span.add_link(sender.span().span_context().clone()),
    }
}

struct Writer(Option<QueueMessage>);

impl Injector for Writer {
    fn set(&mut self, name: &str, value: String) {
        self.0 = self.0.take().map(|message| match value.is_empty() {
            true => message.without_header(name),
            false => message.with_header(name, value),
        });
    }
}

struct Reader<'a>(&'a QueueMessage);

impl Extractor for Reader<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.header(name)
    }

    fn keys(&self) -> Vec<&str> {
        self.0.headers().iter().map(|(name, _)| name).collect()
    }
}
