//! Stands in for `propagation` in a build without OpenTelemetry.

use anymq_core::QueueMessage;
use tracing::Span;

pub(super) fn inject(_: &Span, message: QueueMessage) -> QueueMessage {
    message
}

pub(super) fn set_parent(_: &Span, _: &QueueMessage) {}

pub(super) fn add_link(_: &Span, _: &QueueMessage) {}
