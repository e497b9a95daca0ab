//! Both directions against RocketMQ's Java client, and sharing its topics and groups.

use std::collections::{HashMap, HashSet};

use anymq_core::{QueueMessage, Resource, Start, Topic, now_ms, settings::Section};
use anymq_integration::unique;
use serde_json::{Value, json};

use super::support::*;

#[tokio::test]
async fn what_the_java_client_sends_is_read_from_its_native_fields() {
    let (rocket, spec) = (Rocket::new().await, group("from-java"));
    let consumer = rocket.subscribe(&spec).await;
    let started = now_ms();
    let mut peer = Peer::start("send", &[spec.topic().as_str()]);
    let said = peer.next().await;
    peer.finish().await;
    let messages = handle(&*consumer, 11).await;
    let find = |body: &str| messages.iter().find(|message| message.body() == body.as_bytes()).expect(body);

    let bare = find("bare");
    let born = bare.timestamp_ms().unwrap();
    assert!((started..=now_ms()).contains(&born));
    let id = said["bare"].as_str().unwrap();
    assert_eq!(*bare, QueueMessage::text("bare").with_message_id(id).with_timestamp_ms(born));

    let full = find("full");
    assert_eq!((full.tag(), full.flag(), full.persistent()), (Some("created"), -7, true));
    assert_eq!(full.index_keys(), ["k1", "k2"]);
    assert_eq!((full.header("BUYER_ID"), full.header("city")), (Some("buyer-1"), Some("上海")));
    assert_eq!(full.headers().len(), 2);

    for codec in ["ZLIB", "LZ4", "ZSTD"] {
        find(&codec.repeat(2000));
    }
    find("batch-0");
    find("batch-1");
    assert_eq!(find("level").delay_level(), Some(1));
    assert!(find("level").deliver_at_ms().is_some_and(|due| due <= now_ms()));
    assert!(
        find("timer").deliver_at_ms().is_some_and(|due| due.abs_diff(said["due"].as_u64().unwrap()) <= 1000)
    );
    assert_eq!(find("committed").transaction_id(), said["transaction"].as_str());
    for message in messages.iter().filter(|message| *message != full) {
        assert!(message.headers().is_empty(), "{message:?}");
    }
}

#[tokio::test]
async fn the_java_client_sees_our_properties_in_its_native_fields() {
    let (rocket, topic) = (Rocket::new().await, Topic::new(&unique("to.java")).unwrap());
    rocket.0.declare(&Resource::Topic(topic.clone())).await.unwrap();
    let full = QueueMessage::text("full")
        .with_key("hello")
        .with_tag("created")
        .with_index_keys(["k1", "k2"])
        .with_flag(-7)
        .with_header("BUYER_ID", "buyer-1")
        .with_header("city", "上海");
    let loaded = QueueMessage::text("loaded")
        .with_key("hello")
        .with_header("DELAY", "18")
        .with_header("TAGS", "other")
        .with_header("note", "a\u{2}KEYS\u{1}b");
    let others = [
        QueueMessage::text("transient").with_persistent(false),
        QueueMessage::text("level").with_delay_level(1),
    ];
    rocket.publish(&topic, [full, loaded].into_iter().chain(others).map(sealed).collect()).await;

    let mut peer = Peer::start("consume", &[&topic.as_str().replace('.', "|"), &unique("java")]);
    let mut seen: HashMap<String, Value> = HashMap::new();
    while seen.len() < 4 {
        let message = peer.next().await;
        seen.insert(message["body"].as_str().unwrap().into(), message);
    }
    let fields =
        |body: &str| json!(["tag", "keys", "flag", "wait", "level", "buyer"].map(|field| &seen[body][field]));
    assert_eq!(fields("full"), json!(["created", "k1 k2", -7, true, 0, "buyer-1"]));
    assert_eq!(fields("loaded"), json!(["null", "null", 0, true, 0, "null"]));
    assert_eq!(seen["full"]["properties"]["city"], "上海");
    // Java's hash of "hello" is 99,162,322.
    assert_eq!((&seen["full"]["queue"], &seen["transient"]["wait"]), (&json!(2), &json!(false)));
    assert_eq!(seen["level"]["level"], 1);
    assert_eq!(seen.values().map(|message| &message["id"]).collect::<HashSet<_>>().len(), 4);
}

#[tokio::test]
async fn a_group_of_the_java_client_is_shared_and_taken_over() {
    let (their_topic, their_group) = (unique("ORDERS"), unique("GID"));
    let spec = group("order.created").with_ordered(true).with_start(Start::Earliest);
    let table = Section::new(json!({ "topic": their_topic, "groups": { "g": their_group } }));
    let rocket =
        Rocket::connect(&settings(json!({})).with_topic(spec.topic().as_str(), table)).await.unwrap();
    rocket.publish(spec.topic(), numbered(0..8)).await;
    let mut peer = Peer::start("consume", &[&their_topic, &their_group]);
    let mut read_by_java = async |count| {
        let mut numbers = Vec::new();
        while numbers.len() < count {
            numbers.push(peer.next().await["body"].as_str().unwrap().parse::<usize>().unwrap());
        }
        numbers
    };
    assert_eq!(sorted(read_by_java(8).await), Vec::from_iter(0..8));
    eventually(async || rocket.backlog(&spec).await == 0).await;

    // The group stays as its owner made it, so either setting may join.
    rocket.declare(&spec.clone().with_ordered(false)).await.unwrap();
    let consumer = rocket.subscribe(&spec).await;
    rocket.publish(spec.topic(), numbered(8..16)).await;
    let mut seen: HashSet<_> = numbers(&handle(&*consumer, 4).await).into_iter().collect();
    // The Java member takes no locks, so it may also read some of ours before it hears of us.
    while seen.len() < 8 {
        seen.extend(read_by_java(1).await);
    }
    assert_eq!(seen, HashSet::from_iter(8..16));

    peer.finish().await;
    rocket.publish(spec.topic(), numbered(16..24)).await;
    let mut missing: HashSet<_> = (16..24).collect();
    while !missing.is_empty() {
        missing.remove(&numbers(&handle(&*consumer, 1).await)[0]);
    }
}
