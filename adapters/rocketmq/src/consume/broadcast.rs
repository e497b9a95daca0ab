//! Readers without a group: broadcast subscribers and inboxes. They read every queue, and store no offsets on the broker.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anymq_core::{
    GroupSpec, Result, Start, TopicKind,
    adapter::{Progress, heartbeat},
};
use tokio::time::sleep;

use super::{
    consumer::{ConsumerKind, RocketMqConsumer},
    fetcher::{FetchTasks, Fetcher},
};
use crate::{
    admin::topics,
    connection::{Connection, TopicRoute},
    mapping,
    protocol::{SocketPool, send},
};

const ROUTE_CHECK_INTERVAL: Duration = Duration::from_secs(20);

pub(super) async fn subscribe(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<RocketMqConsumer> {
    let route = topics::find_or_create(connection, spec.topic()).await?;
    let (fetcher, receiver) = Fetcher::new(connection, spec);
    let is_inbox = spec.topic().kind() == TopicKind::Inbox;
    let starts = if is_inbox {
        write_heartbeat(&fetcher.sockets, &route).await?;
        // After an outage, an inbox goes on where its previous consumer stopped.
        let saved_offset = |queue| connection.resume.remove_offset(&fetcher.group, queue).unwrap_or(0);
        route.readable.iter().map(saved_offset).collect()
    } else if spec.start() == Start::Earliest {
        vec![0; route.readable.len()]
    } else {
        route.end_offsets(&fetcher.sockets).await?
    };
    let mut tasks = FetchTasks::default();
    for (queue, start) in route.readable.iter().zip(starts) {
        tasks.start(&fetcher, queue.clone(), &Progress::at(start));
    }

    let connection = connection.clone();
    let sockets = fetcher.sockets.clone();
    let work = async move {
        Err(tokio::select! {
            error = tasks.first_failure() => error,
            Err(error) = watch_route(&connection, &route) => error,
            Err(error) = heartbeat::keep_alive(|| write_heartbeat(&sockets, &route)), if is_inbox => error,
        })
    };
    let kind = if is_inbox { ConsumerKind::Inbox } else { ConsumerKind::Broadcast };
    Ok(RocketMqConsumer::start(fetcher, receiver, kind, work))
}

async fn write_heartbeat(sockets: &SocketPool, route: &TopicRoute) -> Result<()> {
    if let Some(queue) = route.writable.first() {
        sockets.call(&queue.broker.address, send::single(queue, &mapping::heartbeat())).await?;
    }
    Ok(())
}

/// Fails once the topic has other queues.
async fn watch_route(connection: &Connection, route: &TopicRoute) -> Result<Infallible> {
    loop {
        sleep(ROUTE_CHECK_INTERVAL).await;
        connection.check_route_unchanged(route).await?;
    }
}
