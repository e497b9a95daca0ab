//! Rules of the backend's traits that no call of an `Mq` shows by itself.

use std::sync::Arc;

use anymq_core::{ErrorKind, Group, GroupSpec, MessageQueue, Outbound, Resource, Topic};
use tokio::time::Instant;

use super::support::*;
use crate::kit::Kit;

/// Publishes to an inbox, which may be missing.
async fn reply(backend: &Arc<dyn MessageQueue>, inbox: &Topic, name: &str) {
    let batch = Outbound::new(inbox.clone(), vec![named(name)], Instant::now() + 30 * SECOND);
    for error in backend.publish(batch).await.into_iter().filter_map(Result::err) {
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
    }
}

pub(super) async fn a_publish_creates_no_inbox(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let inbox = Topic::inbox(mq.config().prefix(), &uuid::Uuid::new_v4().simple().to_string()).unwrap();
    reply(&tap.backend(), &inbox, "while it was missing").await;
    let owner = kit.tapped().await.1.backend();
    let reader = owner.subscribe(&GroupSpec::broadcast(inbox.clone())).await.unwrap();
    reply(&owner, &inbox, "once it was there").await;
    let first = reader.receive(1).await.unwrap();
    reader.close().await.unwrap();
    owner.remove(&Resource::Topic(inbox)).await.unwrap();
    assert_eq!(first[0].message().message_id(), "once it was there");
}

pub(super) async fn a_group_that_has_a_member_is_neither_browsed_nor_removed(kit: Kit) {
    let (mq, tap) = kit.tapped().await;
    let topic = kit.topic();
    let (_member, seen) = listen(kit.mq().await.subscribe(&topic, "g")).await;
    send(&mq, &topic, [named(0)]).await;
    seen.at_least(1).await;
    let whole_name = mq.config().prefix().map_or(topic.clone(), |prefix| format!("{prefix}.{topic}"));
    let group = GroupSpec::durable(Topic::new(&whole_name).unwrap(), Group::new("g").unwrap());
    refused(tap.backend().browse(&group).await.map(drop), ErrorKind::Unavailable, "someone else");
    refused(tap.backend().remove(&Resource::Group(group)).await, ErrorKind::Unavailable, "someone else");
    send(&mq, &topic, [named(1)]).await;
    all_of(&seen, &names(0..2)).await;
}
