//! Messages that a broker has dropped before a subscription got them. Each report is one warning, and a count.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use anymq_core::GroupSpec;

use crate::telemetry::Telemetry;

/// What one subscription or server has been told.
#[derive(Default)]
pub(crate) struct Losses {
    reports: AtomicU64,
    messages: AtomicU64,
}

impl Losses {
    /// The same spec, whose [reports](GroupSpec::report_loss) now come here.
    pub(crate) fn listen(self: &Arc<Self>, telemetry: &Arc<Telemetry>, spec: GroupSpec) -> GroupSpec {
        let (losses, telemetry, source) = (self.clone(), telemetry.clone(), spec.clone());
        spec.with_loss_listener(move |messages, cause| {
            tracing::warn!(%source, messages, cause, "a subscription may have missed messages");
            losses.messages.fetch_add(messages.unwrap_or(0), Relaxed);
            losses.reports.fetch_add(1, Relaxed);
            telemetry.count_loss(&source, messages.unwrap_or(0));
        })
    }

    pub(crate) fn reports(&self) -> u64 {
        self.reports.load(Relaxed)
    }

    pub(crate) fn messages(&self) -> u64 {
        self.messages.load(Relaxed)
    }
}
