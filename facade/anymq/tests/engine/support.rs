//! What several files of tests need.

use anymq::{MessageQueueConfig, MessageQueueFactory, Mq};

/// A connection to an in-memory broker of its own, on the default settings.
pub(crate) async fn memory() -> Mq {
    MessageQueueFactory::new().create(&MessageQueueConfig::memory()).await.unwrap()
}
