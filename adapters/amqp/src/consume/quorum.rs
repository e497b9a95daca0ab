//! Leaving a quorum queue without losing acks or order.
//!
//! A channel that has 32 requests open at a quorum queue buffers further ones, in no order, and forgets them if it is
//! closed. Acks and nacks get no answer to wait for. So a reader follows them with a request that does get one and
//! that goes through the queue's log too. Its answer shows that they have been applied.

use std::time::Duration;

use anymq_core::Result;
use futures::{TryStreamExt, stream::BoxStream};
use lapin::{
    Channel,
    message::Delivery,
    options::{BasicNackOptions, QueueDeclareOptions},
    types::{FieldTable, ShortString},
};
use tokio::time::{Instant, sleep};

use crate::error;

/// How many messages are requeued at once. Each fetched message takes one of the 32 requests.
const REQUEUE_STEP: usize = 16;

/// How long one step may take. Messages that expire meanwhile never show up in the queue again.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(2);

/// How a quorum queue is being read, and its name.
pub(super) enum QuorumReader {
    Member(ShortString),
    Browser(ShortString),
}

impl QuorumReader {
    /// Waits until the channel can be closed without loss. A consumer that this returns must be kept until it is.
    pub(super) async fn flush(
        self,
        channel: &Channel,
        deliveries: &mut BoxStream<'static, Result<Delivery>>,
        mut unacked: Vec<u64>,
    ) -> Result<Option<lapin::Consumer>> {
        match self {
            Self::Member(queue) => join_again(channel, queue).await.map(Some).map_err(error::interrupted),
            Self::Browser(queue) => {
                // A requeued message goes behind all that were requeued before. To keep the order, those are fetched
                // and requeued too.
                while let Some(delivery) = deliveries.try_next().await? {
                    unacked.push(delivery.delivery_tag);
                    if !delivery.redelivered {
                        break;
                    }
                }
                requeue_in_order(channel, &queue, unacked).await.map_err(error::interrupted)?;
                Ok(None)
            }
        }
    }
}

/// A request that goes through the queue's log. Unlike a fetch, it works on a queue with a single active consumer.
async fn join_again(channel: &Channel, queue: ShortString) -> lapin::Result<lapin::Consumer> {
    channel.basic_qos(1, Default::default()).await?;
    channel.basic_consume(queue, "anymq-leaving".into(), Default::default(), FieldTable::default()).await
}

/// Requeues the deliveries with these tags a few at a time. Closing the channel would shuffle them.
async fn requeue_in_order(channel: &Channel, queue: &ShortString, mut tags: Vec<u64>) -> lapin::Result<()> {
    // Once this fetch is answered, the acks have been applied.
    if let Some(fetched) = channel.basic_get(queue.clone(), Default::default()).await? {
        tags.push(fetched.delivery_tag);
    }
    for step in tags.chunks(REQUEUE_STEP) {
        let expected = ready_messages(channel, queue).await? + step.len();
        let deadline = Instant::now() + REQUEUE_TIMEOUT;
        channel.basic_nack(step[step.len() - 1], BasicNackOptions { multiple: true, requeue: true }).await?;
        while ready_messages(channel, queue).await? < expected && Instant::now() < deadline {
            sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(())
}

async fn ready_messages(channel: &Channel, queue: &ShortString) -> lapin::Result<usize> {
    let options = QueueDeclareOptions::default().passive();
    let found = channel.queue_declare(queue.clone(), options, FieldTable::default()).await?;
    Ok(found.message_count() as usize)
}
