//! Creating and deleting topics.

use anymq_core::{Result, Settings, Topic, TopicKind};

use crate::{
    connection::{Connection, Found, Shard, TopicRoute},
    protocol::{Broker, QueueCounts},
};

/// Finds a topic, or creates it if that is allowed. A user's topic and its retries go on every master that answers, and any
/// other on the first.
pub(crate) async fn find_or_create(connection: &Connection, topic: &Topic) -> Result<TopicRoute> {
    let name = connection.config.topic_name(topic);
    let may_create = connection.config.settings.may_create(topic);
    let queues = connection.config.queues(topic).into();
    let counts = QueueCounts { readable: queues, writable: queues };
    let mut shards = Vec::new();
    for found in connection.find_shards(&name).await? {
        match found {
            Found::Present(shard) => shards.push(shard),
            // A former slave has the topic's messages all the same.
            Found::OnlyListed(shard) if may_create && connection.sockets.health().is_cluster() => {
                let queues = shard.counts.readable.max(shard.counts.writable).max(1);
                let counts = QueueCounts { readable: queues, writable: queues };
                create(connection, &shard.master.clone()?, &name, counts).await?;
                shards.push(shard);
            }
            Found::OnlyListed(_) => {}
        }
    }
    if shards.is_empty() {
        if !may_create {
            return Err(Settings::missing_topic(&name));
        }
        let mut masters = open_masters(connection).await?;
        if topic.kind() != TopicKind::Plain {
            masters.truncate(1);
        }
        for master in masters {
            create(connection, &master, &name, counts).await?;
            shards.push(Shard::on(master, counts));
        }
    }
    Ok(TopicRoute { name: name.into(), shards })
}

/// The masters that answer, but for those that an operator has closed for writing.
async fn open_masters(connection: &Connection) -> Result<Vec<Broker>> {
    let masters = connection.ping().await?;
    if masters.len() == 1 {
        return Ok(masters);
    }
    let mut open = Vec::new();
    for master in &masters {
        // Each broker registers a topic of its own name, which shows what the name servers allow on it.
        let listed = connection.name_servers.groups_of_topic(&master.name).await?;
        if listed.iter().all(|(_, counts)| counts.writable > 0) {
            open.push(master.clone());
        }
    }
    Ok(if open.is_empty() { masters } else { open })
}

async fn create(connection: &Connection, master: &Broker, name: &str, counts: QueueCounts) -> Result<()> {
    let created = master.create_topic(&connection.sockets, name, counts).await;
    created.map_err(|error| error.context(format_args!("cannot create topic '{name}'")))
}

/// Whether the name servers know a topic. A broker tells them as it creates one, and would log each question about one that
/// it lacks.
pub(crate) async fn is_registered(connection: &Connection, topic: &Topic) -> Result<bool> {
    Ok(!connection.name_servers.groups_of_topic(&connection.config.topic_name(topic)).await?.is_empty())
}

pub(super) async fn remove(connection: &Connection, topic: &Topic) -> Result<()> {
    match delete(connection, &connection.config.topic_name(topic)).await {
        // Its owner may be shutting down, and must not wait for one broker of many. `prune` finds it later.
        Err(error)
            if error.is_temporary()
                && topic.kind() == TopicKind::Inbox
                && connection.ping().await.is_ok() =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

/// Deletes the topic with this physical name, and all offsets in it.
pub(super) async fn delete(connection: &Connection, name: &str) -> Result<()> {
    if let Some(route) = connection.find_route(name).await? {
        route.require_every_master()?;
        for broker in route.brokers() {
            broker.delete_topic(&connection.sockets, name).await?;
        }
    }
    connection.resume.forget_topic(name);
    connection.name_servers.delete_topic(name).await
}
