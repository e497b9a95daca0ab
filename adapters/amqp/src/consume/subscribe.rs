//! Joining a group, a broadcast or an inbox.

use std::sync::Arc;

use anymq_core::{Error, ErrorKind, GroupSpec, Result, TopicKind};
use lapin::types::ShortString;

use super::{
    buffer::Limits,
    consumer::AmqpConsumer,
    intake::Intake,
    own_queue::{Lifetime, OwnQueue},
    prefetch::Prefetch,
    pushed::Pushed,
    returned::Returned,
    source::{Feed, Source},
    upkeep::Upkeep,
};
use crate::{
    admin::{self, AdminChannel},
    config::{Config, QueueType},
    connection::{Client, Connection},
    error,
    names::{self, Route},
};

pub(crate) async fn subscribe(client: &Client, spec: &GroupSpec) -> Result<AmqpConsumer> {
    let config = &client.config;
    let mut admin = AdminChannel::open(client).await?;
    let queue_type = admin::declare_group(&mut admin, spec).await?;
    let connection = admin.connection.clone();
    let route = names::route(config, spec.topic())?;
    let queue = choose_queue(config, &mut admin, spec, &route).await?;
    let mut own_queue = None;
    if spec.group().is_none()
        && spec.topic().kind() == TopicKind::Plain
        && config.queue_type == QueueType::Quorum
    {
        own_queue = Some(OwnQueue::declare(&connection, queue.clone(), Lifetime::InUse).await?);
        // A new quorum queue may have no leader yet.
        admin.count_queue(&queue).await?.ok_or_else(|| error::as_interruption(spec.not_found()))?;
    }

    // Deliveries come as soon as the consumer starts, so that must happen where no handler can hold it up. If this future
    // is dropped meanwhile, the consumer is dropped once it has started, which undoes everything.
    let starting =
        start(config.clone(), connection.clone(), spec.clone(), (queue.clone(), queue_type), own_queue);
    let stopped = |error| Error::new(ErrorKind::Closed, "the consumer was stopped").with_source(error);
    let started = connection.io().spawn(starting).await.map_err(stopped)?;
    let member = match spec.topic().kind() {
        TopicKind::Inbox => client.inbox.note(connection.host(), spec.topic(), started)?,
        _ => started?,
    };

    // A broadcast's queue is bound last, so that it fills only while something will delete it.
    if spec.group().is_none() && !route.exchange.is_empty() {
        admin.bind(queue, route.exchange, route.key).await?;
    }
    Ok(member)
}

async fn start(
    config: Arc<Config>,
    connection: Arc<Connection>,
    spec: GroupSpec,
    (queue, queue_type): (ShortString, QueueType),
    mut own_queue: Option<OwnQueue>,
) -> Result<AmqpConsumer> {
    let topic = spec.topic();
    let route = names::route(&config, topic)?;
    let is_named = match spec.group() {
        Some(group) => names::queue(&config, topic, group)?.foreign,
        None => false,
    };
    // anymq lifts the limit only on its own queues.
    let has_delivery_limit = is_named && queue_type == QueueType::Quorum;
    // A change of the prefetch cancels the consumer. Another member of an ordered group would overtake it then, and a named
    // classic queue may delete itself.
    let follows_window = match spec.group() {
        Some(_) => !spec.ordered() && (!is_named || has_delivery_limit),
        None => topic.kind() == TopicKind::Plain,
    };
    let changing = follows_window.then(|| Prefetch::new(&spec, has_delivery_limit));
    let prefetch = match &changing {
        Some(changing) => changing.current(),
        None if has_delivery_limit => spec.window(),
        None => spec.prefetch(),
    };
    let channel = connection.open_channel().await?;
    let mut quorum_queue = None;
    let mut exclusive_queue = None;
    let mut limits = Limits::default();
    if spec.group().is_some() {
        limits = Limits { bytes: spec.buffer_bytes(), wait: Some(config.consumer_timeout / 2) };
        quorum_queue = (queue_type == QueueType::Quorum).then(|| queue.clone());
    } else if own_queue.is_none() {
        let lifetime = if follows_window { Lifetime::Connection } else { Lifetime::Consumer };
        let declared = OwnQueue::declare(&connection, queue.clone(), lifetime).await?;
        exclusive_queue = Some((declared.channel().clone(), queue.clone()));
        own_queue = Some(declared);
    }
    let dead_letters = spec.group().filter(|_| topic.is_users());
    let upkeep = Upkeep {
        spec: spec.clone(),
        connection: connection.clone(),
        binding: (!is_named && !route.exchange.is_empty()).then(|| (queue.clone(), route.clone())),
        witness: connection.seen_exchanges.witness_of(&route.exchange),
        exclusive_queue,
        may_be_cluster: config.may_be_cluster(),
        dead_letters: dead_letters
            .map(|group| admin::dead_letter_queue(&config, topic, group))
            .transpose()?,
    };
    let returned = (quorum_queue.is_some() && spec.ordered()).then(|| Returned::new(prefetch));
    let feed = Feed::Pushed(Box::new(Pushed::start(&channel, &queue, &spec, prefetch, returned).await?));
    let source = Source { connection, channel, feed, own_queue, lock_holder: None, quorum_queue };
    let intake = Intake::new(prefetch, limits, changing).showing_keys(topic, route);
    Ok(AmqpConsumer::start(source, intake, Some(upkeep)))
}

/// The name of the queue to read. For a group, this also applies the member's choice about expired messages.
async fn choose_queue(
    config: &Config,
    admin: &mut AdminChannel<'_>,
    spec: &GroupSpec,
    route: &Route,
) -> Result<ShortString> {
    let topic = spec.topic();
    let Some(group) = spec.group() else {
        if topic.kind() == TopicKind::Inbox {
            return Ok(route.key.clone());
        }
        admin::check_bindable(topic, route)?;
        return names::broadcast_queue(topic);
    };
    let queue = names::queue(config, topic, group)?;
    if queue.foreign && spec.ordered() {
        tracing::warn!(queue = %queue.name, "order holds only if this queue has a single active consumer");
    }
    // Consuming from a quorum queue without a leader would close the connection of all subscriptions, so this comes first.
    let members = admin.group_queue(spec).await.map_err(error::as_interruption)?.consumer_count();
    // While the group has members, one of them may have asked for expired messages.
    if members == 0 && !queue.foreign && !spec.dead_letter_expired() && topic.is_users() {
        admin::unbind_expired(admin, topic, group).await?;
    }
    Ok(queue.name)
}
