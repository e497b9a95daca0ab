//! Deleting the queue of a group, of dead letters, of retries, of due messages or of an inbox.

use anymq_core::{
    Error, ErrorKind, Group, GroupSpec, Resource, Result, Topic, TopicKind, adapter::OptionalExt,
};
use lapin::types::ShortString;

use super::channel::AdminChannel;
use crate::{connection::Client, error, names};

pub(crate) async fn remove(client: &Client, what: &Resource) -> Result<()> {
    match what {
        Resource::Group(spec) => remove_group(client, spec).await,
        Resource::Topic(topic) => remove_topic(client, topic).await,
        _ => Err(what.unsupported()),
    }
}

async fn remove_group(client: &Client, spec: &GroupSpec) -> Result<()> {
    let Some(group) = spec.group() else { return Ok(()) };
    let queue = names::queue(&client.config, spec.topic(), group)?;
    if queue.foreign {
        let text = format!("{spec} reads a queue that the configuration names; delete that on the broker");
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    // A quorum queue refuses to be deleted with `if_unused`, so the consumers are counted first.
    let found = AdminChannel::open(client).await?.count_queue(&queue.name).await?;
    if found.is_some_and(|found| found.consumer_count() > 0) {
        return Err(spec.busy());
    }
    delete_queue(client, queue.name).await?;
    if spec.topic().is_retries() {
        delete_due_queue(client, spec.topic()).await?;
    }
    Ok(())
}

/// Looking first spares a user who never delayed anything the right to delete it.
async fn delete_due_queue(client: &Client, topic: &Topic) -> Result<()> {
    let name = names::due_queue(topic, &names::route(&client.config, topic)?)?;
    match AdminChannel::open(client).await?.find_queue(&name).await? {
        Some(_) => delete_queue(client, name).await,
        None => Ok(()),
    }
}

async fn remove_topic(client: &Client, topic: &Topic) -> Result<()> {
    if topic.kind() == TopicKind::Plain {
        delete_due_queue(client, topic).await?;
    }
    match topic.kind() {
        TopicKind::DeadLetters | TopicKind::Plain if topic.is_derived() => {
            delete_queue(client, names::queue(&client.config, topic, &Group::holding())?.name).await
        }
        // An inbox is deleted with its connection, so there is no need to reconnect for it.
        TopicKind::Inbox if topic.is_anymq_inbox() && client.consuming.if_open().is_some() => {
            delete_queue(client, names::route(&client.config, topic)?.key).await
        }
        // The broker stores nothing for a routing key, and AMQP cannot list the queues that are bound to one.
        _ => Ok(()),
    }
}

/// A queue that is missing, or that is exclusive to another connection, is no error.
async fn delete_queue(client: &Client, name: ShortString) -> Result<()> {
    let mut admin = AdminChannel::open(client).await?;
    match admin.channel().await?.queue_delete(name, Default::default()).await {
        Err(error) if error::is_locked(&error) => Ok(()),
        deleted => deleted.map_err(error::failed).optional().map(drop),
    }
}
