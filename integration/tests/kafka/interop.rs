//! Both directions against confluent-kafka.

use std::collections::HashMap;

use anymq_core::{HeaderValue, QueueMessage, now_ms};
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn their_client_sees_our_key_payload_and_headers_as_they_are() {
    let (kafka, topic, before) = (Kafka::single().await, topic("ours"), now_ms());
    let message = QueueMessage::new(vec![0, 0xff])
        .with_message_id("m-1")
        .with_key("A1025")
        .with_tag("created")
        .with_timestamp_ms(5)
        .with_header("trace_id", "t-8848")
        .with_header("binary", vec![0xfe]);
    kafka.publish(&topic, vec![message, QueueMessage::default(), QueueMessage::text("").with_key("")]).await;

    let records = peer("consume", json!({ "topic": topic.as_str(), "count": 3 })).await;
    let native = |record: &Value| json!([record["key"], record["value"], record["headers"]]);
    let headers = json!({
        "anymq-id": "m-1", "anymq-tag": "created", "anymq-timestamp": "5", "trace_id": "t-8848", "binary": "\u{fe}",
    });
    assert_eq!(native(&records[0]), json!(["A1025", "\0\u{ff}", headers]));
    assert_eq!(native(&records[1]), json!([null, null, {}]));
    assert_eq!(native(&records[2]), json!(["", "", {}]));
    assert!(records[0]["timestamp"].as_u64().unwrap() >= before);
}

#[tokio::test]
async fn keys_go_to_the_partitions_that_javas_partitioner_picks() {
    let (kafka, topic) = (Kafka::new().await, topic("murmur"));
    let keys: Vec<_> = (0..20).map(|n| format!("key-{n}")).chain([String::new()]).collect();
    kafka.publish(&topic, keys.iter().map(|key| QueueMessage::text("x").with_key(key)).collect()).await;
    let records: Vec<_> = keys.iter().map(|key| json!({ "key": key })).collect();
    let batches = json!([{ "records": records, "options": { "partitioner": "murmur2" } }]);
    peer("produce", json!({ "topic": topic.as_str(), "batches": batches })).await;

    let mut partitions = HashMap::new();
    for record in peer("consume", json!({ "topic": topic.as_str(), "count": 42 })).await.as_array().unwrap() {
        assert_eq!(
            *partitions.entry(record["key"].clone()).or_insert(record["partition"].clone()),
            record["partition"]
        );
    }
    assert_eq!(partitions.len(), keys.len());
}

#[tokio::test]
async fn bare_records_tombstones_and_odd_headers_are_read_from_native_fields() {
    let (kafka, spec, time) = (Kafka::single().await, group("theirs"), now_ms() - 5000);
    let (member, topic) = (kafka.subscribe(&spec).await, spec.topic().as_str());
    let headers = json!([["null", null], ["binary", "\u{ff}"], ["twice", "1"], ["twice", "2"]]);
    let records = json!([
        { "value": "bare", "timestamp": time },
        { "key": "gone", "headers": [["why", "erased"]] },
        { "key": "", "value": "" },
        { "key": "\u{ff}", "value": "odd", "headers": headers },
    ]);
    peer("produce", json!({ "topic": topic, "batches": [{ "records": records }] })).await;

    let [bare, tombstone, empty, odd] = handle(&*member, 4).await.try_into().unwrap();
    assert_eq!(
        bare,
        QueueMessage::text("bare").with_message_id(format!("{topic}-0-0")).with_timestamp_ms(time)
    );
    assert_eq!(
        (tombstone.key(), tombstone.payload(), tombstone.header("why")),
        (Some("gone"), None, Some("erased"))
    );
    assert_eq!(empty.message_id(), format!("{topic}-0-2"));
    assert_eq!((empty.key(), empty.payload().map(|payload| payload.len())), (Some(""), Some(0)));
    assert_eq!((odd.key(), odd.header("null"), odd.header("twice")), (Some(r"\xff"), Some(""), Some("2")));
    assert_eq!(odd.headers().get("binary"), Some(&HeaderValue::from(vec![0xff])));
}

#[tokio::test]
async fn a_header_name_that_is_not_utf8_stops_nothing() {
    let (kafka, spec) = (Kafka::single().await, group("name"));
    let member = kafka.subscribe(&spec).await;
    kafka.publish(spec.topic(), numbered(0..1)).await;
    peer("produce_raw", json!({ "topic": spec.topic().as_str(), "header_name": "a\u{ff}", "value": "1" }))
        .await;
    kafka.publish(spec.topic(), numbered(2..3)).await;
    let received = take(&*member, 3).await;
    assert_eq!(numbers(&received), [0, 1, 2]);
    assert_eq!(received[1].0.header("a\u{fffd}"), Some("v"));
}

#[tokio::test]
async fn batches_in_every_compression_are_read() {
    let (kafka, spec) = (Kafka::single().await, group("codecs"));
    let member = kafka.subscribe(&spec).await;
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    let batches = codecs.map(|codec| {
        json!({ "records": vec![json!({ "value": codec.repeat(100) }); 10], "options": { "compression.type": codec } })
    });
    peer("produce", json!({ "topic": spec.topic().as_str(), "batches": batches })).await;
    for (index, message) in handle(&*member, 40).await.iter().enumerate() {
        assert_eq!(message.decode_text().unwrap(), codecs[index / 10].repeat(100));
    }
}
