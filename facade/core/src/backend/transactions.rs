//! What a backend with [`Feature::Transactions`](crate::Feature::Transactions) must do.

use async_trait::async_trait;
use tokio::time::Instant;

use crate::{error::Result, message::QueueMessage, names::Topic};

/// One member of a group of producers that share a store of outcomes. Dropping it ends its checks.
#[async_trait]
pub trait TransactionalProducer: Send + Sync + 'static {
    /// Stores a message where no consumer gets it. Each call begins a transaction with a new id.
    async fn send(&self, topic: &Topic, message: &QueueMessage, deadline: Instant) -> Result<Box<dyn Half>>;

    /// Waits until the broker asks about a message that any member has left open. It waits through outages, and loses
    /// no check when it is dropped.
    async fn next_check(&self) -> Box<dyn Half>;

    /// Leaves the group. It must end even when the broker is down.
    async fn close(&self);
}

/// A message that the broker holds back. If it is dropped without an end, the broker asks about it later.
#[async_trait]
pub trait Half: Send + Sync + 'static {
    /// The message, with its [`transaction_id`](QueueMessage::transaction_id).
    fn message(&self) -> &QueueMessage;

    /// Has the broker deliver it.
    async fn commit(&self) -> Result<()>;

    /// Has the broker drop it.
    async fn roll_back(&self) -> Result<()>;
}
