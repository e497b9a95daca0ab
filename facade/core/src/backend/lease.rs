//! Who may attempt and ack a message, and how a backend takes that right back.

use std::{
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::Notify;

/// The bits of a lease's state. Those below them count its attempts.
const REVOKED: u64 = 1 << 63;
const RECALLED: u64 = 1 << 62;
const ATTEMPTS: u64 = RECALLED - 1;

/// A consumer's hold on a source of messages: a channel, or one assignment of a partition.
///
/// To hand the messages to another member, [`recall`](Self::recall) it, wait until it [`is_idle`](Self::is_idle), store the
/// acks, and [`revoke`](Self::revoke) it. Then no message runs in both members. When the broker has taken them back
/// already, as after a lost connection, revoke it at once.
#[derive(Clone, Debug)]
pub struct Lease(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: u64,
    state: AtomicU64,
    /// Notified when it is revoked, and when a recalled lease becomes idle.
    changed: Notify,
}

impl Lease {
    /// A lease with an id that no other has.
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Shared { id, state: AtomicU64::new(0), changed: Notify::new() }))
    }

    /// The id.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The token for one message. `position` is any number by which the backend finds it again.
    #[inline]
    pub fn token(&self, position: u64) -> Token {
        Token { lease: self.clone(), position }
    }

    /// Counts an attempt at one of its messages until the guard is dropped, which the engine does after the ack. There is
    /// none once the lease is recalled or revoked.
    #[inline]
    pub fn begin_attempt(&self) -> Option<AttemptGuard> {
        let before = self.0.state.fetch_add(1, Ordering::AcqRel);
        let guard = AttemptGuard(self.clone());
        (before & RECALLED == 0).then_some(guard)
    }

    /// Asks for the messages back. The engine starts no further attempt on them, and still acks those that are running.
    pub fn recall(&self) {
        self.0.state.fetch_or(RECALLED, Ordering::AcqRel);
    }

    /// Whether it was recalled or revoked.
    #[inline]
    pub fn is_recalled(&self) -> bool {
        self.state() & RECALLED != 0
    }

    /// Whether no attempt at its messages is running. After a recall, every ack that will come has then come.
    pub fn is_idle(&self) -> bool {
        self.state() & ATTEMPTS == 0
    }

    /// Waits until a recalled lease is idle, or is revoked.
    pub async fn wait_until_idle(&self) {
        self.wait_until(|| self.is_idle() || self.is_revoked()).await;
    }

    /// Takes back every message that was handed out under this lease. The engine starts no further attempt on them and does
    /// not ack them, and running handlers can see that they have lost theirs.
    pub fn revoke(&self) {
        self.0.state.fetch_or(REVOKED | RECALLED, Ordering::AcqRel);
        self.0.changed.notify_waiters();
    }

    /// Whether it was revoked.
    #[inline]
    pub fn is_revoked(&self) -> bool {
        self.state() & REVOKED != 0
    }

    /// Waits until it is revoked.
    pub async fn wait_until_revoked(&self) {
        self.wait_until(|| self.is_revoked()).await;
    }

    #[inline]
    fn state(&self) -> u64 {
        self.0.state.load(Ordering::Acquire)
    }

    async fn wait_until(&self, condition: impl Fn() -> bool) {
        loop {
            // It is made before the check, so that it hears of any change after that.
            let changed = pin!(self.0.changed.notified());
            if condition() {
                return;
            }
            changed.await;
        }
    }
}

impl Default for Lease {
    fn default() -> Self {
        Self::new()
    }
}

// A lease is changed only by single atomic steps, so a panic cannot leave it half changed.
impl std::panic::UnwindSafe for Lease {}
impl std::panic::RefUnwindSafe for Lease {}

/// Keeps a [`Lease`] from being idle.
#[derive(Debug)]
pub struct AttemptGuard(Lease);

impl Drop for AttemptGuard {
    #[inline]
    fn drop(&mut self) {
        let shared = &self.0.0;
        let before = shared.state.fetch_sub(1, Ordering::AcqRel);
        if before & RECALLED != 0 && before & ATTEMPTS == 1 {
            shared.changed.notify_waiters();
        }
    }
}

/// The right to ack one message. Acking spends it.
#[derive(Debug)]
pub struct Token {
    lease: Lease,
    position: u64,
}

impl Token {
    /// The lease that it was made under.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// The number given to [`Lease::token`].
    pub fn position(&self) -> u64 {
        self.position
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_recalled_lease_starts_no_attempt_and_is_idle_after_the_last() {
        let lease = Lease::new();
        let attempt = lease.begin_attempt();
        lease.recall();
        assert!(attempt.is_some() && lease.begin_attempt().is_none() && !lease.is_revoked());
        let mut idle = pin!(lease.wait_until_idle());
        assert_eq!(idle.as_mut().now_or_never(), None);
        drop(attempt);
        assert_eq!(idle.now_or_never(), Some(()));
    }

    #[test]
    fn revoking_ends_every_wait() {
        let lease = Lease::new();
        let _attempt = lease.begin_attempt();
        let mut both = pin!(async { tokio::join!(lease.wait_until_idle(), lease.wait_until_revoked()) });
        assert_eq!(both.as_mut().now_or_never(), None);
        lease.revoke();
        assert!(both.now_or_never().is_some() && lease.is_recalled());
    }
}
