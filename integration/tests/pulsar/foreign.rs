//! Both directions against Pulsar's Python client.

use std::process::Stdio;

use anymq_core::{
    ErrorKind, GroupSpec, HeaderValue, Outbound, QueueMessage,
    engine::{Lifecycle, origin},
};
use futures::future::join_all;
use serde_json::json;
use tokio::{io::AsyncReadExt, time::Instant};

use super::support::*;

#[tokio::test]
async fn python_sees_our_properties_in_native_fields_as_a_member_of_our_group() {
    let (queue, spec) = (connect().await, fresh_group());
    declare(&queue, &spec).await.unwrap();
    let full = QueueMessage::text("上海").with_key("k").with_tag("t").with_header("trace_id", "t-1");
    let bare = QueueMessage::default().with_header("raw", HeaderValue::from(vec![0xff]));
    let messages = [full.with_message_id("a"), bare.with_message_id("b")];
    publish(&queue, spec.topic(), messages.map(|message| message.with_timestamp_ms(1234))).await;
    let seen = python(spec.topic().as_str(), "receive", json!({"subscription": "g", "count": 2})).await;
    let want = json!([
        {"body": "上海", "partition_key": "k", "ordering_key": "", "event_timestamp": 1234, "properties":
            {"anymq-id": "a", "anymq-app-id": "app", "anymq-producer": "test", "anymq-tag": "t", "trace_id": "t-1"}},
        {"body": null, "partition_key": "", "ordering_key": "b", "event_timestamp": 1234, "properties":
            {"anymq-id": "b", "anymq-app-id": "app", "anymq-producer": "test", "anymq-esc-0": "h.cmF3._w"}},
    ]);
    assert_eq!(seen, want);
}

#[tokio::test]
async fn we_read_pythons_native_fields_in_a_group_that_python_made() {
    let (queue, spec) = (connect().await, fresh_group().with_ordered(true));
    python(spec.topic().as_str(), "receive", json!({"subscription": "g", "count": 0})).await;
    let messages = json!([
        {"body": "bare"},
        {"body": "full", "partition_key": "k", "event_timestamp": 1234, "deliver_at": 5678, "properties": {"a": "b"}},
        {"body": null, "ordering_key": "o"},
    ]);
    python(spec.topic().as_str(), "send", json!({"messages": messages})).await;
    assert_eq!(queue.backlog(&spec).await.unwrap(), 3);

    let taken = take(&*queue.subscribe(&spec).await.unwrap(), 3).await;
    let [bare, full, tombstone] = [0, 1, 2].map(|index| taken[index].message());
    assert_eq!((bare.body(), bare.key(), bare.headers().len()), (&b"bare"[..], None, 0));
    assert!(
        bare.message_id().ends_with(":0:-1") && bare.timestamp_ms() > Some(1_700_000_000_000),
        "{bare:?}"
    );
    assert_eq!((full.key(), full.header("a")), (Some("k"), Some("b")));
    assert_eq!((full.timestamp_ms(), full.deliver_at_ms()), (Some(1234), Some(5678)));
    assert_eq!((tombstone.payload(), tombstone.key()), (None, Some("o")));
}

#[tokio::test]
async fn we_read_every_compression_with_and_without_batches() {
    let queue = connect().await;
    let cases = ["LZ4", "ZLib", "ZSTD", "SNAPPY"].into_iter().flat_map(|name| [(name, false), (name, true)]);
    let check = async |(compression, batch)| {
        let (spec, body) = (fresh_group(), "again ".repeat(100));
        let consumer = queue.subscribe(&spec).await.unwrap();
        let messages =
            ["a", "b"].map(|key| json!({"body": body, "partition_key": key, "properties": {"of": key}}));
        let arguments = json!({"messages": messages, "batch": batch, "compression": compression});
        python(spec.topic().as_str(), "send", arguments).await;
        for (inbound, key) in take(&*consumer, 2).await.iter().zip(["a", "b"]) {
            let message = inbound.message();
            let seen = (message.body(), message.key(), message.header("of"));
            assert_eq!(seen, (body.as_bytes(), Some(key), Some(key)), "{compression}, batch: {batch}");
        }
    };
    join_all(cases.map(check)).await;
}

#[tokio::test]
async fn a_property_that_is_not_utf8_does_not_keep_its_message_from_arriving() {
    let (queue, spec) = (connect().await, fresh_group());
    let consumer = queue.subscribe(&spec).await.unwrap();
    for batch in [false, true] {
        let odd = json!({"body": "0", "latin1_properties": [["drink", "café noir"]]});
        python(spec.topic().as_str(), "send", json!({"messages": [odd, {"body": "1"}], "batch": batch}))
            .await;
        let taken = take(&*consumer, 2).await;
        assert_eq!((numbers(&taken), taken[0].message().header("drink")), (vec![0, 1], Some("caf? noir")));
    }
}

#[tokio::test]
async fn acking_one_message_of_a_batch_does_not_ack_the_others() {
    let (queue, spec) = (connect().await, fresh_group());
    let crashing = queue.subscribe(&spec).await.unwrap();
    python_batch(spec.topic(), 10).await;
    assert_eq!(
        stats(spec.topic()).await["subscriptions"]["g"]["msgBacklog"],
        1,
        "the messages are one entry"
    );
    assert_eq!(queue.backlog(&spec).await.unwrap(), 10);
    ack(&*crashing, take(&*crashing, 1).await);
    drop(crashing);
    assert_eq!(numbers(&take(&*queue.subscribe(&spec).await.unwrap(), 10).await), Vec::from_iter(0..10));
}

#[tokio::test]
async fn a_clean_close_within_a_batch_brings_back_only_the_rest() {
    let (queue, spec) = (connect().await, fresh_group());
    let first = queue.subscribe(&spec).await.unwrap();
    python_batch(spec.topic(), 100).await;
    ack(&*first, take(&*first, 70).await);
    first.close().await.unwrap();

    let second = queue.subscribe(&spec).await.unwrap();
    let rest = take(&*second, 30).await;
    assert_eq!(numbers(&rest), Vec::from_iter(70..100));
    ack(&*second, rest);
    second.close().await.unwrap();
    assert_eq!(queue.backlog(&spec).await.unwrap(), 0);
}

#[tokio::test]
async fn batches_larger_than_the_prefetch_do_not_stall() {
    let (queue, spec) = (connect().await, fresh_group().with_prefetch(3));
    let consumer = queue.subscribe(&spec).await.unwrap();
    tokio::join!(python_batch(spec.topic(), 200), python_batch(spec.topic(), 200));
    publish(&queue, spec.topic(), numbered(1)).await;
    for _ in 0..401 {
        ack(&*consumer, take(&*consumer, 1).await);
    }
    consumer.close().await.unwrap();
    assert_eq!(queue.backlog(&spec).await.unwrap(), 0);
}

#[tokio::test]
async fn joining_consumers_of_another_type_is_a_conflict_that_is_not_waited_out() {
    for kind in ["Shared", "Failover"] {
        let (queue, spec) = (connect().await, fresh_group());
        let mut holder =
            python_command(spec.topic().as_str(), "hold", json!({"subscription": "g", "kind": kind}));
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        holder.stdout.as_mut().unwrap().read_u8().await.expect("it has joined");
        let error = failure(queue.subscribe(&spec).await);
        assert!(
            error.kind() == ErrorKind::Conflict && error.message().contains("make them Key_Shared"),
            "{error}"
        );
        assert!(holder.wait().await.unwrap().success());
        queue.subscribe(&spec).await.unwrap();
    }
}

#[tokio::test]
async fn only_an_unordered_group_joins_consumers_that_allow_out_of_order_delivery() {
    for ordered in [false, true] {
        let (queue, spec) = (connect().await, fresh_group().with_ordered(ordered));
        let arguments = json!({"subscription": "g", "kind": "KeyShared", "out_of_order": true});
        let mut holder = python_command(spec.topic().as_str(), "hold", arguments);
        let mut holder = holder.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        holder.stdout.as_mut().unwrap().read_u8().await.expect("it has joined");
        let refusal = queue.subscribe(&spec).await.err().map(|error| error.kind());
        assert_eq!(refusal, ordered.then_some(ErrorKind::Conflict));
        assert_eq!(queue.backlog(&spec).await.unwrap(), 0);
        assert!(holder.wait().await.unwrap().success());
    }
}

#[tokio::test]
async fn a_message_that_inflates_beyond_the_brokers_limit_can_be_dead_lettered_and_redriven() {
    let (queue, spec) = (connect().await, fresh_group());
    let letters = spec.dead_letters().unwrap();
    let (member, reader) = (queue.subscribe(&spec).await.unwrap(), queue.subscribe(&letters).await.unwrap());
    let arguments = json!({"messages": [{"body": "abc", "repeat": 2_000_000}], "compression": "ZSTD"});
    python(spec.topic().as_str(), "send", arguments).await;
    let pass_on = async |to: &GroupSpec, message| {
        queue
            .publish(Outbound::new(to.topic().clone(), vec![message], Instant::now() + PATIENCE))
            .await
            .remove(0)
    };
    let original = take(&*member, 1).await[0].message().clone();
    pass_on(&letters, original.into_dead_letter(origin("t", "g", "c", 0, 1), 1, "no")).await.unwrap();
    let letter = take(&*reader, 1).await[0].message().clone();
    pass_on(&spec, letter.into_redriven("g")).await.unwrap();
    assert!(take(&*member, 1).await[0].message().body() == "abc".repeat(2_000_000).as_bytes());
}
