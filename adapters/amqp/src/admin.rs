//! Finding, creating and deleting exchanges, queues and bindings.

use std::sync::Arc;

use anymq_core::{Error, ErrorKind, Group, GroupSpec, Resource, Result, Settings, Topic, TopicKind};
use lapin::{
    Channel, ExchangeKind, Queue,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};

use crate::{
    AmqpQueue,
    config::{Config, QueueType},
    connection::Link,
    error::{self, PRECONDITION_FAILED, RESOURCE_LOCKED},
    mapping::MAX_PRIORITY,
    names::{self, EXCHANGE, Route},
};

/// A few requests on a channel of their own, since the broker closes the channel of a request that it refuses.
pub(crate) struct Admin<'a> {
    config: &'a Config,
    pub(crate) link: Arc<Link>,
    channel: Channel,
}

impl AmqpQueue {
    pub(crate) async fn admin(&self) -> Result<Admin<'_>> {
        let link = self.consuming.link().await?;
        Ok(Admin { config: &self.config, channel: link.channel().await?, link })
    }
}

impl Admin<'_> {
    /// The channel, or a new one after a refusal.
    pub(crate) async fn channel(&mut self) -> Result<&Channel> {
        if !self.channel.status().connected() {
            self.channel = self.link.channel().await?;
        }
        Ok(&self.channel)
    }

    /// Sees to it that the topic's exchange exists. One that does is not declared again, so any type will do.
    pub(crate) async fn declare_topic(&mut self, topic: &Topic) -> Result<()> {
        let Route { exchange, kind, .. } = self.config.route(topic)?;
        if exchange.is_empty() || self.has_exchange(&exchange).await? {
            return Ok(());
        }
        let mend = match kind {
            Some(kind) if self.config.may_create(topic) => {
                let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
                let declared =
                    self.channel().await?.exchange_declare(exchange, kind, options, FieldTable::default());
                return declared.await.map_err(error::failed);
            }
            None if self.config.may_create(topic) => "give its `exchange_type`",
            None => "give its `exchange_type` and set `create_topics = true`",
            Some(_) => "set `create_topics = true`",
        };
        let text = format!(
            "the exchange {:?} of topic '{topic}' does not exist; create it on the broker, or {mend}",
            exchange.as_str()
        );
        Err(Error::new(ErrorKind::NotFound, text))
    }

    pub(crate) async fn declare_group(&mut self, spec: &GroupSpec) -> Result<()> {
        let topic = spec.topic();
        let Some(group) = spec.group() else { return self.declare_topic(topic).await };
        let (route, queue) = (self.config.route(topic)?, self.config.queue(topic, group)?);
        if queue.foreign && spec.dead_letter_expired() {
            let text = format!(
                "{spec} reads a queue that the configuration names, so anymq cannot have the broker keep its \
                 expired messages; give the queue a dead-letter exchange by a policy instead"
            );
            return Err(Error::new(ErrorKind::Unsupported, text));
        }
        if queue.foreign && self.find_queue(&queue.name).await?.is_some() {
            return Ok(());
        }
        // On anymq's exchange a topic is nothing but its queues, so a new queue would be a new topic.
        let must_exist =
            !self.config.may_create(topic) && (queue.foreign || route.exchange.as_str() == EXCHANGE);
        if must_exist && self.find_queue(&queue.name).await?.is_none() {
            let missing = Settings::missing_topic(topic.as_str());
            return Err(missing.context(format_args!("there is no queue {:?}", queue.name.as_str())));
        }
        let is_bound_by_name = route.exchange.is_empty() && route.key == queue.name;
        if !is_bound_by_name {
            check_bindable(topic, &route)?;
        }
        self.declare_topic(topic).await?;
        self.declare_queue(spec, group, &queue.name).await?;
        if !is_bound_by_name {
            self.bind(queue.name, route.exchange, route.key).await?;
        }
        if spec.dead_letter_expired() {
            let (holding, key) = self.expired_binding(topic, group)?;
            self.bind(holding, EXCHANGE.into(), key).await?;
        }
        Ok(())
    }

    /// Has the broker drop a group's expired messages again, in case an earlier member asked to keep them. A member
    /// that is still there keeps its wish.
    pub(crate) async fn drop_expired(&mut self, spec: &GroupSpec, group: &Group) -> Result<()> {
        if self.existing(spec).await?.consumer_count() > 0 {
            return Ok(());
        }
        let (holding, key) = self.expired_binding(spec.topic(), group)?;
        let unbound =
            self.channel().await?.queue_unbind(holding, EXCHANGE.into(), key, FieldTable::default());
        unless_missing(unbound.await).map(drop)
    }

    pub(crate) async fn bind(
        &mut self,
        queue: ShortString,
        exchange: ShortString,
        key: ShortString,
    ) -> Result<()> {
        let bound =
            self.channel().await?.queue_bind(queue, exchange, key, Default::default(), FieldTable::default());
        bound.await.map_err(error::interrupted)
    }

    /// The queue of a group, with its counts.
    pub(crate) async fn existing(&mut self, spec: &GroupSpec) -> Result<Queue> {
        let queue = self.config.queue(spec.topic(), spec.group().ok_or_else(|| spec.not_found())?)?;
        self.find_queue(&queue.name).await?.ok_or_else(|| spec.not_found())
    }

    async fn has_exchange(&mut self, name: &ShortString) -> Result<bool> {
        let (kind, options) =
            (ExchangeKind::Direct, ExchangeDeclareOptions { passive: true, ..Default::default() });
        let found =
            self.channel().await?.exchange_declare(name.clone(), kind, options, FieldTable::default());
        Ok(unless_missing(found.await)?.is_some())
    }

    async fn find_queue(&mut self, name: &ShortString) -> Result<Option<Queue>> {
        let options = QueueDeclareOptions::default().passive();
        unless_missing(
            self.channel().await?.queue_declare(name.clone(), options, FieldTable::default()).await,
        )
    }

    async fn declare_queue(&mut self, spec: &GroupSpec, group: &Group, name: &ShortString) -> Result<()> {
        let mut declare = async |ordered| {
            let arguments = group_arguments(self.config.queue_type, spec.topic(), group, ordered)?;
            let options = QueueDeclareOptions::durable();
            Ok::<_, Error>(self.channel().await?.queue_declare(name.clone(), options, arguments).await)
        };
        let Err(refusal) = declare(spec.ordered()).await? else { return Ok(()) };
        match error::reply(&refusal) {
            Some((PRECONDITION_FAILED, why)) if why.contains("inequivalent") => {
                // The broker names only the first difference. The queue exists, so this creates nothing.
                if declare(!spec.ordered()).await?.is_ok() {
                    return Err(spec.conflict());
                }
                let text = format!(
                    "the queue of {spec} exists with other arguments ({why:?}); check `backends.amqp.queue_type`, \
                     or name the queue in the topic's `queues` to use it as it is"
                );
                Err(Error::new(ErrorKind::Conflict, text))
            }
            _ => Err(error::failed(refusal)),
        }
    }

    /// The queue of a group's dead letters, and the key by which it would get the expired ones.
    fn expired_binding(&self, topic: &Topic, group: &Group) -> Result<(ShortString, ShortString)> {
        let holding = self.config.queue(&topic.dead_letters(group), &Group::holding())?;
        Ok((holding.name, names::expired_key(topic, group)?))
    }
}

pub(crate) async fn remove(queue: &AmqpQueue, what: &Resource) -> Result<()> {
    let config = &queue.config;
    let name = match what {
        Resource::Group(spec) => {
            let Some(group) = spec.group() else { return Ok(()) };
            let found = config.queue(spec.topic(), group)?;
            if found.foreign {
                let text =
                    format!("{spec} reads a queue that the configuration names; delete that on the broker");
                return Err(Error::new(ErrorKind::Unsupported, text));
            }
            // A quorum queue refuses `if_unused`.
            if queue
                .admin()
                .await?
                .find_queue(&found.name)
                .await?
                .is_some_and(|queue| queue.consumer_count() > 0)
            {
                return Err(spec.busy());
            }
            found.name
        }
        Resource::Topic(topic) => match topic.kind() {
            TopicKind::DeadLetters => config.queue(topic, &Group::holding())?.name,
            // An inbox does not outlive its connection.
            TopicKind::Inbox if topic.is_anymq_inbox() && queue.consuming.open_link().is_some() => {
                config.route(topic)?.key
            }
            // A routing key is not a thing on the broker, and AMQP cannot list the queues that are bound to it.
            _ => return Ok(()),
        },
        _ => return Err(what.unsupported()),
    };
    match queue.admin().await?.channel.queue_delete(name, Default::default()).await {
        Err(error) if matches!(error::reply(&error), Some((RESOURCE_LOCKED, _))) => Ok(()),
        deleted => unless_missing(deleted).map(drop),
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

/// Declares a queue that only this connection can use, and that goes with its consumer at the latest.
pub(crate) async fn declare_exclusive(channel: &Channel, name: &ShortString) -> Result<()> {
    let (options, arguments) =
        (QueueDeclareOptions::exclusive().auto_delete(), queue_arguments(QueueType::Classic));
    channel.queue_declare(name.clone(), options, arguments).await.map(drop).map_err(error::interrupted)
}

/// The type is always spelled out, since a virtual host may have another default.
pub(crate) fn queue_arguments(queue_type: QueueType) -> FieldTable {
    let name = match queue_type {
        QueueType::Classic => "classic",
        QueueType::Quorum => "quorum",
    };
    table("x-queue-type", text(name))
}

/// These are a stored format: the broker refuses to declare a queue again with others.
fn group_arguments(queue_type: QueueType, topic: &Topic, group: &Group, ordered: bool) -> Result<FieldTable> {
    let mut arguments = queue_arguments(queue_type);
    if queue_type == QueueType::Quorum {
        // RabbitMQ 4 drops a message after 20 redeliveries. Version 3 does not know its -1 for no limit.
        arguments.insert("x-delivery-limit".into(), i32::MAX.into());
    }
    // Dead letters are fetched one by one, which a quorum queue with a single active consumer refuses.
    if topic.kind() == TopicKind::DeadLetters {
        return Ok(arguments);
    }
    arguments.insert("x-dead-letter-exchange".into(), text(EXCHANGE));
    arguments.insert("x-dead-letter-routing-key".into(), text(names::expired_key(topic, group)?.as_str()));
    if ordered {
        arguments.insert("x-single-active-consumer".into(), true.into());
    } else if queue_type == QueueType::Classic {
        arguments.insert("x-max-priority".into(), i32::from(MAX_PRIORITY).into());
    }
    Ok(arguments)
}

pub(crate) fn table(name: impl Into<ShortString>, value: AMQPValue) -> FieldTable {
    std::collections::BTreeMap::from([(name.into(), value)]).into()
}

pub(crate) fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

fn unless_missing<T>(outcome: lapin::Result<T>) -> Result<Option<T>> {
    match outcome.map_err(error::failed) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::values;

    #[test]
    fn queue_arguments_are_frozen() {
        let (topic, group) = (Topic::new("t").unwrap(), Group::new("g").unwrap());
        let show = |queue_type, topic: &Topic, ordered| {
            let arguments =
                AMQPValue::FieldTable(group_arguments(queue_type, topic, &group, ordered).unwrap());
            values::read(&arguments).as_str().unwrap().replace(['"', '{', '}'], "")
        };
        let expired = "x-dead-letter-exchange:anymq,x-dead-letter-routing-key:t..g.expired";
        assert_eq!(
            show(QueueType::Classic, &topic, false),
            format!("{expired},x-max-priority:9,x-queue-type:classic")
        );
        assert_eq!(
            show(QueueType::Quorum, &topic, true),
            format!(
                "{expired},x-delivery-limit:2147483647,x-queue-type:quorum,x-single-active-consumer:true"
            )
        );
        assert_eq!(show(QueueType::Classic, &topic.dead_letters(&group), true), "x-queue-type:classic");
    }
}
