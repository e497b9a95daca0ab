//! What the adapter tells the engine about gathering publishes into batches.

use anymq_core::{Outbound, QueueMessage};
use serde_json::json;
use tokio::time::Instant;

use super::support::*;

fn keyed(count: usize) -> Vec<QueueMessage> {
    (0..count).map(|n| QueueMessage::text("x").with_key(format!("key-{n}"))).collect()
}

#[tokio::test]
async fn in_bulk_a_batch_key_follows_the_partition_that_the_record_reaches() {
    let (kafka, topic) = (Kafka::with(json!({ "partitions": 6 })).await, topic("batch-keys"));
    kafka.publish(&topic, keyed(200)).await;
    let records = peer("consume", json!({ "topic": topic.as_str(), "count": 200 })).await;
    assert_eq!(records.as_array().unwrap().len(), 200);
    for record in records.as_array().unwrap() {
        let message = QueueMessage::text("x").with_key(record["key"].as_str().unwrap());
        let partition = record["partition"].as_u64().unwrap() as usize;
        assert_eq!(kafka.0.batch_key(&topic, &message, 1000), partition % 4, "{record}");
        assert_eq!(kafka.0.batch_key(&topic, &message, 64), 0);
    }
}

#[tokio::test]
async fn one_batch_is_preferred_only_for_keys_under_a_middling_load() {
    let (kafka, topic) = (Kafka::with(json!({ "partitions": 4 })).await, topic("one-batch"));
    kafka.publish(&topic, keyed(1)).await;
    let prefers_one = |messages, load| {
        kafka.0.prefers_one_batch(&Outbound::new(topic.clone(), messages, Instant::now()).with_load(load))
    };
    assert_eq!([10, 64, 1000].map(|load| prefers_one(keyed(10), load)), [false, true, false]);
    assert!(!prefers_one(numbered(0..10), 64));
}
