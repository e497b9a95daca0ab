use std::process::Stdio;

use anymq::ErrorKind;
use anymq_integration::{Broker, program::*, unique};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
};

use crate::kafka::support::{peer, peer_command};

/// Starts a command of the peer that prints a line, and then holds something until it is dropped.
async fn holding(command: &str, arguments: Value) -> Child {
    let mut peer = peer_command(command, arguments);
    let mut child = peer.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().is_some());
    child
}

#[tokio::test]
async fn a_binary_key_and_repeated_or_null_headers_outlast_a_retry_and_a_redrive() {
    let (mq, topic) = (connect(&Broker::Kafka.toml()).await, unique("native"));
    mq.declare(&topic, "g").await.unwrap();
    let headers = json!([["none", null], ["twice", "1"], ["twice", "2"]]);
    let record = json!({ "key": "\0\0\0\0\0\0\0\u{c8}", "value": "x", "headers": headers });
    let options = json!({ "partitioner": "murmur2_random" });
    peer("produce", json!({ "topic": topic, "batches": [{ "records": [record], "options": options }] }))
        .await;

    let attempts = fail_and_redrive(&mq, &topic, "g").await;
    assert!(attempts.iter().all(|message| message.headers() == attempts[0].headers()));
    let stored = peer("consume", json!({ "topic": topic, "count": 2 })).await;
    assert_eq!((&stored[1]["key"], &stored[1]["partition"]), (&record["key"], &stored[0]["partition"]));
    assert_eq!(stored[1]["own_headers"], headers);
}

#[tokio::test]
async fn a_group_with_a_member_of_the_new_protocol_is_not_migrated() {
    let (topic, group) = (unique("native"), unique("theirs"));
    let table = format!("[topics.{topic}.kafka]\ngroups = {{ g = {group:?} }}");
    let mq = connect(&format!("timeouts.admin = '5s'\n{}{table}", Broker::Kafka.toml())).await;
    mq.declare(&topic, "g").await.unwrap();
    publish_all(&mq, &topic, &bodies("m", 5)).await;
    let _member = holding("stay", json!({ "topic": topic, "group": group })).await;

    let target = connect("backend = 'memory'").await;
    let refusal = mq.migrate(&topic, "g", &target).await.unwrap_err();
    assert!(refusal.message().contains("someone else"), "{refusal}");
    assert_eq!(target.status(&topic, "g").await.map_or(0, |status| status.backlog()), 0);
}

#[tokio::test]
async fn a_backlog_counts_what_lies_behind_an_open_transaction() {
    let (topic, group) = (unique("native"), unique("theirs"));
    let table = format!("[topics.{topic}.kafka]\npartitions = 1\ngroups = {{ g = {group:?} }}");
    let mq = connect(&(Broker::Kafka.toml() + &table)).await;
    mq.declare(&topic, "g").await.unwrap();
    publish_all(&mq, &topic, &bodies("before", 10)).await;
    let _transaction = holding("begin", json!({ "topic": topic })).await;
    publish_all(&mq, &topic, &bodies("behind", 5)).await;

    for (offset, backlog) in [(10, 6), (16, 0)] {
        peer("commit", json!({ "topic": topic, "group": group, "offset": offset })).await;
        assert_eq!(mq.status(&topic, "g").await.unwrap().backlog(), backlog);
    }
    assert_eq!(mq.migrate(&topic, "g", &connect("backend = 'memory'").await).await.unwrap().messages(), 0);
}

#[tokio::test]
async fn a_joined_group_that_also_reads_another_topic_is_not_removed() {
    let (topic, other, group) = (unique("native"), unique("other"), unique("theirs"));
    let table = format!("[topics.{topic}.kafka]\npartitions = 1\ngroups = {{ g = {group:?} }}");
    let mq = connect(&(Broker::Kafka.toml() + &table)).await;
    mq.declare(&topic, "g").await.unwrap();
    mq.publish(&other, "x").await.unwrap();
    peer("commit", json!({ "topic": other, "group": group, "offset": 0 })).await;

    let refusal = mq.remove_group(&topic, "g").await.unwrap_err();
    assert!(refusal.kind() == ErrorKind::Unsupported && refusal.message().contains(&other), "{refusal}");
    assert_eq!(peer("commits", json!({ "group": group })).await, json!([0, 0]));
}

#[tokio::test]
async fn a_listener_is_taken_as_the_broker_writes_it() {
    connect(&Broker::Kafka.toml_at(&format!("PLAINTEXT://{}", Broker::Kafka.url())))
        .await
        .health()
        .await
        .unwrap();
}
