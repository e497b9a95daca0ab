//! The delay topic and its relay.

use anymq_core::{Group, GroupSpec, QueueMessage, now_ms};
use serde_json::json;

use super::support::*;

fn due_in(milliseconds: u64, number: usize) -> QueueMessage {
    QueueMessage::text(number.to_string()).with_deliver_at_ms(now_ms() + milliseconds)
}

fn assert_not_early(message: &QueueMessage) {
    assert!(now_ms() + 1000 >= message.deliver_at_ms().unwrap(), "{message:?} came at {}", now_ms());
}

#[tokio::test]
async fn a_subscriber_notices_a_delay_topic_that_another_connection_makes_and_relays_through_tiers() {
    let (publisher, kafka, spec) = (Kafka::new().await, Kafka::single().await, group("notice"));
    let _unrelated = kafka.subscribe(&GroupSpec::broadcast(topic("unrelated"))).await;
    let listener = kafka.subscribe(&GroupSpec::broadcast(spec.topic().clone())).await;
    let delay_topic = json!({ "topic": format!("{}..delay", spec.topic()) });
    assert!(peer("describe", delay_topic.clone()).await.is_null());

    let message =
        due_in(4000, 0).with_message_id("m").with_timestamp_ms(1).with_key("k").with_header("h", "v");
    publisher.publish(spec.topic(), vec![message.clone()]).await;
    assert_eq!(handle(&*listener, 1).await[0], message);
    assert_not_early(&message);
    assert_eq!(peer("describe", delay_topic).await, json!({ "partitions": 15, "retention_ms": -1 }));
}

#[tokio::test]
async fn a_hundred_thousand_due_in_an_hour_hold_back_nothing() {
    let (kafka, spec) = (Kafka::single().await, group("hour"));
    let member = kafka.subscribe(&spec).await;
    for _ in 0..10 {
        kafka.publish(spec.topic(), vec![due_in(3_600_000, 9); 10_000]).await;
    }
    kafka.publish(spec.topic(), vec![due_in(2000, 1), QueueMessage::text("0")]).await;
    let received = take(&*member, 2).await;
    assert_eq!(numbers(&received).into_iter().sum::<usize>(), 1);
    member.close().await.unwrap();
    kafka.remove_topic(spec.topic()).await;
    assert!(peer("describe", json!({ "topic": format!("{}..delay", spec.topic()) })).await.is_null());
}

#[tokio::test]
async fn a_waiting_message_outlives_its_publisher_and_relay_and_a_relayed_one_does_not_come_again() {
    let (kafka, spec) = (Kafka::single().await, group("restart"));
    let member = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), vec![due_in(1000, 0), due_in(6000, 1)]).await;
    assert_eq!(number(&handle(&*member, 1).await[0]), 0);
    member.close().await.unwrap();
    kafka.0.close().await.unwrap();

    let kafka = Kafka::new().await;
    let message = handle(&*kafka.subscribe(&spec).await, 1).await.remove(0);
    assert_eq!(number(&message), 1);
    assert_not_early(&message);
}

#[tokio::test]
async fn subscribers_in_different_groups_relay_each_message_once_between_them() {
    let (one, two, spec) = (Kafka::single().await, Kafka::single().await, group("once"));
    let second = GroupSpec::durable(spec.topic().clone(), Group::new("h").unwrap());
    let members = [one.subscribe(&spec).await, two.subscribe(&second).await];
    let batch = (0..20).map(|n| due_in(1000 + n as u64 * 100, n)).chain([due_in(6000, 20)]);
    one.publish(spec.topic(), batch.collect()).await;
    for member in &members {
        let mut received = numbers(&take(&**member, 21).await);
        received.sort_unstable();
        assert_eq!(received, Vec::from_iter(0..21));
    }
    assert_eq!(one.0.backlog(&spec).await.unwrap(), 21);
}
