//! The two operations that every contender offers.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use tokio_util::sync::CancellationToken;

use crate::message::Message;

pub type Messages<'a> = BoxStream<'a, Message>;

/// Takes a message's id and body.
pub type Handler = Arc<dyn Fn(Option<&[u8]>, &[u8]) + Send + Sync>;

/// Consumes until it is told to stop, and ends once the broker has all its acks.
pub type Consuming = BoxFuture<'static, Result<()>>;

#[async_trait]
pub trait Client: Send + Sync {
    /// Publishes them as persistent, with at most `window` unconfirmed, and ends when all are confirmed.
    async fn publish(&self, messages: Messages<'_>, window: usize) -> Result<()>;

    /// Joins the topic's group. Each message is acked after the handler has had it.
    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming>;

    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// Publishes each message by a future of its own.
pub async fn each<F>(mut messages: Messages<'_>, window: usize, publish: impl Fn(Message) -> F) -> Result<()>
where
    F: Future<Output = Result<()>>,
{
    if window > 1 {
        return messages.map(publish).buffer_unordered(window).try_collect().await;
    }
    while let Some(message) = messages.next().await {
        publish(message).await?;
    }
    Ok(())
}
