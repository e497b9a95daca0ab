//! Reading a group without joining it.
//!
//! Messages are fetched one by one, since a consumer either stalls at its prefetch limit or gets the whole queue at
//! once. The broker does not count such a reader, so readers keep each other out by an exclusive queue.

use anymq_core::{GroupSpec, Result};
use futures::{StreamExt, stream};
use lapin::options::BasicConsumeOptions;

use crate::{
    AmqpQueue, admin,
    config::QueueType,
    consumer::{AmqpConsumer, Source, consume},
    error, names,
    quorum::Reader,
};

/// How many messages are fetched before they are asked for.
const READ_AHEAD: usize = 64;

pub(crate) async fn browse(queue: &AmqpQueue, spec: &GroupSpec) -> Result<AmqpConsumer> {
    let lock = names::browse_lock(spec.topic(), spec.group().ok_or_else(|| spec.not_found())?)?;
    let mut admin = queue.admin().await?;
    admin.existing(spec).await?;
    let link = admin.link.clone();
    let lock_channel = link.channel().await?;
    let locking = async {
        admin::declare_exclusive(&lock_channel, &lock).await?;
        // The queue keeps other connections out, and its exclusive consumer this one.
        let options = BasicConsumeOptions { exclusive: true, ..Default::default() };
        consume(&lock_channel, &lock, options).await
    };
    let holder = locking
        .await
        .map_err(|error| if error.is_temporary() { spec.busy().with_source(error) } else { error })?;
    let found = admin.existing(spec).await?;
    if found.consumer_count() > 0 {
        return Err(spec.busy());
    }
    let channel = admin.channel().await?.clone();
    let deliveries = stream::try_unfold((channel.clone(), found.name().clone()), |(channel, name)| async {
        let next = channel.basic_get(name.clone(), Default::default()).await.map_err(error::interrupted)?;
        Ok(next.map(|next| (next.delivery, (channel, name))))
    });
    let deliveries = deliveries.take(found.message_count() as usize).fuse().boxed();
    let quorum =
        (queue.config.queue_type == QueueType::Quorum).then(|| Reader::Browser(found.name().clone()));
    let exclusive = Some((lock_channel, lock));
    let source = Source { link, channel, deliveries, consumer: holder, exclusive, quorum };
    Ok(AmqpConsumer::start(source, READ_AHEAD))
}
