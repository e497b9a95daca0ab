use std::time::Duration;

use anymq::{ErrorKind, Mq, QueueMessage};
use anymq_integration::{Broker, program::*, unique};
use anymq_testkit::eventually;
use serde_json::{Value, json};

use crate::kafka::support::peer;

async fn with_topic(settings: Value) -> (Mq, String) {
    let topic = unique("operated");
    peer("create", json!({ "topic": topic, "partitions": 1, "settings": settings })).await;
    (connect(&Broker::Kafka.toml()).await, topic)
}

#[tokio::test]
async fn a_topic_that_is_made_again_is_read_from_its_start() {
    let (mq, topic) = with_topic(json!({})).await;
    let member = Reader::start(mq.subscribe(&topic, "g")).await;
    let listener = Reader::start(mq.broadcast(&topic)).await;
    publish_all(&mq, &topic, &bodies("old", 10)).await;
    member.gets(bodies("old", 10)).await;
    listener.gets(bodies("old", 10)).await;

    peer("make_again", json!({ "topic": topic, "values": bodies("new", 30) })).await;
    member.gets(bodies("new", 30)).await;
    member.reports_a_loss().await;
    listener.reports_a_loss().await;
    eventually("both have subscribed again", || async { mq.health().await.is_ok() }).await;
    mq.publish(&topic, "last").await.unwrap();
    member.gets(["last"]).await;
    listener.gets(["last"]).await;
}

#[tokio::test]
async fn a_broadcast_reads_partitions_that_are_added() {
    let (mq, topic) = with_topic(json!({})).await;
    let listener = Reader::start(mq.broadcast(&topic)).await;
    peer("grow", json!({ "topic": topic, "partitions": 3 })).await;
    publish_all(&connect(&Broker::Kafka.toml()).await, &topic, &bodies("m", 9)).await;
    listener.gets(bodies("m", 9)).await;
}

#[tokio::test]
async fn what_retention_took_unread_is_counted() {
    let (mq, topic) = with_topic(json!({})).await;
    mq.declare(&topic, "g").await.unwrap();
    publish_all(&mq, &topic, &bodies("m", 10)).await;
    peer("trim", json!({ "topic": topic, "before": 7 })).await;

    let member = Reader::start(mq.subscribe(&topic, "g")).await;
    member.gets(["m7", "m8", "m9"]).await;
    member.reports_a_loss().await;
    assert_eq!(member.subscription.stats().lost_messages(), 7);
}

#[tokio::test]
async fn a_group_whose_commits_have_expired_skips_nothing() {
    let (mq, topic) = with_topic(json!({})).await;
    mq.declare(&topic, "g").await.unwrap();
    peer("expire", json!({ "group": format!("{topic}..g") })).await;
    mq.publish(&topic, "kept").await.unwrap();
    Reader::start(mq.subscribe(&topic, "g")).await.gets(["kept"]).await;
}

#[tokio::test]
async fn messages_that_each_fit_a_low_limit_are_all_taken() {
    let (mq, topic) = with_topic(json!({ "max.message.bytes": 131_072 })).await;
    mq.declare(&topic, "g").await.unwrap();
    mq.publish_all(&topic, vec!["x".repeat(10_000); 500]).await.into_result().unwrap();
    assert_eq!(mq.status(&topic, "g").await.unwrap().backlog(), 500);
    let too_large = QueueMessage::text("x".repeat(200_000));
    for message in [too_large.clone(), too_large.with_delay(Duration::from_secs(5))] {
        assert_eq!(mq.publish(&topic, message).await.unwrap_err().kind(), ErrorKind::TooLarge);
    }
}

#[tokio::test]
async fn a_compacted_topic_refuses_only_the_messages_without_a_key_delayed_ones_too() {
    let (mq, topic) = with_topic(json!({ "cleanup.policy": "compact" })).await;
    let delayed = QueueMessage::text("x").with_delay(Duration::from_secs(9));
    assert_eq!(mq.publish(&topic, delayed).await.unwrap_err().kind(), ErrorKind::InvalidMessage);

    let publishes = (0..400).map(|number| {
        let message = QueueMessage::text("x");
        let message = if number == 200 { message } else { message.with_key(number.to_string()) };
        mq.publish(&topic, message).into_future()
    });
    let outcomes = futures::future::join_all(publishes).await;
    assert_eq!((0..400).filter(|&number| outcomes[number].is_err()).collect::<Vec<_>>(), [200]);
}

#[tokio::test]
async fn a_delayed_message_that_its_topic_has_come_to_refuse_holds_up_no_commit() {
    let (mq, topic) = with_topic(json!({})).await;
    // The first delayed message makes the delay topic, which may take longer than a short delay.
    mq.publish(&topic, QueueMessage::text("x").with_delay(Duration::from_secs(3600))).await.unwrap();
    let delayed = |body: String| QueueMessage::text(body).with_delay(Duration::from_secs(5));
    mq.publish_all(&topic, ["x".repeat(50_000), "small".into()].map(delayed)).await.into_result().unwrap();
    peer("configure", json!({ "topic": topic, "settings": { "max.message.bytes": "20000" } })).await;

    let member = Reader::start(mq.subscribe(&topic, "g")).await;
    member.gets(["small"]).await;
    let relay = json!({ "group": format!("{topic}..delay..relay") });
    eventually("the relay is past both", || async {
        peer("commits", relay.clone()).await.as_array().unwrap().contains(&json!(2))
    })
    .await;
}

#[tokio::test]
async fn a_derived_topic_that_would_drop_messages_is_refused() {
    let (mq, topic) = with_topic(json!({})).await;
    let (short, compacted) = (json!({ "retention.ms": 60_000 }), json!({ "cleanup.policy": "compact" }));
    peer("create", json!({ "topic": format!("{topic}..delay"), "partitions": 15, "settings": short })).await;
    peer("create", json!({ "topic": format!("{topic}..g.dlq"), "partitions": 1, "settings": compacted }))
        .await;

    let delayed = QueueMessage::text("x").with_delay(Duration::from_secs(3600));
    let refusal = mq.publish(&topic, delayed).await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::Conflict && refusal.message().contains("retention.ms"), "{refusal}");
    let refusal = mq.declare(&topic, "g").await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::Conflict && refusal.message().contains("compact"), "{refusal}");
}
