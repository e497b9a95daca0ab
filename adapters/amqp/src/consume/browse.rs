//! Reading a group without joining it.
//!
//! Messages are fetched one by one, since a consumer either stalls at its prefetch limit or gets the whole queue at
//! once. The broker does not count such a reader, so browsers keep each other out with an exclusive queue as a lock.

use std::sync::Arc;

use anymq_core::{GroupSpec, Result};
use lapin::{options::BasicConsumeOptions, types::ShortString};

use super::{
    buffer::Limits,
    consumer::AmqpConsumer,
    exclusive_queue::{ExclusiveQueue, Lifetime},
    fetched::{Fetched, READ_AHEAD},
    intake::Intake,
    pushed::basic_consume,
    source::{Feed, Source},
};
use crate::{
    admin::AdminChannel,
    config::QueueType,
    connection::{Client, Connection},
    names,
};

pub(crate) async fn browse(client: &Client, spec: &GroupSpec) -> Result<AmqpConsumer> {
    let group = spec.group().ok_or_else(|| spec.not_found())?;
    let lock_name = names::browse_lock(spec.topic(), group)?;
    let mut admin = AdminChannel::open(client).await?;
    // A missing group fails here, before a lock is made for it.
    admin.group_queue(spec).await?;
    let connection = admin.connection.clone();
    let (lock_queue, lock_holder) = match lock(&connection, lock_name).await {
        Ok(lock) => lock,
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
        feed: Feed::Fetched(Box::new(Fetched::new(channel.clone(), &queue, lock_holder))),
        channel,
        exclusive_queue: Some(lock_queue),
        quorum_queue: (client.config.queue_type == QueueType::Quorum).then(|| queue.name().clone()),
    };
    Ok(AmqpConsumer::start(source, Intake::new(READ_AHEAD, Limits::default(), None)))
}

/// The exclusive queue keeps out browsers on other connections, and its exclusive consumer those on this one.
async fn lock(connection: &Arc<Connection>, name: ShortString) -> Result<(ExclusiveQueue, lapin::Consumer)> {
    let queue = ExclusiveQueue::declare(connection, name.clone(), Lifetime::Consumer).await?;
    let options = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let holder = basic_consume(queue.channel(), &name, "anymq".into(), options).await?;
    Ok((queue, holder))
}
