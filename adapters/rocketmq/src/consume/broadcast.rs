//! Readers without a group: broadcast subscribers and inboxes. They read every queue, and store no offsets on the broker.

use std::sync::Arc;

use anymq_core::{
    Error, ErrorKind, GroupSpec, Result, Start, TopicKind,
    adapter::{Progress, heartbeat},
};

use super::{
    consumer::{ConsumerKind, RocketMqConsumer},
    fetcher::{FetchTasks, Fetcher},
};
use crate::{
    admin::topics,
    connection::{Connection, TopicRoute},
    mapping,
    protocol::{Queue, SocketPool, send},
};

/// The topic's route. An inbox whose broker is away, with no slave to take over, is given up for one on another broker.
pub(super) async fn find_route(connection: &Connection, spec: &GroupSpec) -> Result<TopicRoute> {
    let route = topics::find_or_create(connection, spec.topic()).await?;
    let Err(outage) = route.require_a_master() else { return Ok(route) };
    let may_fail_over = route.shards.iter().any(|shard| shard.has_slaves);
    if spec.topic().kind() == TopicKind::Inbox
        && !may_fail_over
        && connection.ping().await?.iter().any(|master| master.name != route.shards[0].group)
    {
        return Err(Error::new(ErrorKind::Conflict, "the inbox's broker is away").with_source(outage));
    }
    Err(outage)
}

/// Reads the queues of `route`, which are those of one master.
pub(super) async fn subscribe(
    connection: &Arc<Connection>,
    spec: &GroupSpec,
    route: &TopicRoute,
) -> Result<RocketMqConsumer> {
    let (fetcher, receiver) = Fetcher::new(connection, spec);
    let queues = route.readable();
    let is_inbox = spec.topic().kind() == TopicKind::Inbox;
    let beating = queues.first().filter(|_| route.shards[0].counts.writable > 0).cloned();
    let starts = if is_inbox {
        write_heartbeat(&fetcher.sockets, beating.as_ref()).await?;
        // After an outage, an inbox goes on where its previous consumer stopped.
        let saved_offset = |queue| connection.resume.remove_offset(&fetcher.group, queue).unwrap_or(0);
        queues.iter().map(saved_offset).collect()
    } else if spec.start() == Start::Earliest {
        vec![0; queues.len()]
    } else {
        route.end_offsets(&fetcher.sockets).await?
    };
    let mut tasks = FetchTasks::default();
    for (queue, start) in queues.into_iter().zip(starts) {
        tasks.start(&fetcher, queue, &Progress::at(start));
    }

    let sockets = fetcher.sockets.clone();
    let work = async move {
        Err(tokio::select! {
            error = tasks.first_failure() => error,
            Err(error) = heartbeat::keep_alive(|| write_heartbeat(&sockets, beating.as_ref())), if is_inbox => error,
        })
    };
    let kind = if is_inbox { ConsumerKind::Inbox } else { ConsumerKind::Broadcast };
    Ok(RocketMqConsumer::start(fetcher, receiver, kind, work))
}

async fn write_heartbeat(sockets: &SocketPool, queue: Option<&Queue>) -> Result<()> {
    if let Some(queue) = queue {
        sockets.call(&queue.broker.address, send::single(queue, &mapping::heartbeat())).await?;
    }
    Ok(())
}
