//! What a consumer holds on the broker, and how it gives that up.

use std::sync::Arc;

use anymq_core::{Result, adapter::run_to_completion};
use futures::stream::BoxStream;
use lapin::{
    Channel,
    message::Delivery,
    options::BasicConsumeOptions,
    protocol::constants::REPLY_SUCCESS,
    types::{FieldTable, ShortString},
};

use super::quorum::QuorumReader;
use crate::{connection::Connection, error};

/// Where a consumer's messages come from.
pub(super) struct Source {
    pub(super) connection: Arc<Connection>,
    /// The channel of the deliveries and of their acks.
    pub(super) channel: Channel,
    /// It ends without an error only when browsing.
    pub(super) deliveries: BoxStream<'static, Result<Delivery>>,
    /// Dropping this cancels it on the broker, so it is kept until the channel is closed.
    pub(super) consumer: lapin::Consumer,
    pub(super) exclusive_queue: Option<ExclusiveQueue>,
    /// Set if the deliveries come from a quorum queue.
    pub(super) quorum: Option<QuorumReader>,
}

/// A queue that is deleted when its consumer ends.
pub(super) struct ExclusiveQueue {
    pub(super) name: ShortString,
    /// The channel to delete it on, since that of the deliveries is closed by then.
    pub(super) channel: Channel,
}

impl Source {
    /// Closes the channel once the broker has applied the acks that were sent. `unacked` are the other deliveries.
    pub(super) async fn flush_and_close(mut self, unacked: Vec<u64>) -> Result<()> {
        let flushed = match self.quorum.take() {
            Some(reader) => reader.flush(&self.channel, &mut self.deliveries, unacked).await,
            None => Ok(None),
        };
        let closed = self.close().await;
        flushed.and(closed)
    }

    /// Closing the channel requeues the unacked messages and ends the membership in one step. Cancelling the consumer
    /// first would let the next member of an ordered group overtake those messages.
    pub(super) async fn close(self) -> Result<()> {
        let closed = self.channel.close(REPLY_SUCCESS, "OK".into()).await.map_err(error::interrupted);
        // The broker would delete the queue by itself, but a moment later, and its name may be wanted again at once.
        if let Some(queue) = self.exclusive_queue {
            _ = queue.channel.queue_delete(queue.name, Default::default()).await;
        }
        drop(self.consumer);
        drop(self.connection);
        closed
    }
}

/// Starts a consumer on the broker. lapin keeps a consumer and its channel for ever if nobody awaits the broker's
/// answer, so the request goes on when this future is dropped.
pub(super) async fn basic_consume(
    channel: &Channel,
    queue: &ShortString,
    options: BasicConsumeOptions,
) -> Result<lapin::Consumer> {
    let channel = channel.clone();
    let queue = queue.clone();
    run_to_completion(async move {
        let consumer = channel.basic_consume(queue, "anymq".into(), options, FieldTable::default()).await;
        consumer.map_err(error::interrupted)
    })
    .await
}
