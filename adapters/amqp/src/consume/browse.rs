//! Reading a group without joining it.
//!
//! Messages are fetched one by one, since a consumer either stalls at its prefetch limit or gets the whole queue at
//! once. The broker does not count such a reader, so browsers keep each other out with an exclusive queue as a lock.

use std::{sync::Arc, time::Duration};

use anymq_core::{Group, GroupSpec, Result};
use lapin::{options::BasicConsumeOptions, types::ShortString};
use tokio::time::timeout;

use super::{
    buffer::Limits,
    consumer::AmqpConsumer,
    fetched::{Fetched, READ_AHEAD},
    intake::Intake,
    own_queue::{Lifetime, OwnQueue},
    pushed::{Pushed, basic_consume},
    returned::Returned,
    source::{Feed, Source},
};
use crate::{
    admin::{self, AdminChannel},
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
    let name = admin.group_queue(spec).await?.name().clone();
    let mut queue_type = client.config.queue_type;
    if names::queue(&client.config, spec.topic(), group)?.foreign {
        queue_type = admin.named_queue_type(&name).await?.unwrap_or(queue_type);
    }
    let connection = admin.connection.clone();
    let (lock_queue, lock_holder) = take_lock(client, &connection, spec, group).await?;
    // The counts are read under the lock, when no other browser holds any messages.
    let queue = admin.group_queue(spec).await?;
    if queue.consumer_count() > 0 {
        return Err(spec.busy());
    }
    let channel = admin.channel().await?.clone();
    let is_quorum = queue_type == QueueType::Quorum;
    // A quorum queue with a single active consumer refuses fetches. Its reader gets no further than its acks allow.
    let feed = if is_quorum && spec.ordered() && spec.topic().is_users() {
        let pushed =
            Pushed::start(&channel, queue.name(), spec, READ_AHEAD, Some(Returned::new(READ_AHEAD))).await?;
        Feed::Backlog(Box::new(pushed), queue.message_count())
    } else {
        Feed::Fetched(Box::new(Fetched::new(channel.clone(), &queue)))
    };
    let source = Source {
        connection,
        feed,
        channel,
        own_queue: Some(lock_queue),
        lock_holder: Some(lock_holder),
        quorum_queue: is_quorum.then(|| queue.name().clone()),
    };
    let route = names::route(&client.config, spec.topic())?;
    let intake = Intake::new(READ_AHEAD, Limits::default(), None).showing_keys(spec.topic(), route);
    Ok(AmqpConsumer::start(source, intake, None))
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
    let question = admin::look_up_queue(&channel, &queue);
    Ok(timeout(LOCK_ANSWER_TIMEOUT, question).await.is_err())
}

/// The exclusive queue keeps out browsers on other connections, and its exclusive consumer those on this one.
async fn lock(connection: &Arc<Connection>, name: ShortString) -> Result<(OwnQueue, lapin::Consumer)> {
    let queue = OwnQueue::declare(connection, name.clone(), Lifetime::Consumer).await?;
    let options = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let holder = basic_consume(queue.channel(), &name, "anymq".into(), options).await?;
    Ok((queue, holder))
}
