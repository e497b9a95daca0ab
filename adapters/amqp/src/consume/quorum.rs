//! Leaving a quorum queue without losing acks or order.
//!
//! A channel that has 32 requests open at a quorum queue buffers further ones, in no order, and forgets them if it is
//! closed. Acks and nacks get no answer to wait for. So a reader follows them with a request that does get one and
//! that goes through the queue's log too. Its answer shows that they have been applied.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Result};
use lapin::{
    Channel,
    options::BasicNackOptions,
    types::{FieldTable, ShortString},
};
use tokio::time::{Instant, sleep};

use crate::{admin, error};

/// How many messages are requeued at once. Each fetched message takes one of the 32 requests.
pub(super) const REQUEUE_STEP: usize = 16;

/// How long one step may take. Messages that expire meanwhile never show up in the queue again.
const REQUEUE_TIMEOUT: Duration = Duration::from_secs(2);

/// How long a queue's leader may take to tell its counts, and how often it is asked.
const COUNT_TIMEOUT: Duration = Duration::from_secs(30);
const COUNT_INTERVAL: Duration = Duration::from_millis(100);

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
) -> Result<()> {
    // Once this fetch is answered, the acks have been applied.
    if let Some(fetched) =
        channel.basic_get(queue.clone(), Default::default()).await.map_err(error::interrupted)?
    {
        tags.push(fetched.delivery_tag);
    }
    for step in tags.chunks(REQUEUE_STEP) {
        let expected = ready_messages(channel, queue).await? + step.len();
        requeue(channel, queue, step[step.len() - 1], expected).await.map_err(error::interrupted)?;
    }
    Ok(())
}

/// Requeues the deliveries up to `last_tag`, and waits until the queue has the `expected` number of messages.
async fn requeue(
    channel: &Channel,
    queue: &ShortString,
    last_tag: u64,
    expected: usize,
) -> lapin::Result<()> {
    let deadline = Instant::now() + REQUEUE_TIMEOUT;
    channel.basic_nack(last_tag, BasicNackOptions { multiple: true, requeue: true }).await?;
    while Instant::now() < deadline {
        if admin::look_up_queue(channel, queue).await?.message_count() as usize >= expected {
            break;
        }
        sleep(Duration::from_millis(1)).await;
    }
    Ok(())
}

/// How many messages wait in a queue on which `channel` has a consumer or a fetched message.
///
/// A true answer counts this reader, so a [blank](admin::is_blank) one is asked for again.
pub(super) async fn ready_messages(channel: &Channel, queue: &ShortString) -> Result<usize> {
    let deadline = Instant::now() + COUNT_TIMEOUT;
    while Instant::now() < deadline {
        let found = admin::look_up_queue(channel, queue).await.map_err(error::interrupted)?;
        if !admin::is_blank(&found) {
            return Ok(found.message_count() as usize);
        }
        sleep(COUNT_INTERVAL).await;
    }
    Err(Error::new(ErrorKind::Unavailable, admin::silent_leader(queue)))
}
