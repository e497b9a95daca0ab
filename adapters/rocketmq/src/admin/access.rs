//! Trying a user's rights. The broker checks those first, so a request about a queue that the topic lacks shows them.

use anymq_core::{Access, Result, Settings, Topic};

use super::groups;
use crate::{
    connection::Connection,
    error, mapping,
    protocol::{ALL_TAGS, Queue, send},
};

const NO_SUCH_QUEUE: u32 = i32::MAX as u32;

pub(crate) async fn check_access(connection: &Connection, access: &Access) -> Result<()> {
    let sockets = &connection.sockets;
    let outcome = match access {
        Access::Publish(topic) => {
            let queue = missing_queue(connection, topic).await?;
            sockets.call(&queue.broker.address, send::single(&queue, &mapping::heartbeat())).await.map(drop)
        }
        Access::Consume(spec) => {
            let queue = missing_queue(connection, spec.topic()).await?;
            Queue { id: 0, ..queue.clone() }.end_offset(sockets).await?;
            if spec.group().is_some() {
                groups::unread(connection, spec).await?;
            }
            queue.pull(sockets, &connection.config.group_name(spec), ALL_TAGS, 0).await.map(drop)
        }
        _ => return Err(access.cannot_be_tried()),
    };
    match outcome {
        Err(refusal) if error::names_an_illegal_queue(refusal.message()) => Ok(()),
        outcome => outcome,
    }
}

async fn missing_queue(connection: &Connection, topic: &Topic) -> Result<Queue> {
    let name = connection.config.topic_name(topic);
    let route = connection.find_route(&name).await?.ok_or_else(|| Settings::missing_topic(&name))?;
    route.require_a_master()?;
    Ok(route.queue(&route.brokers()[0], NO_SUCH_QUEUE))
}
