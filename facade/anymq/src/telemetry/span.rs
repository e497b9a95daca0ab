//! One operation's span and timing, from its start to its outcome.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::atomic::{AtomicUsize, Ordering},
};

use anymq_core::{Error, QueueMessage};
use tracing::Span;

use super::{meters::Timing, propagation};
use crate::handler::HandlerError;

/// Whether spans carry the fields that only OpenTelemetry has a use for.
pub(super) const OTEL: bool = cfg!(feature = "opentelemetry-0-33");

const NO_OUTCOME: usize = usize::MAX;

/// One operation, which ends when this is dropped. Its first outcome counts; without one it was cancelled.
pub(crate) struct OperationSpan {
    span: Span,
    timing: Option<Timing>,
    /// How many messages it covers, and how many of them failed.
    count: usize,
    failed: AtomicUsize,
}

impl OperationSpan {
    pub(super) fn new(span: Span, timing: Option<Timing>, count: usize) -> Self {
        Self { span, timing, count, failed: AtomicUsize::new(NO_OUTCOME) }
    }

    pub(crate) fn tracing_span(&self) -> &Span {
        &self.span
    }

    /// Runs work inside the span. It is pinned, since moving a large future costs more than most operations do.
    pub(crate) fn around<F: Future>(&self, mut work: Pin<&mut F>) -> impl Future<Output = F::Output> {
        poll_fn(move |task| self.span.in_scope(|| work.as_mut().poll(task)))
    }

    /// Puts this operation's trace context into the message's headers.
    pub(crate) fn inject(&self, message: QueueMessage) -> QueueMessage {
        propagation::inject(&self.span, message)
    }

    pub(crate) fn record_id(&self, id: &str) {
        if self.count == 1 && !self.span.is_disabled() {
            self.span.record("messaging.message.id", id);
        }
    }

    pub(crate) fn succeed(&self) {
        self.record_outcome(0);
    }

    pub(crate) fn fail(&self, error: &Error) {
        self.fail_some(self.count, error);
    }

    pub(crate) fn end_with<T>(&self, outcome: &Result<T, Error>) {
        match outcome {
            Ok(_) => self.succeed(),
            Err(error) => self.fail(error),
        }
    }

    pub(crate) fn fail_some(&self, failed: usize, error: &Error) {
        self.record_failure(failed, format_args!("{:?}", error.kind()), error);
    }

    pub(crate) fn fail_handler(&self, code: i32, error: &HandlerError) {
        self.record_failure(self.count, format_args!("{code}"), error);
    }

    fn record_failure(&self, failed: usize, kind: fmt::Arguments<'_>, text: &dyn fmt::Display) {
        if self.record_outcome(failed) && !self.span.is_disabled() {
            self.span.record("error.type", kind.to_string());
            self.span.record(
                "otel.status_description",
                OTEL.then(|| format!("{text:.1024}", text = text.to_string())),
            );
        }
    }

    /// Says whether this outcome is the first.
    fn record_outcome(&self, failed: usize) -> bool {
        let is_first = self.failed.load(Ordering::Relaxed) == NO_OUTCOME;
        if is_first {
            self.failed.store(failed, Ordering::Relaxed);
        }
        is_first
    }
}

impl Drop for OperationSpan {
    fn drop(&mut self) {
        if let Some(timing) = self.timing.take() {
            timing.stop(self.count, Some(*self.failed.get_mut()).filter(|&failed| failed != NO_OUTCOME));
        }
    }
}
