//! Declaring and removing topics and groups, and counting a backlog.

use anymq_core::{GroupSpec, Resource, Result, Topic};

use crate::connection::Connection;

pub(crate) fn declare(connection: &Connection, what: &Resource) -> Result<()> {
    match what {
        Resource::Topic(topic) => {
            connection.find_or_create_topic(topic)?;
        }
        Resource::Group(spec) => {
            let topic = connection.find_or_create_topic(spec.topic())?;
            let mut state = topic.lock();
            state.release_due(&connection.clock);
            state.declare_group(spec)?;
        }
        _ => return Err(what.unsupported()),
    }
    Ok(())
}

pub(crate) fn remove(connection: &Connection, what: &Resource) -> Result<()> {
    match what {
        Resource::Topic(topic) => remove_topic(connection, topic),
        Resource::Group(spec) => remove_group(connection, spec)?,
        _ => return Err(what.unsupported()),
    }
    Ok(())
}

pub(crate) fn backlog(connection: &Connection, spec: &GroupSpec) -> Result<u64> {
    let topic = connection.find_topic(spec.topic()).ok_or_else(|| spec.not_found())?;
    let mut state = topic.lock();
    state.release_due(&connection.clock);
    let group = state.find_group(spec).ok_or_else(|| spec.not_found())?;
    Ok(group.backlog() as u64)
}

/// It releases nothing that has come due, so that this and the backlog before it count each message once.
pub(crate) fn count_delayed(connection: &Connection, topic: &Topic) -> u64 {
    connection.find_topic(topic).map_or(0, |topic| topic.lock().delayed_count() as u64)
}

fn remove_topic(connection: &Connection, name: &Topic) {
    // Consumers and waiting publishers still hold the topic. Removing its groups tells them.
    if let Some(topic) = connection.remove_topic(name) {
        topic.lock().groups.clear();
        topic.has_room.notify_waiters();
    }
}

fn remove_group(connection: &Connection, spec: &GroupSpec) -> Result<()> {
    let Some(topic) = connection.find_topic(spec.topic()) else { return Ok(()) };
    let mut state = topic.lock();
    let Some(group) = state.find_group(spec) else { return Ok(()) };
    if group.has_members() {
        return Err(spec.busy());
    }
    state.groups.retain(|group| group.name.as_ref() != spec.group());
    topic.has_room.notify_waiters();
    Ok(())
}
