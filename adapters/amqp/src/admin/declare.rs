//! Creating the exchange of a topic, and the queue and bindings of a group.

use anymq_core::{
    Error, ErrorKind, Group, GroupSpec, Resource, Result, Settings, Topic, adapter::OptionalExt,
};
use lapin::{
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{FieldTable, ShortString},
};

use super::{
    arguments::group_arguments,
    channel::{AdminChannel, exchange_exists},
    witnesses,
};
use crate::{
    config::{Config, QueueType},
    connection::Client,
    error,
    names::{self, EXCHANGE, Route},
};

pub(crate) async fn declare(client: &Client, what: &Resource) -> Result<()> {
    let mut admin = AdminChannel::open(client).await?;
    match what {
        Resource::Topic(topic) => declare_topic(&mut admin, topic).await,
        Resource::Group(spec) => declare_group(&mut admin, spec).await.map(drop),
        _ => Err(what.unsupported()),
    }
}

/// Makes sure that the topic's exchange exists.
pub(crate) async fn declare_topic(admin: &mut AdminChannel<'_>, topic: &Topic) -> Result<()> {
    let route = names::route(admin.config, topic)?;
    let is_own = route.exchange.as_str() == EXCHANGE;
    let needs_witnesses = is_own && witnesses::are_missing(admin).await?;
    declare_exchange(admin, topic).await?;
    if needs_witnesses {
        witnesses::declare(admin).await?;
    }
    if is_own && topic.is_users() {
        witnesses::restore_route(admin, route.key).await?;
    }
    Ok(())
}

/// One that exists is not declared again, so it may have any type.
async fn declare_exchange(admin: &mut AdminChannel<'_>, topic: &Topic) -> Result<()> {
    let Route { exchange, kind, .. } = names::route(admin.config, topic)?;
    if exchange.is_empty() {
        return Ok(());
    }
    match exchange_exists(admin.channel().await?, &exchange).await {
        Ok(true) => {
            admin.connection.seen_exchanges.insert(&exchange);
            return Ok(());
        }
        Ok(false) => {}
        // Some versions want a right even for the question. Using the exchange will show whether it exists.
        Err(refusal) if refusal.kind() == ErrorKind::Auth => return Ok(()),
        Err(error) => return Err(error),
    }
    if admin.connection.seen_exchanges.remove(&exchange) {
        admin.client.deleted_exchanges.insert(&exchange);
    }
    admin.client.deleted_exchanges.check_may_create(&exchange)?;
    let may_create = admin.config.settings.may_create(topic);
    let hint = match kind {
        Some(kind) if may_create => {
            let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
            let channel = admin.channel().await?;
            let declared =
                channel.exchange_declare(exchange.clone(), kind, options, FieldTable::default()).await;
            declared.map_err(error::failed)?;
            admin.connection.seen_exchanges.insert(&exchange);
            return Ok(());
        }
        Some(_) => "set `create_topics = true`",
        None if may_create => "give its `exchange_type`",
        None => "give its `exchange_type` and set `create_topics = true`",
    };
    let text = format!(
        "the exchange {:?} of topic '{topic}' does not exist; create it on the broker, or {hint}",
        exchange.as_str()
    );
    Err(Error::new(ErrorKind::NotFound, text))
}

/// Gives the type of the group's queue.
pub(crate) async fn declare_group(admin: &mut AdminChannel<'_>, spec: &GroupSpec) -> Result<QueueType> {
    let config = admin.config;
    let topic = spec.topic();
    let Some(group) = spec.group() else {
        return declare_topic(admin, topic).await.map(|()| config.queue_type);
    };
    let route = names::route(config, topic)?;
    let queue = names::queue(config, topic, group)?;
    if queue.foreign && spec.dead_letter_expired() {
        let text = format!(
            "{spec} reads a queue that the configuration names, so anymq cannot have the broker keep its \
             expired messages; give the queue a dead-letter exchange by a policy instead"
        );
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    // On anymq's exchange a topic is nothing but its queues, so a new queue would be a new topic.
    let must_exist =
        !config.settings.may_create(topic) && (queue.foreign || route.exchange.as_str() == EXCHANGE);
    let mut was_deleted = false;
    if queue.foreign || must_exist || spec.rejoining() {
        match admin.find_queue(&queue.name).await? {
            Some(_) if queue.foreign => {
                return Ok(admin.named_queue_type(&queue.name).await?.unwrap_or(config.queue_type));
            }
            Some(_) => {}
            None if must_exist => {
                let missing = Settings::missing_topic(topic.as_str());
                return Err(missing.context(format_args!("there is no queue {:?}", queue.name.as_str())));
            }
            None => was_deleted = spec.rejoining(),
        }
    } else if topic.is_users() {
        // This only serves a report, so a refusal or a node that is down must not keep the group from starting.
        was_deleted = has_only_dead_letters(admin, topic, group).await.unwrap_or(false);
    }
    // The default exchange reaches a queue by its name, without a binding.
    let needs_binding = !route.exchange.is_empty() || route.key != queue.name;
    if needs_binding {
        check_bindable(topic, &route)?;
    }
    declare_topic(admin, topic).await?;
    match declare_queue(admin, spec, group, &queue.name).await {
        Err(refusal) if refusal.kind() == ErrorKind::Auth => {
            return use_as_declared(admin, spec, &queue.name, refusal).await;
        }
        declared => declared?,
    }
    if was_deleted {
        spec.report_deleted();
    }
    if needs_binding {
        admin.bind(queue.name.clone(), route.exchange.clone(), route.key.clone()).await?;
        if route.exchange.as_str() == EXCHANGE && topic.is_users() {
            witnesses::back_up(admin, queue.name.clone(), route.key.clone()).await?;
        }
        admin.repeat_bind(queue.name, route).await;
    }
    if spec.dead_letter_expired() {
        let key = names::expired_key(topic, group)?;
        admin.bind(dead_letter_queue(config, topic, group)?, EXCHANGE.into(), key).await?;
    }
    Ok(config.queue_type)
}

/// Whether a group's queue is missing although that of its dead letters, which is made after it, is there.
async fn has_only_dead_letters(admin: &mut AdminChannel<'_>, topic: &Topic, group: &Group) -> Result<bool> {
    let letters = dead_letter_queue(admin.config, topic, group)?;
    let queue = names::queue(admin.config, topic, group)?.name;
    Ok(admin.find_queue(&letters).await?.is_some() && admin.find_queue(&queue).await?.is_none())
}

/// Lets a user who may not configure a queue use the one that an administrator has declared and bound.
async fn use_as_declared(
    admin: &mut AdminChannel<'_>,
    spec: &GroupSpec,
    queue: &ShortString,
    refusal: Error,
) -> Result<QueueType> {
    if spec.dead_letter_expired() || admin.find_queue(queue).await?.is_none() {
        return Err(refusal);
    }
    if spec.ordered() && spec.topic().is_users() {
        tracing::warn!(%queue, "this user may not check the queue; order holds only if the group was declared as ordered");
    }
    Ok(admin.config.queue_type)
}

/// Has the broker drop a group's expired messages again, in case an earlier member asked to keep them as dead letters.
pub(crate) async fn unbind_expired(admin: &mut AdminChannel<'_>, topic: &Topic, group: &Group) -> Result<()> {
    let queue = dead_letter_queue(admin.config, topic, group)?;
    let key = names::expired_key(topic, group)?;
    let unbound =
        admin.channel().await?.queue_unbind(queue, EXCHANGE.into(), key, FieldTable::default()).await;
    match unbound.map_err(error::failed).optional() {
        // That leaves the choice to whoever may.
        Err(refusal) if refusal.kind() == ErrorKind::Auth => Ok(()),
        outcome => outcome.map(drop),
    }
}

/// Refuses a topic on the default exchange, to which no queue can be bound.
pub(crate) fn check_bindable(topic: &Topic, route: &Route) -> Result<()> {
    if !route.exchange.is_empty() {
        return Ok(());
    }
    let text = format!(
        "topic '{topic}' is on the default exchange, which reaches only the queue {:?}; read it as a group that \
         the topic's `queues` gives that queue",
        route.key.as_str()
    );
    Err(Error::new(ErrorKind::Config, text))
}

async fn declare_queue(
    admin: &mut AdminChannel<'_>,
    spec: &GroupSpec,
    group: &Group,
    name: &ShortString,
) -> Result<()> {
    let queue_type = admin.config.queue_type;
    let options = QueueDeclareOptions::durable();
    let arguments = group_arguments(queue_type, spec.topic(), group, spec.ordered())?;
    let Err(refusal) = admin.channel().await?.queue_declare(name.clone(), options, arguments).await else {
        return Ok(());
    };
    let Some(difference) = error::inequivalent_arguments(&refusal) else {
        return Err(error::failed(refusal));
    };
    // The broker names only the first difference. Declaring with the other `ordered` shows whether that setting is the
    // only one. The queue exists, so this creates nothing.
    let arguments = group_arguments(queue_type, spec.topic(), group, !spec.ordered())?;
    if admin.channel().await?.queue_declare(name.clone(), options, arguments).await.is_ok() {
        return Err(spec.conflict());
    }
    let text = format!(
        "the queue of {spec} exists with other arguments ({difference:?}); check `backends.amqp.queue_type`, \
         or name the queue in the topic's `queues` to use it as it is"
    );
    Err(Error::new(ErrorKind::Conflict, text))
}

/// Whether the queue of a group that exists has a single active consumer. One that is not anymq's is taken to have it.
pub(crate) async fn is_ordered(
    admin: &mut AdminChannel<'_>,
    spec: &GroupSpec,
    name: &ShortString,
) -> Result<bool> {
    let group = spec.group().ok_or_else(|| spec.not_found())?;
    if names::queue(admin.config, spec.topic(), group)?.foreign {
        return Ok(true);
    }
    match declare_queue(admin, &spec.clone().with_ordered(false), group, name).await {
        Err(conflict) if conflict.kind() == ErrorKind::Conflict => Ok(true),
        outcome => outcome.map(|()| false),
    }
}

pub(crate) fn dead_letter_queue(config: &Config, topic: &Topic, group: &Group) -> Result<ShortString> {
    Ok(names::queue(config, &topic.dead_letters(group), &Group::holding())?.name)
}
