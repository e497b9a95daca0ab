//! Reply inboxes and their heartbeats.

use anymq_core::{ErrorKind, GroupSpec, Topic, now_ms};
use anymq_integration::unique;
use serde_json::json;
use tokio::time::timeout;

use super::support::*;

fn inbox() -> Topic {
    Topic::inbox(None, &unique("test")).unwrap()
}

#[tokio::test]
async fn the_first_reply_to_a_new_inbox_arrives_and_heartbeats_do_not() {
    let (caller, server) = (Kafka::new().await, Kafka::new().await);
    for round in 0..5 {
        let inbox = inbox();
        let replies = caller.subscribe(&GroupSpec::broadcast(inbox.clone())).await;
        server.publish(&inbox, numbered(round..round + 1)).await;
        assert_eq!(numbers(&take(&*replies, 1).await), [round]);
        if round == 0 {
            let records = peer("consume", json!({ "topic": inbox.as_str(), "count": 2 })).await;
            assert!(records.to_string().contains("anymq..heartbeat"), "{records}");
            server.publish(&inbox, numbered(9..10)).await;
            assert_eq!(numbers(&take(&*replies, 1).await), [9]);
        }
        replies.close().await.unwrap();
        caller.remove_topic(&inbox).await;
    }
}

#[tokio::test]
async fn a_reply_never_brings_back_an_inbox_and_its_owner_learns_that_it_is_gone() {
    let (caller, server, inbox) = (Kafka::new().await, Kafka::new().await, inbox());
    let replies = caller.subscribe(&GroupSpec::broadcast(inbox.clone())).await;
    server.publish(&inbox, numbered(0..1)).await;
    handle(&*replies, 1).await;
    Kafka::new().await.remove_topic(&inbox).await;
    assert_eq!(
        server.try_publish(&inbox, numbered(1..2)).await.remove(0).unwrap_err().kind(),
        ErrorKind::NotFound
    );
    assert!(timeout(PATIENCE, replies.receive(1)).await.unwrap().unwrap_err().is_temporary());
    assert!(peer("describe", json!({ "topic": inbox.as_str() })).await.is_null());
}

#[tokio::test]
async fn only_an_inbox_that_has_long_been_silent_is_stale() {
    let (kafka, live, abandoned) = (Kafka::new().await, inbox(), inbox());
    for inbox in [&live, &abandoned] {
        peer("create", json!({ "topic": inbox.as_str(), "partitions": 1 })).await;
        let batches = json!([{ "records": [{ "timestamp": now_ms() - 120_000 }] }]);
        peer("produce", json!({ "topic": inbox.as_str(), "batches": batches })).await;
    }
    let _owner = kafka.subscribe(&GroupSpec::broadcast(live.clone())).await;
    let stale = kafka.0.stale_inboxes().await.unwrap();
    assert!(stale.contains(&abandoned) && !stale.contains(&live), "{stale:?}");
    kafka.remove_topic(&live).await;
    kafka.remove_topic(&abandoned).await;
}
