//! Declaring, removing and inspecting topics and groups. Everything here blocks.

pub(crate) mod access;
pub(crate) mod groups;
pub(crate) mod inboxes;
pub(crate) mod replication;
mod request;
pub(crate) mod settings;
pub(crate) mod topics;

use std::time::Duration;

use anymq_core::{ErrorKind, GroupSpec, Resource, Result, Topic, TopicKind};

use crate::connection::{Connection, GroupClient, TopicGroup};

/// How long the broker may take to notice that a group's last member has left.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn declare(connection: &Connection, what: &Resource) -> Result<()> {
    let config = &connection.config;
    match what {
        Resource::Group(spec) if spec.group().is_some() => {
            let partitions = topics::ensure(connection, spec.topic())?.count;
            let client = GroupClient::for_queries(config, TopicGroup::of(config, spec))?;
            match groups::ensure(connection, &client, spec, partitions) {
                // Their topic keeps dead letters without any commit, so writing them takes no right on their group.
                Err(refusal) if refusal.kind() == ErrorKind::Auth && spec.topic().is_dead_letters() => Ok(()),
                outcome => outcome,
            }
        }
        Resource::Group(spec) => topics::ensure(connection, spec.topic()).map(drop),
        Resource::Topic(topic) => topics::ensure(connection, topic).map(drop),
        _ => Err(what.unsupported()),
    }
}

pub(crate) fn remove(connection: &Connection, what: &Resource) -> Result<()> {
    match what {
        Resource::Topic(topic) => remove_topic(connection, topic),
        Resource::Group(spec) if spec.group().is_some() => remove_group(connection, spec),
        Resource::Group(_) => Ok(()),
        _ => Err(what.unsupported()),
    }
}

fn remove_topic(connection: &Connection, topic: &Topic) -> Result<()> {
    let names = &connection.config.names;
    // The delay topic goes first, or a message that comes due would bring the topic back.
    if topic.kind() == TopicKind::Plain && topics::delete(connection, &names.delay(topic).name)? {
        // A relay that is still running leaves by itself, and the broker drops the empty group in time.
        _ = groups::delete(connection, &names.relay_group(topic), Duration::ZERO);
    }
    topics::delete(connection, names.topic(topic))?;
    Ok(())
}

fn remove_group(connection: &Connection, spec: &GroupSpec) -> Result<()> {
    let names = &connection.config.names;
    connection.ping()?;
    if names.is_joined(spec) {
        groups::check_has_no_other_topic(connection, spec)?;
    }
    groups::delete(connection, &names.group(spec), LEAVE_TIMEOUT).map_err(|error| match error.kind() {
        ErrorKind::Conflict => spec.busy().with_source(error),
        _ => error.context(format_args!("removing {spec}")),
    })?;
    if groups::is_holding(spec) {
        remove_topic(connection, spec.topic())?;
    }
    Ok(())
}
