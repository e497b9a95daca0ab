//! Readers without a group: broadcast subscribers and inboxes. They keep their offsets to themselves.

use std::{sync::Arc, time::Duration};

use anymq_core::{GroupSpec, Result, Start, TopicKind};
use tokio::{task::JoinSet, time::sleep};

use crate::{
    connection::Connection,
    consumer::{RocketMqConsumer, Role, first_failure},
    feed::Feed,
    inbox,
    topics::{self, Route},
};

const RECHECK_INTERVAL: Duration = Duration::from_secs(20);

pub(crate) async fn listen(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<RocketMqConsumer> {
    let route = topics::open(connection, spec.topic()).await?;
    let (feed, receiver) = Feed::new(connection, spec);
    let is_inbox = spec.topic().kind() == TopicKind::Inbox;
    let starts = if is_inbox {
        inbox::beat(&feed.link, &route).await?;
        let mut reached = connection.reached.lock();
        route
            .readable
            .iter()
            .map(|queue| reached.remove(&(feed.group.clone(), queue.clone())).unwrap_or(0))
            .collect()
    } else if spec.start() == Start::Earliest {
        vec![0; route.readable.len()]
    } else {
        route.ends(&feed.link).await?
    };
    let mut followers = JoinSet::new();
    for (queue, start) in route.readable.iter().zip(starts) {
        feed.assign(queue, start);
        followers.spawn(feed.clone().follow(queue.clone(), start));
    }
    let watched = feed.clone();
    let work = async move {
        tokio::select! {
            error = first_failure(&mut followers) => Err(error),
            failed = watch(&watched, &route) => failed,
            failed = inbox::keep_beating(&watched.link, &route), if is_inbox => failed,
        }
    };
    Ok(RocketMqConsumer::start(feed, receiver, if is_inbox { Role::Inbox } else { Role::Passing }, work))
}

async fn watch(feed: &Feed, route: &Route) -> Result<()> {
    loop {
        sleep(RECHECK_INTERVAL).await;
        topics::check_unchanged(&feed.connection, route).await?;
    }
}
