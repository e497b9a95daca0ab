//! Noticing that the engine's window does not reach a consumer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::backend::{Consumer, GroupSpec};

/// For a consumer that starts with the small [`GroupSpec::window`]. Behind a wrapper that does not pass
/// [`Consumer::set_window`] on, that window would never grow.
#[derive(Debug)]
pub struct WindowFallback {
    prefetch: usize,
    has_window: AtomicBool,
}

impl WindowFallback {
    /// For a consumer of this group.
    pub fn new(spec: &GroupSpec) -> Self {
        Self { prefetch: spec.prefetch(), has_window: AtomicBool::new(false) }
    }

    /// Call this in `set_window`.
    pub fn note_window(&self) {
        self.has_window.store(true, Relaxed);
    }

    /// Call this at the start of `receive`. It sets the window to the prefetch if none has been set.
    pub fn apply(&self, consumer: &impl Consumer) {
        if !self.has_window.load(Relaxed) {
            consumer.set_window(self.prefetch);
        }
    }
}
