//! Subscriptions that cannot advance. A stall shows in `Mq::health`, in a metric, and in one log line at each end.

use std::sync::{Arc, Weak};

use anymq_core::{Error, ErrorKind, GroupSpec};
use parking_lot::Mutex;

use crate::telemetry::{Raised, Telemetry};

/// The stalls of one `Mq`.
pub(crate) struct Stalls {
    telemetry: Arc<Telemetry>,
    current: Mutex<Vec<Weak<Error>>>,
}

impl Stalls {
    pub(crate) fn new(telemetry: Arc<Telemetry>) -> Self {
        Self { telemetry, current: Mutex::default() }
    }

    /// `cause` ends the sentence "the group is stalled:", and says what to change.
    pub(crate) fn begin(&self, spec: &GroupSpec, cause: String) -> Stall {
        tracing::error!(source = %spec, cause, "a subscription is stalled");
        let error = Arc::new(Error::new(ErrorKind::Unavailable, format!("{spec} is stalled: {cause}")));
        let mut current = self.current.lock();
        current.retain(|earlier| earlier.strong_count() > 0);
        current.push(Arc::downgrade(&error));
        Stall { source: spec.to_string(), _error: error, _counted: self.telemetry.begin_stall(spec) }
    }

    /// What the oldest stall is about.
    pub(crate) fn first(&self) -> Option<Error> {
        self.current.lock().iter().find_map(Weak::upgrade).map(|error| Error::clone(&error))
    }
}

/// A stall lasts until this is dropped.
pub(crate) struct Stall {
    source: String,
    _error: Arc<Error>,
    _counted: Option<Raised>,
}

impl Drop for Stall {
    fn drop(&mut self) {
        tracing::info!(source = self.source, "a stall has ended");
    }
}
