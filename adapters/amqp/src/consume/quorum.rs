//! Leaving a quorum queue without losing acks or order.
//!
//! A channel that has 32 requests open at a quorum queue buffers further ones, in no order, and forgets them if it is
//! closed. Acks and nacks get no answer to wait for. So a reader follows them with a request that does get one and
//! that goes through the queue's log too. Its answer shows that they have been applied.

use std::time::Duration;

use lapin::{
    Channel,
    options::BasicNackOptions,
    types::{FieldTable, ShortString},
};
use tokio::time::{Instant, sleep};

use crate::admin;

/// How many messages are requeued at once. Each fetched message takes one of the 32 requests.
pub(super) const REQUEUE_STEP: usize = 16;

/// How long one step may take. Messages that expire meanwhile never show up in the queue again.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(2);

/// A request that goes through the queue's log. Unlike a fetch, it works on a queue with a single active consumer.
pub(super) async fn join_again(channel: &Channel, queue: &ShortString) -> lapin::Result<lapin::Consumer> {
    channel.basic_qos(1, Default::default()).await?;
    channel
        .basic_consume(queue.clone(), "anymq-leaving".into(), Default::default(), FieldTable::default())
        .await
}

/// Requeues the deliveries with these tags a few at a time. Closing the channel would shuffle them.
pub(super) async fn requeue_in_order(
    channel: &Channel,
    queue: &ShortString,
    mut tags: Vec<u64>,
) -> lapin::Result<()> {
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

pub(super) async fn ready_messages(channel: &Channel, queue: &ShortString) -> lapin::Result<usize> {
    Ok(admin::look_up_queue(channel, queue).await?.message_count() as usize)
}
