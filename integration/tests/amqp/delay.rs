//! The delay ladder.

use std::time::Duration;

use anymq_core::{GroupSpec, MAX_DELAY, QueueMessage, Resource, now_ms, settings::Section};
use anymq_integration::unique;
use serde_json::json;

use super::support::*;

fn after(millis: u64) -> QueueMessage {
    QueueMessage::text(millis.to_string()).with_delay(Duration::from_millis(millis))
}

#[tokio::test]
async fn a_short_delay_overtakes_a_long_one_and_the_ladder_leaves_no_trace() {
    for client in Client::of_each_queue_type().await {
        let spec = group("ladder");
        let consumer = client.subscribe(&spec).await;
        client.send(spec.topic(), [after(600_000)]).await;
        let sent = seal(after(1950).with_ttl(Duration::from_secs(300)).with_header("x-death", "mine"));
        client.send(spec.topic(), [sent.clone()]).await;
        assert_eq!(next(&*consumer).await, sent);
        assert!(now_ms() + 128 >= sent.deliver_at_ms().unwrap());
        client.finish().await;
    }
}

#[tokio::test]
async fn the_longest_delay_is_held_and_blocks_nothing() {
    let (client, spec) = (Client::new().await, group("longest"));
    let consumer = client.subscribe(&spec).await;
    let longest = QueueMessage::text("never").with_delay(MAX_DELAY).with_persistent(false);
    client.send(spec.topic(), [longest, after(400)]).await;
    assert_eq!(texts(&*consumer, 1).await, ["400"]);
    client.finish().await;
}

#[tokio::test]
async fn delayed_messages_that_nobody_takes_do_not_clog_a_quorum_ladder() {
    let (client, spec) = (Client::with(settings(json!({ "queue_type": "quorum" }))).await, group("clog"));
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), [after(250)]).await;
    next(&*consumer).await;
    client.send(group("nobody").topic(), (0..200).map(|_| after(250))).await;
    client.send(spec.topic(), [after(250)]).await;
    assert_eq!(texts(&*consumer, 1).await, ["250"]);
    client.finish().await;
}

#[tokio::test]
async fn a_delay_keeps_the_routing_key_on_a_foreign_exchange_and_on_the_default_one() {
    let (exchange, queue) = (unique("x"), unique("q"));
    pika(json!([
        ["exchange_declare", { "exchange": exchange, "exchange_type": "topic" }],
        ["queue_declare", { "queue": queue, "durable": true }],
        ["queue_bind", { "queue": queue, "exchange": exchange, "routing_key": "order.*" }],
    ]))
    .await;
    for (exchange, key) in [(exchange.as_str(), "order.created"), ("", queue.as_str())] {
        let spec = group("foreign");
        let table = Section::new(json!({ "exchange": exchange, "routing_key": key }));
        let client = Client::with(settings(json!({})).with_topic(spec.topic().as_str(), table)).await;
        client.send(spec.topic(), [after(1000)]).await;
        let got = pika(json!([["get", { "queue": queue }]])).await;
        assert_eq!((&got["body"], &got["routing_key"]), (&json!("1000"), &json!(key)));
    }
    pika(json!([["queue_delete", { "queue": queue }], ["exchange_delete", { "exchange": exchange }]])).await;
}

/// A queue on the topic of `spec` that takes one message, and rejects all further ones.
pub(super) async fn bind_a_full_queue(client: &Client, spec: &GroupSpec) -> String {
    client.declare(spec).await.unwrap();
    let full = unique("full");
    let arguments = json!({ "x-max-length": 1, "x-overflow": "reject-publish" });
    pika(json!([
        ["queue_declare", { "queue": full, "durable": true, "arguments": arguments }],
        ["queue_bind", { "queue": full, "exchange": "anymq", "routing_key": spec.topic().as_str() }],
    ]))
    .await;
    client.send(spec.topic(), ["filling"]).await;
    full
}

#[tokio::test]
async fn a_full_queue_holds_up_the_delays_of_its_own_topic_alone() {
    let (client, stuck, other) = (Client::new().await, group("stuck"), group("other"));
    let full = bind_a_full_queue(&client, &stuck).await;
    client.send(stuck.topic(), (0..100).map(|_| after(1000))).await;
    until(async || client.queue.backlog(&stuck).await.unwrap() > 32).await;

    let consumer = client.subscribe(&other).await;
    client.send(other.topic(), [after(1000)]).await;
    assert_eq!(texts(&*consumer, 1).await, ["1000"]);
    pika(json!([["queue_delete", { "queue": full }]])).await;
    client.queue.remove(&Resource::Topic(stuck.topic().clone())).await.unwrap();
    client.finish().await;
}

#[tokio::test]
async fn a_delayed_message_keeps_its_priority_in_a_classic_queue() {
    let (client, spec) = (Client::new().await, group("urgent"));
    client.declare(&spec).await.unwrap();
    client.send(spec.topic(), [QueueMessage::text("plain"), after(3000).with_priority(7)]).await;
    client.await_backlog(&spec, 2).await;
    assert_eq!(texts(&*client.subscribe(&spec).await, 2).await, ["3000", "plain"]);
    client.finish().await;
}
