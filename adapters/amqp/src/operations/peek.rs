//! Showing a queue's first messages, by taking them and giving them back.

use anymq_core::{Consumer, Error, ErrorKind, GroupSpec, QueueMessage, Result, now_ms};
use lapin::protocol::constants::REPLY_SUCCESS;

use crate::{
    admin::{AdminChannel, is_ordered},
    connection::Client,
    consume, error, mapping,
};

pub(super) async fn peek(client: &Client, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
    let mut admin = AdminChannel::open(client).await?;
    let queue = admin.group_queue(spec).await?;
    if queue.message_count() == 0 {
        return Ok(Vec::new());
    }
    let is_ordered = is_ordered(&mut admin, spec, queue.name()).await?;
    if queue.consumer_count() == 0 {
        return browse(client, &spec.clone().with_ordered(is_ordered), count).await;
    }
    if is_ordered {
        let text = format!(
            "{spec} has members, and on RabbitMQ a look would let later messages overtake those that it shows; stop its \
             subscribers first"
        );
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    let channel = admin.channel().await?;
    let mut messages = Vec::new();
    while messages.len() < count
        && let Some(fetched) =
            channel.basic_get(queue.name().clone(), Default::default()).await.map_err(error::interrupted)?
    {
        messages.push(mapping::from_native(&fetched.delivery.properties, fetched.delivery.data, now_ms()));
    }
    channel.close(REPLY_SUCCESS, "OK".into()).await.map_err(error::interrupted)?;
    Ok(messages)
}

/// A browser gives its messages back in order.
async fn browse(client: &Client, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
    let browser = consume::browse(client, spec).await?;
    let messages = anymq_core::adapter::first_messages(&browser, count).await;
    browser.close().await.and(messages)
}
