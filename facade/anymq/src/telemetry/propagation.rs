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

/// Makes the sender's span the parent of `span`. A malformed header is ignored.
pub(super) fn set_parent(span: &Span, message: &QueueMessage) {
    // It fails where no OpenTelemetry layer is installed.
    _ = span.set_parent(sender_of(message));
}

/// Links `span` to the sender's span. A malformed header is ignored.
pub(super) fn add_link(span: &Span, message: &QueueMessage) {
    span.add_link(sender_of(message).span().span_context().clone());
}

fn sender_of(message: &QueueMessage) -> Context {
    TraceContextPropagator::new().extract_with_context(&Context::new(), &Reader(message))
}

struct Writer(Option<QueueMessage>);

impl Injector for Writer {
    fn set(&mut self, name: &str, value: String) {
        if let Some(message) = self.0.take() {
            self.0 = Some(if value.is_empty() {
                message.without_header(name)
            } else {
                message.with_header(name, value)
            });
        }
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
