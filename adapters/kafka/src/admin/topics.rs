//! Finding, creating, trimming and deleting topics.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Result, Settings, Topic};
use rdkafka::{
    TopicPartitionList,
    admin::{NewTopic, ResourceSpecifier, TopicReplication},
    error::RDKafkaErrorCode as Code,
};

use super::{
    replication::{self, MIN_IN_SYNC, Replication},
    request, settings,
};
use crate::{
    connection::{Connection, Partitions},
    error::is_gone,
    names::Layout,
    protocol::threads::retry,
};

/// How long the broker may take to delete records, or to drop a deleted topic from its answers.
const DELETION_TIMEOUT: Duration = Duration::from_secs(2);

/// How many partitions a topic has, if it exists.
pub(crate) fn look_up(connection: &Connection, name: &str) -> Result<Option<i32>> {
    Ok(connection.partitions(name)?.map(|partitions| partitions.count))
}

pub(crate) fn exists(connection: &Connection, topic: &Topic) -> Result<bool> {
    Ok(look_up(connection, connection.config.names.topic(topic))?.is_some())
}

/// The name of every topic on the broker.
pub(crate) fn list(connection: &Connection) -> Result<Vec<String>> {
    let metadata = connection.asker()?.metadata(&connection.config, None)?;
    Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
}

/// Whether the broker describes each topic, in one request. It does not for a user who lacks the right.
pub(crate) fn are_described(connection: &Connection, names: &[String]) -> Result<Vec<bool>> {
    let topics: Vec<_> = names.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
    let options = request::options(connection.config.timeout);
    let answer = connection.admin_request(async |admin| admin.describe_configs(&topics, &options).await)?;
    Ok(answer.iter().map(|topic| topic.as_ref().is_ok_and(|topic| !topic.entries.is_empty())).collect())
}

/// A topic's partitions. It is created if it is missing and that is allowed.
pub(crate) fn ensure(connection: &Connection, topic: &Topic) -> Result<Partitions> {
    let layout = connection.config.names.layout(topic);
    let partitions = if connection.config.may_create(topic) {
        ensure_layout(connection, &layout)?
    } else {
        connection.partitions(&layout.name)?.ok_or_else(|| Settings::missing_topic(&layout.name))?
    };
    replication::warn_if_unreplicated(connection, &layout.name, &partitions);
    Ok(partitions)
}

/// A topic's partitions. It is created with this layout if it is missing.
pub(crate) fn ensure_layout(connection: &Connection, layout: &Layout) -> Result<Partitions> {
    match connection.partitions(&layout.name)? {
        Some(partitions) => settings::check_keeps_messages(connection, layout).map(|()| partitions),
        None => create(connection, layout),
    }
}

fn create(connection: &Connection, layout: &Layout) -> Result<Partitions> {
    let config = &connection.config;
    let name = layout.name.as_str();
    let Replication { factor, min_in_sync } = Replication::choose(connection, &layout.serves)?;
    let mut new = NewTopic::new(name, layout.partitions, TopicReplication::Fixed(factor));
    for (key, value) in layout.settings {
        new = new.set(key, value);
    }
    if let Some(min_in_sync) = &min_in_sync {
        new = new.set(MIN_IN_SYNC, min_in_sync);
    }
    let max_bytes = config.max_batch_bytes.to_string();
    if connection.cluster.max_message_bytes.is_some_and(|usual| usual < config.max_batch_bytes) {
        new = new.set("max.message.bytes", &max_bytes);
    }
    let options = request::options(config.timeout);
    let answer = connection.admin_request(async |admin| admin.create_topics([&new], &options).await)?;
    let refusal = request::error_code(answer);
    let was_created = refusal.is_none();
    match refusal {
        None | Some(Code::TopicAlreadyExists) => {}
        // Names were checked before, so a collision is the one way left for a name to be invalid.
        Some(Code::InvalidTopic) => return Err(collision(connection, name)),
        // A broker that is shutting down does not count, nor under ZooKeeper one that is down.
        Some(Code::InvalidReplicationFactor) if connection.cluster.has_several_brokers() => {
            let text = format!(
                "too few Kafka brokers are up to create topic '{name}'; start them, or lower `backends.kafka.replication`"
            );
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        // These settings only save space.
        Some(Code::PolicyViolation | Code::InvalidConfig) if layout.is_short_lived() => {
            return create(connection, &Layout { settings: &[], ..layout.clone() });
        }
        Some(code @ (Code::PolicyViolation | Code::InvalidConfig)) => {
            let wanted: Vec<_> = new.config.iter().map(|(key, value)| format!("{key}={value}")).collect();
            let text = format!(
                "Kafka refuses ({code}) to create topic '{name}' with {} partitions and the settings [{}]; create it yourself",
                layout.partitions,
                wanted.join(", ")
            );
            return Err(Error::new(ErrorKind::Backend, text));
        }
        Some(code) => {
            return Err(config
                .explain_for_topic(code, "Create", name)
                .context(format_args!("creating topic '{name}'")));
        }
    }
    if layout.keeps_forever() && was_created {
        connection.keeping.lock().insert(name.into());
    }
    retry(config.timeout, |_| {
        connection.partitions(name)?.ok_or_else(|| config.explain_code(Code::UnknownTopicOrPartition))
    })
}

fn collision(connection: &Connection, name: &str) -> Error {
    let normalized = name.replace('.', "_");
    let existing = list(connection).unwrap_or_default();
    let other = match existing.iter().find(|other| other.replace('.', "_") == normalized) {
        Some(other) => format!("'{other}'"),
        None => "another topic".into(),
    };
    let text = format!(
        "topic '{name}' collides with {other}, since Kafka does not tell `.` from `_`; use another name, or set \
         `topic` in the topic's `kafka` table"
    );
    Error::new(ErrorKind::Conflict, text)
}

/// Deletes a topic, and says whether it was there.
pub(super) fn delete(connection: &Connection, name: &str) -> Result<bool> {
    let config = &connection.config;
    let is_listed = look_up(connection, name)?.is_some();
    // On a cluster, the broker that was asked may not know a new topic yet.
    if !is_listed && !connection.cluster.has_several_brokers() {
        return Ok(false);
    }
    let options = request::options(config.timeout);
    let answer = connection.admin_request(async |admin| admin.delete_topics(&[name], &options).await)?;
    match request::error_code(answer) {
        None => {}
        Some(_) if !is_listed => return Ok(false),
        Some(code) if is_gone(code) => {}
        Some(code) => {
            return Err(config
                .explain_for_topic(code, "Delete", name)
                .context(format_args!("removing topic '{name}'")));
        }
    }
    // Wait until the broker stops listing it. If it never does, someone has made the topic again.
    _ = retry(DELETION_TIMEOUT, |_| match look_up(connection, name)? {
        Some(_) => Err(config.explain_code(Code::InProgress)),
        None => Ok(()),
    });
    connection.forget_topic(name);
    Ok(true)
}

/// Deletes the records before these offsets, in a topic that retention leaves alone. Kafka forgets an idle group's commits after
/// a week, and then this is all that tells what is finished.
pub(crate) fn trim(connection: &Connection, before: &TopicPartitionList) -> Result<()> {
    if before.count() == 0 {
        return Ok(());
    }
    let options = request::options(DELETION_TIMEOUT);
    let answer = connection.admin_request(async |admin| admin.delete_records(before, &options).await)?;
    for entry in answer.elements() {
        entry.error().map_err(|error| {
            connection.config.explain(error).context(format_args!(
                "finished records may come back after `offsets.retention.minutes`, since deleting them from '{}' (the \
                 right Delete) failed",
                entry.topic()
            ))
        })?;
    }
    Ok(())
}

/// The same for work that nobody waits for.
pub(crate) fn trim_or_warn(connection: &Connection, before: &TopicPartitionList) {
    match trim(connection, before) {
        Err(error) if error.is_temporary() => tracing::debug!(%error, "could not delete finished records"),
        Err(error) => tracing::warn!("{error}"),
        Ok(()) => {}
    }
}
