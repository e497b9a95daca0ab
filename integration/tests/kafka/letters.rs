//! Dead letters of other producers' records.

use anymq::{HandlerError, MessageQueueFactory};
use anymq_core::{
    ErrorKind, QueueMessage,
    engine::{Lifecycle, origin},
};
use anymq_integration::Broker;
use serde_json::json;
use tokio::time::timeout;

use super::support::*;

#[tokio::test]
async fn a_record_that_inflates_beyond_the_limit_and_a_tombstone_are_dead_lettered_and_redriven() {
    let (kafka, spec) = (Kafka::single().await, group("inflated"));
    let topic = spec.topic().as_str();
    kafka.declare(&spec).await.unwrap();
    let records =
        json!([{ "key": "k", "value": "abc", "repeat": 1_000_000 }, { "key": "k", "headers": [["a", "b"]] }]);
    let options = json!({ "compression.type": "zstd", "message.max.bytes": 10_000_000 });
    peer("produce", json!({ "topic": topic, "batches": [{ "records": records, "options": options }] })).await;

    let mq = MessageQueueFactory::new().create(&Broker::Kafka.toml().parse().unwrap()).await.unwrap();
    let failing = mq.subscribe(topic, "g").limit(2).start(async |_| Err(HandlerError::permanent("no")));
    timeout(PATIENCE, failing.await.unwrap().closed()).await.unwrap().unwrap();
    assert_eq!(mq.dead_letters(topic, "g").redrive().await.unwrap(), 2);
    mq.shutdown().await.unwrap();

    let mut again = handle(&*kafka.subscribe(&spec).await, 2).await;
    again.sort_by_key(|message| message.body().len());
    assert_eq!((again[0].payload(), again[0].header("a")), (None, Some("b")));
    assert!(again[1].body() == "abc".repeat(1_000_000).as_bytes());
}

#[tokio::test]
async fn a_letter_that_is_too_large_even_when_compressed_names_its_topic() {
    let (kafka, letters) = (Kafka::new().await, group("noise").dead_letters().unwrap());
    let mut noise = vec![0; 1_200_000];
    fastrand::fill(&mut noise);
    let letter = QueueMessage::new(noise).into_dead_letter(origin("t", "g", "c", 0, 1), 1, "no");
    let error = kafka.try_publish(letters.topic(), vec![letter]).await.remove(0).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    let text = error.message();
    assert!(text.contains(letters.topic().as_str()) && text.contains("max.message.bytes"), "{error}");
}

#[tokio::test]
async fn a_record_that_claims_a_distant_due_time_is_dead_lettered_and_stalls_nothing() {
    let (kafka, spec) = (Kafka::single().await, group("premature"));
    let topic = spec.topic().as_str();
    kafka.declare(&spec).await.unwrap();
    let records = json!([{ "value": "early", "headers": [["anymq-deliver-at", "99999999999999"]] }, { "value": "next" }]);
    peer("produce", json!({ "topic": topic, "batches": [{ "records": records }] })).await;

    let mq = MessageQueueFactory::new().create(&Broker::Kafka.toml().parse().unwrap()).await.unwrap();
    let subscription = mq.subscribe(topic, "g").prefetch(1).limit(1).start(async |_| Ok(()));
    timeout(PATIENCE, subscription.await.unwrap().closed()).await.unwrap().unwrap();
    let [letter] = mq.dead_letters(topic, "g").list().await.unwrap().try_into().unwrap();
    assert!(letter.body() == b"early" && letter.error_msg().contains("before it is due"), "{letter:?}");
    assert_eq!(kafka.backlog(&spec).await, 0);
    mq.shutdown().await.unwrap();
}
