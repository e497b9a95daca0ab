//! The right to attempt and ack one message.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anymq_core::{AttemptGuard, Consumer, Lease, Token};

/// One of the backend's consumers, from its subscribe to its close.
pub(super) struct Generation {
    pub(super) consumer: Box<dyn Consumer>,
    pub(super) is_closed: AtomicBool,
    pub(super) has_acks: AtomicBool,
    /// Whether a message was finished after its generation had closed, so that the broker never got the ack. All
    /// generations share it.
    pub(super) missed_an_ack: Arc<AtomicBool>,
}

impl Generation {
    pub(super) fn new(
        consumer: Box<dyn Consumer>,
        window: usize,
        missed_an_ack: Arc<AtomicBool>,
    ) -> Arc<Self> {
        consumer.set_window(window);
        Arc::new(Self {
            consumer,
            is_closed: AtomicBool::new(false),
            has_acks: AtomicBool::new(false),
            missed_an_ack,
        })
    }

    fn ack(&self, token: Token) {
        if self.is_closed.load(Ordering::Acquire) {
            self.missed_an_ack.store(true, Ordering::Release);
        } else if !token.lease().is_revoked() {
            // Only the first ack writes, so that workers do not contend for the flag.
            if !self.has_acks.load(Ordering::Relaxed) {
                self.has_acks.store(true, Ordering::Relaxed);
            }
            self.consumer.ack(token);
        }
    }
}

/// The right to ack one message. Dropping it leaves the message unacked.
pub(crate) struct AckHandle {
    source: Source,
    token: Token,
}

enum Source {
    Broker(Arc<Generation>),
    /// Another member has lent the message. This tells it of the ack.
    Member(Box<dyn FnOnce() + Send + Sync>),
}

impl AckHandle {
    pub(super) fn received(generation: Arc<Generation>, token: Token) -> Self {
        Self { source: Source::Broker(generation), token }
    }

    pub(crate) fn borrowed(lease: &Lease, on_ack: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self { source: Source::Member(Box::new(on_ack)), token: lease.token(0) }
    }

    pub(crate) fn lease(&self) -> &Lease {
        self.token.lease()
    }

    /// Whether the broker wants the message back or has taken it, so that no further attempt may start.
    pub(crate) fn is_recalled(&self) -> bool {
        self.lease().is_recalled() || self.is_closed()
    }

    /// Keeps the message from being handed to another member until the guard is dropped. There is none once it is recalled.
    pub(crate) fn begin_attempt(&self) -> Option<AttemptGuard> {
        if self.is_closed() { None } else { self.lease().begin_attempt() }
    }

    pub(crate) fn ack(self) {
        match self.source {
            Source::Broker(generation) => generation.ack(self.token),
            Source::Member(on_ack) => on_ack(),
        }
    }

    fn is_closed(&self) -> bool {
        matches!(&self.source, Source::Broker(generation) if generation.is_closed.load(Ordering::Acquire))
    }
}
