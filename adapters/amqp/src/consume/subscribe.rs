//! Joining a group, a broadcast or an inbox.

use anymq_core::{Error, ErrorKind, GroupSpec, Result, TopicKind};
use futures::{StreamExt, stream};
use lapin::{options::BasicConsumeOptions, types::ShortString};

use super::{
    consumer::AmqpConsumer,
    quorum::QuorumReader,
    source::{ExclusiveQueue, Source, basic_consume},
};
use crate::{
    admin::{self, AdminChannel},
    config::{Config, QueueType},
    connection::Client,
    error,
    names::{self, Route},
};

pub(crate) async fn subscribe(client: &Client, spec: &GroupSpec) -> Result<AmqpConsumer> {
    let config = &client.config;
    let mut admin = AdminChannel::open(client).await?;
    admin::declare_group(&mut admin, spec).await?;
    let connection = admin.connection.clone();
    let channel = connection.open_channel().await?;
    let route = names::route(config, spec.topic())?;
    let queue = choose_queue(config, &mut admin, spec, &route).await?;

    let is_broadcast = spec.group().is_none();
    let mut exclusive_queue = None;
    let mut quorum = None;
    if is_broadcast {
        admin::declare_exclusive(&channel, &queue).await?;
        exclusive_queue =
            Some(ExclusiveQueue { name: queue.clone(), channel: admin.channel().await?.clone() });
    } else if config.queue_type == QueueType::Quorum {
        quorum = Some(QuorumReader::Member(queue.clone()));
    }

    // lapin buffers deliveries without limit, so this is the only bound.
    let prefetch = spec.prefetch().try_into().unwrap_or(u16::MAX);
    channel.basic_qos(prefetch, Default::default()).await.map_err(error::failed)?;
    let consumer = basic_consume(&channel, &queue, BasicConsumeOptions::default()).await?;
    // lapin's stream simply ends when the broker cancels the consumer.
    let cancelled =
        Error::new(ErrorKind::Unavailable, format!("the queue of {spec} was deleted, or has moved"));
    let deliveries = consumer
        .clone()
        .map(|delivery| delivery.map_err(error::interrupted))
        .chain(stream::iter([Err(cancelled)]))
        .boxed();
    let source = Source { connection, channel, deliveries, consumer, exclusive_queue, quorum };
    let member = AmqpConsumer::start(source, spec.prefetch());

    // A broadcast's queue is bound last. It deletes itself only once it has had a consumer, so if it were bound
    // earlier and this future were dropped, it would stay and fill up.
    if is_broadcast && !route.exchange.is_empty() {
        admin.bind(queue, route.exchange, route.key).await?;
    }
    Ok(member)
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
    if !queue.foreign && !spec.dead_letter_expired() && topic.kind() == TopicKind::Plain {
        admin::unbind_expired(admin, spec, group).await?;
    }
    Ok(queue.name)
}
