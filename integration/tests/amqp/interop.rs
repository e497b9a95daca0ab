//! Both directions against pika.

use std::time::Duration;

use anymq_core::{GroupSpec, QueueMessage, now_ms};
use anymq_integration::unique;
use serde_json::{Value, json};

use super::support::*;

/// Has pika publish to a group's topic with these properties.
async fn pika_publishes(spec: &GroupSpec, mut properties: Value) {
    let place = json!({ "exchange": "anymq", "routing_key": spec.topic().as_str(), "body": "from pika" });
    properties.as_object_mut().unwrap().extend(place.as_object().unwrap().clone());
    pika(json!([["publish", properties]])).await;
}

async fn pika_gets(spec: &GroupSpec) -> Value {
    pika(json!([["get", { "queue": queue_of(spec) }]])).await
}

#[tokio::test]
async fn pika_finds_our_properties_in_the_native_fields() {
    let (client, spec) = (Client::new().await, group("to-pika"));
    client.declare(&spec).await.unwrap();
    let message = QueueMessage::json(&[1]).unwrap().with_message_id("m-1").with_correlation_id("c-1");
    let message = message.with_reply_to("replies").with_app_id("orders").with_timestamp_ms(1_700_000_000_123);
    let message =
        message.with_priority(7).with_ttl(Duration::from_secs(600)).with_header("x-trace-id", "t-1");
    client.send(spec.topic(), [message, QueueMessage::text("plain").with_persistent(false)]).await;

    let got = pika_gets(&spec).await;
    let wanted = json!({
        "body": "[1]", "content_type": "application/json", "message_id": "m-1", "correlation_id": "c-1",
        "reply_to": "replies", "app_id": "orders", "timestamp": 1_700_000_000, "priority": 7, "delivery_mode": 2,
    });
    for (name, value) in wanted.as_object().unwrap() {
        assert_eq!(&got[name], value, "{name}");
    }
    assert!((540_000..=600_000).contains(&got["expiration"].as_str().unwrap().parse::<u32>().unwrap()));
    assert_eq!(got["headers"]["x-trace-id"], "t-1");
    assert_eq!(pika_gets(&spec).await["delivery_mode"], 1);
    client.finish().await;
}

#[tokio::test]
async fn we_read_the_native_fields_that_pika_sets() {
    let (client, spec, before) = (Client::new().await, group("from-pika"), now_ms());
    let consumer = client.subscribe(&spec).await;
    let properties = json!({
        "content_type": "text/plain", "message_id": "m-1", "correlation_id": "c-1", "reply_to": "replies",
        "app_id": "legacy", "timestamp": 1_700_000_000, "priority": 200, "delivery_mode": 2, "expiration": "600000",
        "content_encoding": "identity", "type": "note", "headers": { "x-trace-id": "t-1" },
    });
    pika_publishes(&spec, properties).await;

    let got = next(&*consumer).await;
    let expires_at = got.expires_at_ms().unwrap();
    assert!((before..=now_ms()).contains(&(expires_at - 600_000)));
    let wanted = QueueMessage::text("from pika").with_content_type("text/plain").with_message_id("m-1");
    let wanted = wanted.with_correlation_id("c-1").with_reply_to("replies").with_app_id("legacy");
    let wanted = wanted.with_timestamp_ms(1_700_000_000_000).with_priority(9).with_expires_at_ms(expires_at);
    let wanted = wanted.with_header("amqp-content-encoding", "identity").with_header("amqp-type", "note");
    assert_eq!(got, wanted.with_header("amqp-priority", "200").with_header("x-trace-id", "t-1"));
    client.finish().await;
}

#[tokio::test]
async fn a_bare_message_gets_an_id_and_nothing_else() {
    let (client, spec) = (Client::new().await, group("bare"));
    let consumer = client.subscribe(&spec).await;
    pika_publishes(&spec, json!({})).await;
    let got = next(&*consumer).await;
    assert!(!got.message_id().is_empty());
    assert_eq!(got, QueueMessage::text("from pika").with_persistent(false).with_message_id(got.message_id()));
    client.finish().await;
}

#[tokio::test]
async fn typed_headers_read_as_json_and_go_back_with_their_types() {
    let (client, spec, onward) = (Client::new().await, group("typed"), group("onward"));
    let consumer = client.subscribe(&spec).await;
    client.declare(&onward).await.unwrap();
    let headers = json!({
        "int": -7, "long": 1u64 << 40, "yes": true, "void": null, "list": [1, "a"], "table": { "k": [false] },
        "bytes": { "$hex": "ff00" }, "price": { "$decimal": "1.25" }, "at": { "$seconds": 1_700_000_000 },
    });
    pika_publishes(&spec, json!({ "headers": headers })).await;

    let got = next(&*consumer).await;
    let shown =
        ["int", "long", "yes", "void", "list", "table", "price", "at"].map(|name| got.header(name).unwrap());
    assert_eq!(shown.join(" "), r#"-7 1099511627776 true null [1,"a"] {"k":[false]} 1.25 1700000000"#);
    assert_eq!(got.headers().get("bytes").unwrap().as_bytes(), [0xFF, 0]);

    client.send(onward.topic(), [got]).await;
    let mut back = pika_gets(&onward).await["headers"].take();
    back.as_object_mut().unwrap().retain(|name, _| !name.starts_with("anymq-"));
    assert_eq!(back, headers);
    client.finish().await;
}

#[tokio::test]
async fn a_binary_correlation_id_is_delivered_and_stops_nothing() {
    let (client, spec) = (Client::new().await, group("binary"));
    let consumer = client.subscribe(&spec).await;
    pika_publishes(&spec, json!({ "correlation_id": { "$hex": "61ff62" } })).await;
    client.send(spec.topic(), ["next"]).await;
    let got = next(&*consumer).await;
    assert_eq!((got.correlation_id(), got.body()), (Some("a?b"), &b"from pika"[..]));
    assert_eq!(texts(&*consumer, 1).await, ["next"]);
    client.finish().await;
}

#[tokio::test]
async fn headers_named_cc_and_bcc_route_nothing() {
    let (client, spec, bystander) = (Client::new().await, group("cc"), group("bystander"));
    let (consumer, watcher) = (client.subscribe(&spec).await, client.subscribe(&bystander).await);
    let routes = json!([bystander.topic().as_str()]);
    pika_publishes(&spec, json!({ "headers": { "CC": routes } })).await;
    assert_eq!(texts(&*watcher, 1).await, ["from pika"]);

    let again = seal(next(&*consumer).await.with_header("BCC", unique("text")));
    client.send(spec.topic(), [again.clone()]).await;
    assert_eq!(next(&*consumer).await, again);
    client.send(bystander.topic(), ["only this"]).await;
    assert_eq!(texts(&*watcher, 1).await, ["only this"]);
    client.finish().await;
}
