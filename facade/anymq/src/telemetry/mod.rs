//! Spans and metrics for publishing, handling, calling and serving. Neither costs much until someone listens.

mod meters;
#[cfg_attr(not(feature = "opentelemetry-0-33"), path = "no_propagation.rs")]
mod propagation;
mod recorder;
mod span;

pub(crate) use meters::{Event, Raised};
pub(crate) use recorder::Telemetry;
pub(crate) use span::OperationSpan;
