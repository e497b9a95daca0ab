//! Reading a group without joining it.
//!
//! Messages are fetched one by one, since a consumer either stalls at its prefetch limit or gets the whole queue at
//! once. The broker does not count such a reader, so browsers keep each other out with an exclusive queue as a lock.

use std::{sync::Arc, time::Duration};

use anymq_core::{Group, GroupSpec, Result};
use lapin::{
    options::{BasicConsumeOptions, QueueDeclareOptions},
    types::{FieldTable, ShortString},
};
use tokio::time::timeout;

use super::{
    buffer::Limits,
    consumer::AmqpConsumer,
    fetched::{Fetched, READ_AHEAD},
    intake::Intake,
    own_queue::{Lifetime, OwnQueue},
    pushed::basic_consume,
    source::{Feed, Source},
};
use crate::{
    admin::AdminChannel,
    config::QueueType,
    connection::{Client, Connection},
    names,
};

const MAX_LOCKS: u8 = 3;
const LOCK_ANSWER_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn browse(client: &Client, spec: &GroupSpec) -> Result<AmqpConsumer> {
    let group = spec.group().ok_or_else(|| spec.not_found())?;
    let mut admin = AdminChannel::open(client).await?;
    // A missing group fails here, before a lock is made for it.
    admin.group_queue(spec).await?;
    let connection = admin.connection.clone();
    let (lock_queue, lock_holder) = take_lock(client, &connection, spec, group).await?;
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
        own_queue: Some(lock_queue),
        quorum_queue: (client.config.queue_type == QueueType::Quorum).then(|| queue.name().clone()),
    };
    Ok(AmqpConsumer::start(source, Intake::new(READ_AHEAD, Limits::default(), None)))
}

/// A lock whose node has died stays until that node is back, so the next name is used meanwhile.
async fn take_lock(
    client: &Client,
    connection: &Arc<Connection>,
    spec: &GroupSpec,
    group: &Group,
) -> Result<(OwnQueue, lapin::Consumer)> {
    for number in 0..MAX_LOCKS {
        let name = names::browse_lock(spec.topic(), group, number)?;
        match lock(connection, name.clone()).await {
            Err(error) if error.is_temporary() && has_lost_its_node(client, name).await? => {}
            Err(error) if error.is_temporary() => return Err(spec.busy().with_source(error)),
            outcome => return outcome,
        }
    }
    Err(spec.busy())
}

/// The broker refuses a question about another's exclusive queue at once, but first waits for that queue to answer.
async fn has_lost_its_node(client: &Client, queue: ShortString) -> Result<bool> {
    let connection = client.probing.connection().await?;
    let channel = connection.open_channel().await?;
    let question =
        channel.queue_declare(queue, QueueDeclareOptions::default().passive(), FieldTable::default());
    Ok(timeout(LOCK_ANSWER_TIMEOUT, question).await.is_err())
}

/// The exclusive queue keeps out browsers on other connections, and its exclusive consumer those on this one.
async fn lock(connection: &Arc<Connection>, name: ShortString) -> Result<(OwnQueue, lapin::Consumer)> {
    let queue = OwnQueue::declare(connection, name.clone(), Lifetime::Consumer).await?;
    let options = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let holder = basic_consume(queue.channel(), &name, "anymq".into(), options).await?;
    Ok((queue, holder))
}
