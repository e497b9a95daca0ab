use anymq::{ErrorKind, QueueMessage};
use anymq_integration::{Broker, program::*};
use serde_json::json;

use crate::amqp::virtual_host::VirtualHost;

const NAMED_QUEUE: &str = "[topics.t.amqp]\nexchange = ''\nrouting_key = 'q'\nqueues = { g = 'q' }";

async fn with_named_queue(kind: &str) -> (VirtualHost, anymq::Mq) {
    let host = VirtualHost::create();
    let queue = json!({ "queue": "q", "durable": true, "arguments": { "x-queue-type": kind } });
    host.pika(json!([["queue_declare", queue]])).await;
    let mq = connect(&(host.toml() + NAMED_QUEUE)).await;
    (host, mq)
}

#[tokio::test]
async fn a_named_stream_is_refused_at_the_start() {
    let (_host, mq) = with_named_queue("stream").await;
    let refusals = [
        mq.subscribe("t", "g").start(async |_| Ok(())).await.unwrap_err(),
        mq.declare("t", "g").await.unwrap_err(),
        mq.migrate("t", "g", &connect("backend = 'memory'").await).await.unwrap_err(),
    ];
    for refusal in refusals {
        assert!(
            refusal.kind() == ErrorKind::Unsupported && refusal.message().contains("stream"),
            "{refusal}"
        );
    }
}

#[tokio::test]
async fn short_visits_to_a_named_quorum_queue_do_not_use_up_its_delivery_limit() {
    for ordered in [false, true] {
        let (_host, mq) = with_named_queue("quorum").await;
        mq.publish_all("t", bodies("m", 60)).await.into_result().unwrap();
        for _ in 0..25 {
            let visit = mq.subscribe("t", "g").ordered(ordered).limit(1).start(async |_| Ok(()));
            let visit = visit.await.unwrap();
            let ended = tokio::time::timeout(std::time::Duration::from_secs(60), visit.closed()).await;
            ended.expect("a message is left").unwrap();
        }
        Reader::start(mq.subscribe("t", "g").ordered(ordered)).await.seen.at_least(35).await;
    }
}

#[tokio::test]
async fn native_properties_and_the_first_routing_key_outlast_a_retry_and_a_redrive() {
    let host = VirtualHost::create();
    let table = "[topics.t.amqp]\nexchange = 'amq.topic'\nrouting_key = 'order.*.paid'";
    let mq = connect(&(host.toml() + table)).await;
    mq.declare("t", "g").await.unwrap();
    let sent = json!({
        "exchange": "amq.topic", "routing_key": "order.eu17.paid", "body": "x",
        "content_encoding": "gzip", "type": "OrderPaid", "cluster_id": "c", "priority": 200,
    });
    host.pika(json!([["publish", sent]])).await;

    let attempts = fail_and_redrive(&mq, "t", "g").await;
    for message in &attempts {
        let seen =
            ["amqp-routing-key", "amqp-content-encoding", "amqp-type"].map(|name| message.header(name));
        assert_eq!(seen, ["order.eu17.paid", "gzip", "OrderPaid"].map(Some));
        assert_eq!(message.headers(), attempts[0].headers());
    }
    mq.publish("t", attempts[2].clone()).await.unwrap();
    let native = host.pika(json!([["get", { "queue": "t..g" }]])).await;
    for property in ["content_encoding", "type", "cluster_id", "priority"] {
        assert_eq!(native[property], sent[property], "{property}");
    }
}

#[tokio::test]
async fn a_handler_answers_a_native_caller_on_its_own_queue_or_by_direct_reply() {
    let (host, mq) = with_named_queue("classic").await;
    let replier = mq.clone();
    let handler = move |delivery: anymq::Delivery| {
        let answer = QueueMessage::text(delivery.message().decode_text().unwrap().to_uppercase());
        let replying = replier.reply(delivery.message(), answer);
        async { Ok(replying.await.map(drop)?) }
    };
    let _server = mq.subscribe("t", "g").start(handler).await.unwrap();
    for reply_to in ["", "réponses: 1", "amq.rabbitmq.reply-to"] {
        let answer = host.pika(json!([["call", { "queue": "q", "reply_to": reply_to, "body": "hi" }]])).await;
        assert_eq!(answer, json!({ "body": "HI", "correlation_id": "c-1" }), "{reply_to}");
    }
}

#[tokio::test]
async fn the_options_of_a_native_url_are_taken() {
    let url = Broker::Amqp.url() + "?heartbeat=30&connection_timeout=5000&channel_max=100";
    connect(&Broker::Amqp.toml_at(&url)).await.health().await.unwrap();
}
