//! The receiving side of a backend.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU64, Ordering},
};

use async_trait::async_trait;

use crate::{error::Result, message::QueueMessage};

/// One member of a group.
///
/// There is no nack, since Kafka and RocketMQ cannot honour one: the engine retries in place, and closing gives back
/// whatever was not acked. Dropping a consumer must give it back too, without blocking.
#[async_trait]
pub trait Consumer: Send + Sync + 'static {
    /// Waits for at least one message and gives at most `max`, those of one key in stored order.
    ///
    /// Only one call runs at a time, and it is dropped only to close. The engine stops calling while it holds
    /// [`GroupSpec::prefetch`](crate::GroupSpec::prefetch) messages, for any length of time: the consumer then keeps
    /// its membership, keeps sending acks, and buffers a bounded amount. A message that cannot be fully mapped is still
    /// delivered.
    ///
    /// After an error the engine closes this consumer. If the error is temporary, it subscribes again. A group that
    /// was removed meanwhile gives `Unavailable`, and so is made anew.
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>>;

    /// Finishes one message. Acks come in any order and from any thread, also while `receive` waits.
    ///
    /// It must not block. The ack should reach the broker within a second, and must never cover a message that was not
    /// acked.
    fn ack(&self, token: Token);

    /// Gets every ack to the broker, gives back the rest, and leaves the group. It never deletes the group.
    ///
    /// An error means that some acks may not have arrived.
    async fn close(&self) -> Result<()>;
}

/// A message as it was received, with the token that acks it.
#[derive(Debug)]
pub struct Inbound {
    message: QueueMessage,
    token: Token,
}

impl Inbound {
    /// Pairs a message with its token.
    pub fn new(message: QueueMessage, token: Token) -> Self {
        Self { message, token }
    }

    /// The message.
    pub fn message(&self) -> &QueueMessage {
        &self.message
    }

    /// The message and its token.
    pub fn into_parts(self) -> (QueueMessage, Token) {
        (self.message, self.token)
    }
}

/// A consumer's hold on a source of messages: a channel, or one assignment of a partition.
///
/// Revoke it when a rebalance or a reconnect takes the messages back. The engine then starts no further attempt on
/// them, and does not ack them.
#[derive(Clone, Debug)]
pub struct Lease(Arc<(u64, AtomicBool)>);

impl Lease {
    /// A lease with an id that no other has.
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new((NEXT.fetch_add(1, Ordering::Relaxed), AtomicBool::new(false))))
    }

    /// The id.
    pub fn id(&self) -> u64 {
        self.0.0
    }

    /// The token for one message. `position` is any number by which the backend finds it again.
    pub fn token(&self, position: u64) -> Token {
        Token { lease: self.clone(), position }
    }

    /// Takes back every message that was handed out under this lease.
    pub fn revoke(&self) {
        self.0.1.store(true, Ordering::Release);
    }

    /// Whether it was revoked.
    pub fn is_revoked(&self) -> bool {
        self.0.1.load(Ordering::Acquire)
    }
}

impl Default for Lease {
    fn default() -> Self {
        Self::new()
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
