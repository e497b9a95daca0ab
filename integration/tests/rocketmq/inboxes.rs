//! Readers without a group.

use std::time::Duration;

use anymq_core::{ErrorKind, GroupSpec, Topic};
use anymq_integration::unique;
use tokio::time::sleep;

use super::support::*;

#[tokio::test]
async fn each_broadcast_subscriber_gets_what_follows_its_start() {
    let (rocket, spec) = (Rocket::new().await, GroupSpec::broadcast(group("broadcast").topic().clone()));
    let first = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(0..4)).await;
    let second = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(4..8)).await;
    assert_eq!(sorted(numbers(&handle(&*first, 8).await)), Vec::from_iter(0..8));
    assert_eq!(sorted(numbers(&handle(&*second, 4).await)), Vec::from_iter(4..8));
}

#[tokio::test]
async fn an_inbox_hides_its_heartbeats_and_publishing_never_creates_it() {
    let (owner, server) = (Rocket::new().await, Rocket::new().await);
    let inbox = Topic::inbox(None, &unique("i")).unwrap();
    let is_gone = async || {
        let error = server.try_publish(&inbox, numbered(0..1)).await.remove(0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound);
    };
    is_gone().await;
    let consumer = owner.subscribe(&GroupSpec::broadcast(inbox.clone())).await;
    server.publish(&inbox, numbered(0..3)).await;
    assert_eq!(numbers(&handle(&*consumer, 3).await), [0, 1, 2]);
    consumer.close().await.unwrap();
    owner.remove_topic(&inbox).await;
    is_gone().await;
}

/// It takes over 30 s, which is how long an inbox must be silent.
#[tokio::test]
async fn only_an_inbox_without_its_owner_becomes_stale() {
    let rocket = Rocket::new().await;
    let [live, dead] = ["live", "dead"].map(|id| Topic::inbox(Some("shop"), &unique(id)).unwrap());
    let _owner = rocket.subscribe(&GroupSpec::broadcast(live.clone())).await;
    drop(rocket.subscribe(&GroupSpec::broadcast(dead.clone())).await);
    eventually(async || {
        // Each scan reads every inbox on the broker.
        sleep(Duration::from_secs(2)).await;
        let stale = rocket.0.stale_inboxes().await.unwrap();
        assert!(!stale.contains(&live));
        stale.contains(&dead)
    })
    .await;
    rocket.remove_topic(&dead).await;
    rocket.remove_topic(&live).await;
}
