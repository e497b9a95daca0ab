//! Creating and deleting topics and groups. Everything here blocks.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Resource, Result, Settings, Topic, TopicKind};
use rdkafka::{
    TopicPartitionList,
    admin::{AdminOptions, NewTopic, ResourceSpecifier, TopicReplication},
    error::RDKafkaErrorCode as Code,
    metadata::Metadata,
};

use crate::{
    config::{self, Config},
    connection::{Connection, Lane},
    error::is_gone,
    group,
    member::Member,
    names::Layout,
    threads::retry,
};

/// How long the broker may take to notice a member that has left, or to drop a deleted topic from its answers.
const SETTLING: Duration = Duration::from_secs(2);

fn options(config: &Config) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(config.timeout)).operation_timeout(Some(config.timeout))
}

/// The broker's complaint about the one thing that a request named.
fn complaint(results: Vec<Result<String, (String, Code)>>) -> Option<Code> {
    results.into_iter().find_map(Result::err).map(|(_, code)| code)
}

pub(crate) fn declare(connection: &Connection, what: &Resource) -> Result<()> {
    match what {
        Resource::Group(spec) if spec.group().is_some() => {
            let partitions = open(connection, spec.topic())?;
            group::fix_start(&Member::of(&connection.config, spec)?, spec, partitions)
        }
        Resource::Group(spec) => open(connection, spec.topic()).map(drop),
        Resource::Topic(topic) => open(connection, topic).map(drop),
        _ => Err(what.unsupported()),
    }
}

/// How many partitions a topic has, if it exists.
pub(crate) fn look_up(connection: &Connection, name: &str) -> Result<Option<i32>> {
    connection.producer(Lane::Messages)?.look_up(&connection.config, name)
}

/// How many partitions a topic has. It is created if it is missing and that is allowed.
pub(crate) fn open(connection: &Connection, topic: &Topic) -> Result<i32> {
    let config = &connection.config;
    ensure(connection, &config.names.layout(topic), config.create_topics || topic.kind() != TopicKind::Plain)
}

pub(crate) fn ensure(connection: &Connection, layout: &Layout, may_create: bool) -> Result<i32> {
    let (config, name) = (&connection.config, layout.name.as_str());
    if let Some(partitions) = look_up(connection, name)? {
        return Ok(partitions);
    }
    if !may_create {
        return Err(Settings::missing_topic(name));
    }
    let new = NewTopic::new(name, layout.partitions, TopicReplication::Fixed(config.replication));
    let new = layout.settings.iter().fold(new, |new, (key, value)| new.set(key, value));
    match complaint(connection.ask(async |admin| admin.create_topics([&new], &options(config)).await)?) {
        None | Some(Code::TopicAlreadyExists) => {}
        Some(Code::InvalidTopic) => return Err(collision(connection, name)),
        Some(code) => return Err(config.explain_code(code).context(format_args!("creating topic '{name}'"))),
    }
    retry(config.timeout, |_| {
        look_up(connection, name)?.ok_or_else(|| config.explain_code(Code::UnknownTopicOrPartition))
    })
}

/// Names were checked before, so this is the one way left for a name to be invalid.
fn collision(connection: &Connection, name: &str) -> Error {
    let folded = name.replace('.', "_");
    let other =
        topics(connection).unwrap_or_default().into_iter().find(|other| other.replace('.', "_") == folded);
    let other = other.map_or_else(|| "another topic".into(), |other| format!("'{other}'"));
    let text = format!(
        "topic '{name}' collides with {other}, since Kafka does not tell `.` from `_`; use another name, or set \
         `topic` in the topic's `kafka` table"
    );
    Error::new(ErrorKind::Conflict, text)
}

/// The name of every topic on the broker.
pub(crate) fn topics(connection: &Connection) -> Result<Vec<String>> {
    let metadata = connection.producer(Lane::Messages)?.metadata(&connection.config, None)?;
    Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
}

/// Whether the broker describes each topic, in one request. It does not for a user who lacks the right.
pub(crate) fn described(connection: &Connection, names: &[String]) -> Result<Vec<bool>> {
    let topics: Vec<_> = names.iter().map(|name| ResourceSpecifier::Topic(name)).collect();
    let resources =
        connection.ask(async |admin| admin.describe_configs(&topics, &options(&connection.config)).await)?;
    Ok(resources.iter().map(|topic| topic.as_ref().is_ok_and(|topic| !topic.entries.is_empty())).collect())
}

pub(crate) fn remove(connection: &Connection, what: &Resource) -> Result<()> {
    let names = &connection.config.names;
    match what {
        Resource::Topic(topic) => {
            // The delay topic goes first, or a message that comes due would bring the topic back.
            if topic.kind() == TopicKind::Plain && delete_topic(connection, &names.delay(topic).name)? {
                // A relay that is still running leaves by itself, and the broker drops the empty group in time.
                _ = delete_group(connection, &names.relay_group(topic), Duration::ZERO);
            }
            delete_topic(connection, names.topic(topic))?;
        }
        Resource::Group(spec) if spec.group().is_some() => {
            connection.ping()?;
            delete_group(connection, &names.group(spec), SETTLING).map_err(|error| match error.kind() {
                ErrorKind::Conflict => spec.busy().with_source(error),
                _ => error.context(format_args!("removing {spec}")),
            })?;
            if group::holds_letters(spec) {
                delete_topic(connection, names.topic(spec.topic()))?;
            }
        }
        Resource::Group(_) => {}
        _ => return Err(what.unsupported()),
    }
    Ok(())
}

/// Says whether the topic was there.
fn delete_topic(connection: &Connection, name: &str) -> Result<bool> {
    let config = &connection.config;
    if look_up(connection, name)?.is_none() {
        return Ok(false);
    }
    let answer = connection.ask(async |admin| admin.delete_topics(&[name], &options(config)).await)?;
    if let Some(code) = complaint(answer).filter(|&code| !is_gone(code)) {
        return Err(config.explain_code(code).context(format_args!("removing topic '{name}'")));
    }
    // If it stays, someone has made it again.
    _ = retry(SETTLING, |_| match look_up(connection, name)? {
        Some(_) => Err(config.explain_code(Code::InProgress)),
        None => Ok(()),
    });
    for producer in Lane::ALL.into_iter().filter_map(|lane| connection.current(lane)) {
        producer.forget(name);
    }
    Ok(true)
}

fn delete_group(connection: &Connection, name: &str, patience: Duration) -> Result<()> {
    let (config, mut last) = (&connection.config, None);
    let outcome = retry(patience, |_| {
        last = complaint(connection.ask(async |admin| admin.delete_groups(&[name], &options(config)).await)?);
        match last {
            None | Some(Code::GroupIdNotFound) => Ok(()),
            Some(_) => Err(config.explain_code(Code::InProgress)),
        }
    });
    outcome.map_err(|error| last.map_or(error, |code| config.explain_code(code)))
}

/// Deletes the records before these offsets, in a topic that retention leaves alone. A failure only costs space.
pub(crate) fn trim(connection: &Connection, before: &TopicPartitionList) {
    let options = AdminOptions::new().request_timeout(Some(SETTLING)).operation_timeout(Some(SETTLING));
    if before.count() > 0
        && let Err(error) = connection.ask(async |admin| admin.delete_records(before, &options).await)
    {
        tracing::debug!(%error, "could not delete finished records");
    }
}

/// Refuses limits that allow more than the broker takes. A broker that keeps its limit to itself passes.
pub(crate) fn check_message_size(connection: &Connection, metadata: &Metadata) -> Result<()> {
    let config = &connection.config;
    let Some(broker) = metadata.brokers().first().map(|broker| ResourceSpecifier::Broker(broker.id())) else {
        return Ok(());
    };
    let options = AdminOptions::new().request_timeout(Some(config.timeout / 2));
    let answer = connection.ask(async |admin| admin.describe_configs([&broker], &options).await);
    let limit = answer
        .into_iter()
        .flatten()
        .flatten()
        .find_map(|broker| broker.get("message.max.bytes")?.value.as_ref()?.parse::<usize>().ok());
    match limit {
        Some(limit) if limit < config.max_batch_bytes => {
            let or_else = ", or raise the broker's `message.max.bytes`";
            Err(config::too_large(config.max_batch_bytes, limit, "the broker", or_else))
        }
        _ => Ok(()),
    }
}
