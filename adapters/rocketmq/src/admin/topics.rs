//! Creating and deleting topics.

use anymq_core::{Result, Settings, Topic, TopicKind};

use crate::{
    connection::{Connection, TopicRoute},
    protocol::QueueCounts,
};

/// Finds a topic, or creates it if that is allowed. A user's topic and its retries go on every master, and any other on
/// the first.
pub(crate) async fn find_or_create(connection: &Connection, topic: &Topic) -> Result<TopicRoute> {
    let name = connection.config.topic_name(topic);
    if let Some(route) = connection.find_route(&name).await? {
        return Ok(route);
    }
    if !connection.config.settings.may_create(topic) {
        return Err(Settings::missing_topic(&name));
    }
    let mut brokers = connection.name_servers.masters().await?;
    if topic.kind() != TopicKind::Plain {
        brokers.truncate(1);
    }
    let queues = connection.config.queues(topic).into();
    let counts = QueueCounts { readable: queues, writable: queues };
    let mut route = TopicRoute::new(&name);
    for broker in brokers {
        let created = broker.create_topic(&connection.sockets, &name, counts).await;
        created.map_err(|error| error.context(format_args!("cannot create topic '{name}'")))?;
        route.add_broker(broker, counts);
    }
    Ok(route)
}

/// Whether the name servers know a topic. A broker tells them as it creates one, and would log each question about one that
/// it lacks.
pub(crate) async fn is_registered(connection: &Connection, topic: &Topic) -> Result<bool> {
    Ok(connection.name_servers.masters_of_topic(&connection.config.topic_name(topic)).await?.is_some())
}

/// Deletes the topic with this physical name, and all offsets in it.
pub(super) async fn delete(connection: &Connection, name: &str) -> Result<()> {
    if let Some(route) = connection.find_route(name).await? {
        for broker in route.brokers {
            broker.delete_topic(&connection.sockets, name).await?;
        }
    }
    connection.resume.forget_topic(name);
    connection.name_servers.delete_topic(name).await
}
