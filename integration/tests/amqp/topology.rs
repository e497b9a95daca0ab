//! Joining what exists, conflicts, and `create_topics = false`.

use anymq::{HandlerError, MessageQueueFactory};
use anymq_core::{
    ErrorKind, Group, GroupSpec, QueueMessage, Resource, Settings, engine::Lifecycle, now_ms,
    settings::Section,
};
use anymq_integration::{Broker, unique};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::support::*;

fn mapped(spec: &GroupSpec, table: Value) -> Settings {
    settings(json!({})).with_topic(spec.topic().as_str(), Section::new(table))
}

#[tokio::test]
async fn an_existing_exchange_and_queue_are_used_as_they_are() {
    let (spec, exchange, queue) = (group("order.created"), unique("trace.direct"), unique("trace.orders"));
    let publish =
        json!(["publish", { "exchange": exchange, "routing_key": "order.created", "body": "theirs" }]);
    pika(json!([
        ["exchange_declare", { "exchange": exchange, "exchange_type": "direct", "auto_delete": true }],
        ["queue_declare", { "queue": queue, "durable": true, "arguments": { "x-max-length": 99 } }],
        ["queue_bind", { "queue": queue, "exchange": exchange, "routing_key": "order.created" }],
        publish,
    ]))
    .await;
    let table = json!({ "exchange": exchange, "routing_key": "order.created", "queues": { "g": queue } });
    let client = Client::with(mapped(&spec, table).with_create_topics(false)).await;
    let joined = client.queue.subscribe(&spec).await.unwrap();
    let added = client.subscribe(&GroupSpec::durable(spec.topic().clone(), Group::new("new").unwrap())).await;
    client.send(spec.topic(), ["ours"]).await;
    assert_eq!(texts(&*joined, 2).await, ["theirs", "ours"]);
    assert_eq!(texts(&*added, 1).await, ["ours"]);

    let removal = client.queue.remove(&Resource::Group(spec.clone())).await;
    let keeping = client.queue.declare(&Resource::Group(spec.with_dead_letter_expired(true))).await;
    assert_eq!([removal, keeping].map(|refused| refused.unwrap_err().kind()), [ErrorKind::Unsupported; 2]);
    client.finish().await;
    pika(json!([["queue_delete", { "queue": queue }]])).await;
}

#[tokio::test]
async fn a_missing_exchange_is_created_only_when_its_type_is_given() {
    for kind in ["direct", "topic", "fanout", "headers"] {
        let (spec, exchange) = (group("typed"), unique("x"));
        let error = Client::with(mapped(&spec, json!({ "exchange": exchange }))).await.declare(&spec).await;
        let error = error.unwrap_err();
        assert!(error.kind() == ErrorKind::NotFound && error.message().contains("exchange_type"), "{error}");

        let client =
            Client::with(mapped(&spec, json!({ "exchange": exchange, "exchange_type": kind }))).await;
        let consumer = client.subscribe(&spec).await;
        client.send(spec.topic(), [kind]).await;
        assert_eq!(texts(&*consumer, 1).await, [kind]);
        client.finish().await;
        pika(json!([
            ["exchange_declare", { "exchange": exchange, "exchange_type": kind, "durable": true }],
            ["exchange_delete", { "exchange": exchange }],
        ]))
        .await;
    }
}

#[tokio::test]
async fn without_topic_creation_whatever_is_missing_is_not_found() {
    let (creator, spec) = (Client::new().await, group("strict"));
    creator.queue.declare(&Resource::Topic(spec.topic().clone())).await.unwrap();
    let no_exchange = json!({ "exchange": unique("x"), "exchange_type": "topic" });
    for table in [json!({}), no_exchange, json!({ "exchange": "amq.topic", "queues": { "g": unique("q") } })]
    {
        let client = Client::with(mapped(&spec, table).with_create_topics(false)).await;
        let publish = client.try_send_one(spec.topic(), "x").await.unwrap_err();
        for error in [publish, client.queue.subscribe(&spec).await.err().unwrap()] {
            assert!(
                error.kind() == ErrorKind::NotFound && error.message().contains("create_topics"),
                "{error}"
            );
        }
    }
    creator.declare(&spec).await.unwrap();
    let client = Client::with(settings(json!({})).with_create_topics(false)).await;
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), ["declared"]).await;
    assert_eq!(texts(&*consumer, 1).await, ["declared"]);
    client.finish().await;
    creator.finish().await;
}

#[tokio::test]
async fn a_conflicting_declare_fails_alone_and_says_what_differs() {
    let [classic, quorum] = Client::of_each_queue_type().await;
    let spec = group("conflict");
    let consumer = classic.subscribe(&spec).await;
    let ordered = spec.clone().with_ordered(true);
    let (refused, ()) = tokio::join!(classic.declare(&ordered), classic.send(spec.topic(), numbers(0..100)));
    assert_eq!(refused.unwrap_err().message(), ordered.conflict().message());
    let error = quorum.declare(&spec).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Conflict && error.message().contains("queue_type"), "{error}");
    assert_eq!(texts(&*consumer, 100).await, numbers(0..100));
    classic.finish().await;
}

#[tokio::test]
async fn a_topic_may_start_with_the_prefix_that_the_broker_reserves() {
    let (client, spec) = (Client::new().await, group("amq.orders"));
    let consumers =
        [client.subscribe(&spec).await, client.subscribe(&GroupSpec::broadcast(spec.topic().clone())).await];
    client.send(spec.topic(), ["x"]).await;
    for consumer in consumers {
        assert_eq!(texts(&*consumer, 1).await, ["x"]);
    }
    client.finish().await;
}

#[tokio::test]
async fn a_topic_on_the_default_exchange_reaches_its_one_queue() {
    let (spec, queue) = (group("default"), unique("q"));
    let table = json!({ "exchange": "", "routing_key": queue, "queues": { "g": queue } });
    let client = Client::with(mapped(&spec, table)).await;
    let consumer = client.queue.subscribe(&spec).await.unwrap();
    client.send(spec.topic(), ["x"]).await;
    assert_eq!(texts(&*consumer, 1).await, ["x"]);
    let broadcast = GroupSpec::broadcast(spec.topic().clone());
    assert_eq!(client.queue.subscribe(&broadcast).await.err().unwrap().kind(), ErrorKind::Config);
    pika(json!([["queue_delete", { "queue": queue }]])).await;
}

#[tokio::test]
async fn a_joined_queue_that_the_route_misses_refuses_a_publish_and_gets_its_redriven_letters() {
    let (topic, queue) = (unique("unbound"), unique("q"));
    pika(json!([
        ["queue_declare", { "queue": queue, "durable": true }],
        ["publish", { "exchange": "", "routing_key": queue, "body": "theirs" }],
    ]))
    .await;
    let toml = format!("{}[topics.{topic}.amqp]\nqueues = {{ g = {queue:?} }}", Broker::Amqp.toml());
    let mq = MessageQueueFactory::new().create(&toml.parse().unwrap()).await.unwrap();
    let error = mq.publish(&topic, "unroutable").await.unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.message().contains("`routing_key`"), "{error}");

    let failing = mq.subscribe(&topic, "g").limit(1).start(async |_| Err(HandlerError::permanent("no")));
    timeout(PATIENCE, failing.await.unwrap().closed()).await.unwrap().unwrap();
    assert_eq!(mq.dead_letters(&topic, "g").redrive().await.unwrap(), 1);
    assert_eq!(pika(json!([["get", { "queue": queue }]])).await["body"], "theirs");
    mq.shutdown().await.unwrap();
    let letters = format!("{topic}..g.dlq..hold");
    pika(json!([["queue_delete", { "queue": queue }], ["queue_delete", { "queue": letters }]])).await;
}

#[tokio::test]
async fn a_message_for_one_group_reaches_its_queue_alone_also_after_a_delay_or_fails() {
    let (spec, queue) = (group("direct"), unique("q"));
    pika(json!([["queue_declare", { "queue": queue, "durable": true }]])).await;
    let client = Client::with(mapped(&spec, json!({ "queues": { "g": queue } }))).await;
    let joined = client.queue.subscribe(&spec).await.unwrap();
    let other = client.subscribe(&GroupSpec::durable(spec.topic().clone(), Group::new("h").unwrap())).await;
    let only = |group, text| seal(QueueMessage::text(text)).with_only_group(Some(group));
    let due = now_ms() + 2000;
    let batch = vec![only("g", "now"), only("gone", "refused"), only("g", "later").with_deliver_at_ms(due)];
    let receipts = client.try_send(spec.topic(), batch).await;
    let kinds: Vec<_> = receipts.into_iter().map(|receipt| receipt.err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::NotFound), None]);
    assert_eq!(texts(&*joined, 2).await, ["now", "later"]);
    client.send(spec.topic(), ["for all"]).await;
    assert_eq!(texts(&*other, 1).await, ["for all"]);
    client.finish().await;
    pika(json!([["queue_delete", { "queue": queue }]])).await;
}

#[tokio::test]
async fn the_admin_api_finds_no_risk_on_one_node_and_a_wrong_address_is_named() {
    let risks = async |admin_url: &str| {
        let client = Client::with(settings(json!({ "admin_url": admin_url }))).await;
        let risks = client.queue.cluster_risks().await;
        client.finish().await;
        risks
    };
    let right =
        std::env::var("ANYMQ_TEST_AMQP_ADMIN_URL").unwrap_or_else(|_| "http://127.0.0.1:15672".into());
    let closed = "http://127.0.0.1:1";
    assert!(risks(&format!("{closed}, {right}/")).await.unwrap().is_empty());
    for (wrong, kind) in
        [(closed.into(), ErrorKind::Unavailable), (format!("{right}/api"), ErrorKind::NotFound)]
    {
        let error = risks(&wrong).await.unwrap_err();
        assert!(error.kind() == kind && error.message().contains("`admin_url`"), "{error}");
    }
}
