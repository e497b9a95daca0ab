//! Reading a group without joining it.
//!
//! Messages are fetched one by one, since a consumer either stalls at its prefetch limit or gets the whole queue at
//! once. The broker does not count such a reader, so browsers keep each other out with an exclusive queue as a lock.

use anymq_core::{GroupSpec, Result};
use futures::{StreamExt, stream, stream::BoxStream};
use lapin::{Channel, Queue, message::Delivery, options::BasicConsumeOptions, types::ShortString};

use super::{
    consumer::AmqpConsumer,
    quorum::QuorumReader,
    source::{ExclusiveQueue, Source, basic_consume},
};
use crate::{
    admin::{self, AdminChannel},
    config::QueueType,
    connection::Client,
    error, names,
};

/// How many messages are fetched before they are asked for.
const READ_AHEAD: usize = 64;

pub(crate) async fn browse(client: &Client, spec: &GroupSpec) -> Result<AmqpConsumer> {
    let group = spec.group().ok_or_else(|| spec.not_found())?;
    let lock_name = names::browse_lock(spec.topic(), group)?;
    let mut admin = AdminChannel::open(client).await?;
    // A missing group fails here, before a lock is made for it.
    admin.group_queue(spec).await?;
    let connection = admin.connection.clone();
    let lock_channel = connection.open_channel().await?;
    let lock_holder = match lock(&lock_channel, &lock_name).await {
        Ok(holder) => holder,
        Err(error) if error.is_temporary() => return Err(spec.busy().with_source(error)),
        Err(error) => return Err(error),
    };
    // The counts are read under the lock, when no other browser holds any messages.
    let queue = admin.group_queue(spec).await?;
    if queue.consumer_count() > 0 {
        return Err(spec.busy());
    }
    let channel = admin.channel().await?.clone();
    let source = Source {
        connection,
        deliveries: fetch_all(channel.clone(), &queue),
        channel,
        consumer: lock_holder,
        exclusive_queue: Some(ExclusiveQueue { name: lock_name, channel: lock_channel }),
        quorum: match client.config.queue_type {
            QueueType::Classic => None,
            QueueType::Quorum => Some(QuorumReader::Browser(queue.name().clone())),
        },
    };
    Ok(AmqpConsumer::start(source, READ_AHEAD))
}

/// The exclusive queue keeps out browsers on other connections, and its exclusive consumer those on this one.
async fn lock(channel: &Channel, name: &ShortString) -> Result<lapin::Consumer> {
    admin::declare_exclusive(channel, name).await?;
    basic_consume(channel, name, BasicConsumeOptions { exclusive: true, ..Default::default() }).await
}

/// The messages that `queue` had when it was counted, and no later ones.
fn fetch_all(channel: Channel, queue: &Queue) -> BoxStream<'static, Result<Delivery>> {
    let deliveries = stream::try_unfold((channel, queue.name().clone()), |(channel, name)| async {
        let next = channel.basic_get(name.clone(), Default::default()).await.map_err(error::interrupted)?;
        Ok(next.map(|next| (next.delivery, (channel, name))))
    });
    deliveries.take(queue.message_count() as usize).fuse().boxed()
}
