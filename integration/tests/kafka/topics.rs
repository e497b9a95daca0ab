//! Creating, joining and losing topics.

use anymq_core::{ErrorKind, Group, GroupSpec, QueueMessage, Resource, Start, Topic, settings::Section};
use anymq_integration::unique;
use serde_json::json;
use tokio::time::timeout;

use super::support::*;

#[tokio::test]
async fn each_kind_of_topic_is_created_with_its_layout() {
    let (kafka, spec) = (Kafka::new().await, group("layout"));
    let letters = spec.dead_letters().unwrap();
    let week = 7 * 86_400_000;
    for (topic, partitions, retention_ms) in
        [(spec.topic(), 4, week), (letters.topic(), 1, -1), (&spec.topic().control(), 1, 3_600_000)]
    {
        kafka.0.declare(&Resource::Topic(topic.clone())).await.unwrap();
        let layout = peer("describe", json!({ "topic": topic.as_str() })).await;
        assert_eq!(layout, json!({ "partitions": partitions, "retention_ms": retention_ms }));
    }
}

/// The broker lists a new topic while it is still making the partitions, and many of them take it a while.
#[tokio::test]
async fn a_large_batch_that_creates_its_topic_is_stored_whole() {
    let kafka = Kafka::with(json!({ "partitions": 16 })).await;
    for _ in 0..5 {
        let spec = group("fresh").with_start(Start::Earliest);
        kafka.publish(spec.topic(), numbered(0..4000)).await;
        kafka.declare(&spec).await.unwrap();
        assert_eq!(kafka.0.backlog(&spec).await.unwrap(), 4000);
        kafka.remove_topic(spec.topic()).await;
    }
}

#[tokio::test]
async fn a_name_that_differs_only_in_dots_and_underscores_is_a_conflict() {
    let (kafka, stem) = (Kafka::single().await, unique("collide"));
    let [dotted, other] = [".b", "_b"].map(|end| Topic::new(&format!("{stem}{end}")).unwrap());
    kafka.publish(&dotted, numbered(0..1)).await;
    let error = kafka.try_publish(&other, numbered(0..1)).await.remove(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Conflict);
    assert!(error.message().contains(dotted.as_str()), "{error}");
}

#[tokio::test]
async fn with_creation_off_a_missing_topic_is_not_found_and_stays_missing() {
    let kafka = Kafka::connect(&settings(json!({})).with_create_topics(false)).await.unwrap();
    let spec = group("missing");
    let delayed = QueueMessage::text("0").with_deliver_at_ms(anymq_core::now_ms() + 60_000);
    let errors = [
        kafka.try_publish(spec.topic(), numbered(0..1)).await.remove(0).unwrap_err(),
        kafka.try_publish(spec.topic(), vec![delayed]).await.remove(0).unwrap_err(),
        kafka.0.subscribe(&spec).await.err().unwrap(),
    ];
    for error in errors {
        assert!(error.kind() == ErrorKind::NotFound && error.message().contains("create_topics"), "{error}");
    }
    assert!(peer("describe", json!({ "topic": spec.topic().as_str() })).await.is_null());

    peer("create", json!({ "topic": spec.topic().as_str(), "partitions": 2 })).await;
    kafka.declare(&spec.dead_letters().unwrap()).await.unwrap();
    let member = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..1)).await;
    assert_eq!(numbers(&take(&*member, 1).await), [0]);
}

#[tokio::test]
async fn a_foreign_topic_and_group_are_taken_over_where_they_stand_and_handed_back() {
    let (physical, theirs) = (unique("ORDERS"), unique("billing service"));
    peer("create", json!({ "topic": physical, "partitions": 1 })).await;
    let records: Vec<_> = (0..4).map(|n| json!({ "value": n.to_string() })).collect();
    peer("produce", json!({ "topic": physical, "batches": [{ "records": records }] })).await;
    peer("consume", json!({ "topic": physical, "group": theirs, "count": 2 })).await;

    let table = Section::new(json!({ "topic": physical, "groups": { "billing": theirs } }));
    let settings = settings(json!({})).with_create_topics(false).with_topic("order.created", table);
    let kafka = Kafka::connect(&settings).await.unwrap();
    let spec = GroupSpec::durable(Topic::new("order.created").unwrap(), Group::new("billing").unwrap());
    let member = kafka.subscribe(&spec.clone().with_ordered(true)).await;
    assert_eq!(number(&handle(&*member, 1).await[0]), 2);
    member.close().await.unwrap();
    kafka.publish(spec.topic(), numbered(4..5)).await;

    let rest = peer("consume", json!({ "topic": physical, "group": theirs, "count": 2 })).await;
    assert_eq!([&rest[0]["value"], &rest[1]["value"]], ["3", "4"]);
}

#[tokio::test]
async fn a_topic_that_was_deleted_here_or_elsewhere_is_made_again_by_the_next_publish() {
    let (kafka, other, topic) = (Kafka::new().await, Kafka::new().await, topic("again"));
    for remover in [&kafka, &other] {
        kafka.publish(&topic, numbered(0..8)).await;
        remover.remove_topic(&topic).await;
    }
    kafka.publish(&topic, numbered(0..8)).await;
    other.remove_topic(&topic).await;

    let spec = GroupSpec::durable(topic.clone(), Group::new("g").unwrap());
    other.declare(&spec).await.unwrap();
    kafka.publish(&topic, numbered(0..8)).await;
    assert_eq!(other.0.backlog(&spec).await.unwrap(), 8);
}

#[tokio::test]
async fn a_message_that_was_sent_before_its_topic_was_found_missing_may_be_stored() {
    let publisher = Kafka::connect(&settings(json!({})).with_create_topics(false)).await.unwrap();
    let (owner, topic) = (Kafka::single().await, topic("vanishing"));
    owner.0.declare(&Resource::Topic(topic.clone())).await.unwrap();
    publisher.publish(&topic, numbered(0..1)).await;
    owner.remove_topic(&topic).await;

    // A busy broker goes on taking records for a moment.
    let mut receipt = Ok(());
    eventually(async || {
        receipt = publisher.try_publish(&topic, numbered(1..2)).await.remove(0);
        receipt.is_err()
    })
    .await;
    let sent = receipt.unwrap_err();
    assert_eq!((sent.kind(), sent.may_be_stored()), (ErrorKind::NotFound, true), "{sent}");
    let unsent = publisher.try_publish(&topic, numbered(2..3)).await.remove(0).unwrap_err();
    assert_eq!((unsent.kind(), unsent.may_be_stored()), (ErrorKind::NotFound, false), "{unsent}");
}

#[tokio::test]
async fn a_consumer_whose_topic_is_deleted_ends_with_a_temporary_error() {
    let (kafka, spec) = (Kafka::single().await, group("deleted"));
    for spec in [spec.clone(), GroupSpec::broadcast(spec.topic().clone())] {
        let consumer = kafka.subscribe(&spec).await;
        kafka.remove_topic(spec.topic()).await;
        assert!(timeout(PATIENCE, consumer.receive(1)).await.unwrap().unwrap_err().is_temporary());
        consumer.close().await.unwrap();
    }
}

#[tokio::test]
async fn the_largest_message_fits_and_one_beyond_the_client_stops_its_key() {
    let (kafka, spec) = (Kafka::single().await, group("large"));
    let member = kafka.subscribe(&spec).await;
    let largest = QueueMessage::new(vec![7; settings(json!({})).max_message_bytes()]);
    let keyed = |key, size| QueueMessage::new(vec![0; size]).with_key(key);
    let batch = vec![largest.clone(), keyed("a", 2_000_000), keyed("a", 1), keyed("b", 2)];
    let receipts = kafka.try_publish(spec.topic(), batch).await;
    let kinds: Vec<_> = receipts.into_iter().map(|receipt| receipt.err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::TooLarge), Some(ErrorKind::TooLarge), None]);
    let received = handle(&*member, 2).await;
    assert!(received[0].body() == largest.body() && received[1].key() == Some("b"));
}

#[tokio::test]
async fn what_the_broker_can_never_do_is_a_configuration_error() {
    let error = Kafka::connect(&settings(json!({})).with_max_message_bytes(4 << 20)).await.err().unwrap();
    assert!(error.kind() == ErrorKind::Config && error.message().contains("message.max.bytes"), "{error}");

    let error =
        Kafka::with(json!({ "replication": 99 })).await.declare(&group("replicas")).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Config && error.message().contains("replication"), "{error}");

    let kafka = Kafka::with(json!({ "session_timeout": "2s" })).await;
    let error = kafka.0.subscribe(&group("session")).await.err().unwrap();
    assert!(error.kind() == ErrorKind::Config && error.message().contains("session_timeout"), "{error}");
}
