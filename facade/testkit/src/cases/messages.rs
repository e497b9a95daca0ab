//! Publishing, and what a message looks like when it arrives.

use anymq::{ErrorKind, MessageQueueFactory, QueueMessage};
use futures::future::join_all;

use super::support::*;
use crate::{kit::Kit, tap::TappedBackend};

async fn round_trip(kit: &Kit, messages: Vec<QueueMessage>) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    let numbered = |(at, message): (usize, QueueMessage)| message.with_header("number", format!("{at:04}"));
    let sent = send(&mq, &topic, messages.into_iter().enumerate().map(numbered)).await;
    let mut received = take(kit.mq().await.subscribe(&topic, "g"), sent.len()).await;
    received.sort_by(|a, b| a.header("number").cmp(&b.header("number")));
    for (received, sent) in received.iter().zip(&sent) {
        assert_eq!(received, sent);
    }
}

pub(super) async fn arbitrary_messages_keep_every_property(kit: Kit) {
    round_trip(&kit, anymq_core::arbitrary::sample(200)).await;
}

pub(super) async fn absent_empty_binary_and_json_payloads_stay_as_they_are(kit: Kit) {
    let json = QueueMessage::text("{\"b\": 1.50,\n \"a\": 1e400}").with_content_type("application/json");
    let bytes = QueueMessage::new((0..=255).cycle().take(10_000).collect::<Vec<u8>>());
    round_trip(
        &kit,
        vec![
            QueueMessage::default(),
            QueueMessage::text(""),
            bytes,
            json,
            QueueMessage::text("").with_key(""),
        ],
    )
    .await;
}

pub(super) async fn awkward_and_reserved_headers_stay_plain_headers(kit: Kit) {
    let ascii: String = (0..128u8).map(char::from).collect();
    let names = [
        "DELAY",
        "TAGS",
        "KEYS",
        "CC",
        "x-death",
        "anymq-key",
        "anymq-only-group",
        "",
        "1 a/\"b\"",
        "上海",
        &ascii,
    ];
    let values = ["18", "", " ", "a\u{2}DELAY\u{1}18", &ascii];
    let all_named = |value: &str| {
        names.iter().fold(QueueMessage::text("x"), |message, name| message.with_header(name, value))
    };
    let binary = QueueMessage::text("x").with_header("binary", vec![0, 0xff, 0xfe]);
    round_trip(&kit, values.into_iter().map(all_named).chain([binary]).collect()).await;
}

pub(super) async fn every_message_says_when_and_where_it_was_produced(kit: Kit) {
    let (mq, _) = kit.configured("app_id = 'orders'").await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    let receipt = mq.publish(&topic, "x").await.unwrap();
    let message = take(kit.mq().await.subscribe(&topic, "g"), 1).await.remove(0);
    assert_eq!(uuid::Uuid::parse_str(message.message_id()).unwrap().to_string(), receipt.message_id());
    assert_eq!((message.app_id(), message.producer()), (Some("orders"), Some(mq.instance())));
    assert!(message.timestamp_ms().is_some() && message.timestamp_ms() == receipt.message().timestamp_ms());
}

pub(super) async fn what_is_too_large_is_refused_and_the_connection_stays_usable(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (_subscription, seen) = listen(mq.subscribe(&topic, "g")).await;
    let oversized = QueueMessage::new(vec![0; mq.config().max_payload() + 1]);
    refused(mq.publish(&topic, oversized.clone()).await, ErrorKind::TooLarge, "send a reference");
    refused(
        mq.publish(&topic, named(0).with_header("h", "x".repeat(200_000))).await,
        ErrorKind::TooLarge,
        "limits.headers",
    );
    let results = mq.publish_all(&topic, [named(1), oversized, named(2)]).await;
    assert_eq!(results.iter().map(Result::is_ok).collect::<Vec<_>>(), [true, false, true]);
    assert_eq!(seen.at_least(2).await, ["1", "2"]);
}

pub(super) async fn topics_used_at_once_keep_their_own_messages(kit: Kit) {
    let mq = kit.mq().await;
    let use_one = async |number: usize| {
        let topic = kit.topic();
        let own = names(number * 50..number * 50 + 50);
        let (_subscription, seen) = listen(mq.subscribe(&topic, "g")).await;
        send(&mq, &topic, own.iter().map(unkeyed)).await;
        assert_eq!(set(seen.at_least(50).await), set(own));
    };
    join_all((0..8).map(use_one)).await;
}

pub(super) async fn names_that_differ_by_a_dot_never_share_messages(kit: Kit) {
    let mq = kit.mq().await;
    let stem = kit.topic();
    let dotted = format!("{stem}.b");
    let underscored = format!("{stem}_b");
    mq.declare(&dotted, "g").await.unwrap();
    // Kafka cannot have both, and must say so.
    match mq.declare(&underscored, "g").await {
        Ok(()) => drop(send(&mq, &underscored, [named("underscored")]).await),
        Err(error) => assert_eq!(error.kind(), ErrorKind::Conflict, "{error}"),
    }
    send(&mq, &dotted, [named("dotted")]).await;
    assert_eq!(ids(&take(mq.subscribe(&dotted, "g"), 1).await), ["dotted"]);
}

pub(super) async fn the_longest_names_and_a_trailing_dot_work(kit: Kit) {
    let mq = kit.mq().await;
    let group = "G".repeat(32);
    let longest = 199 - mq.config().prefix().map_or(0, |prefix| prefix.len() + 1);
    let stem = format!("{:x<longest$}", kit.topic());
    let topics = [format!("{stem}."), format!("{stem}y")];
    for topic in &topics {
        mq.declare(topic, &group).await.unwrap();
        send(&mq, topic, [named(topic)]).await;
    }
    for topic in &topics {
        let failing = mq.subscribe(topic, &group).retry(brisk(1)).limit(1).start(async |_| Err("no".into()));
        failing.await.unwrap().closed().await.unwrap();
        assert_eq!(ids(&mq.dead_letters(topic, &group).list().await.unwrap()), [topic]);
    }
}

pub(super) async fn many_concurrent_publishes_all_arrive(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let all = names(0..5000);
    let (_subscription, seen) = listen(kit.mq().await.subscribe(&topic, "g").concurrency(4)).await;
    let worker = |share: &[String]| {
        let mq = mq.clone();
        let topic = topic.clone();
        let share = share.to_vec();
        tokio::spawn(async move {
            for name in share {
                mq.publish(&topic, unkeyed(name)).await.unwrap();
            }
        })
    };
    join_all(all.chunks(10).map(worker)).await.into_iter().for_each(Result::unwrap);
    all_of(&seen, &all).await;
}

pub(super) async fn a_confirmed_message_outlives_its_publisher(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    mq.declare(&topic, "g").await.unwrap();
    let target = kit.clone();
    let to = topic.clone();
    // The publisher's runtime ends with the confirmation, and takes anything that is still unsent with it.
    let publisher = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let factory =
                MessageQueueFactory::new().register(TappedBackend(target.backend, Default::default()));
            send(&factory.create(&target.config).await.unwrap(), &to, names(0..100).iter().map(named)).await;
        });
        runtime.shutdown_background();
    });
    publisher.await.unwrap();
    assert_eq!(ids(&take(mq.subscribe(&topic, "g"), 100).await), names(0..100));
}

pub(super) async fn a_shut_down_mq_refuses_work(kit: Kit) {
    let mq = kit.mq().await;
    let topic = kit.topic();
    let (subscription, _) = listen(mq.subscribe(&topic, "g")).await;
    mq.health().await.unwrap();
    mq.shutdown().await.unwrap();
    subscription.closed().await.unwrap();
    refused(mq.publish(&topic, "x").await, ErrorKind::Closed, "shut down");
    refused(mq.subscribe(&topic, "g").start_stream().await, ErrorKind::Closed, "shut down");
    refused(mq.declare(&topic, "g").await, ErrorKind::Closed, "shut down");
    refused(mq.remote(&topic).invoke::<()>(1).await, ErrorKind::Closed, "shut down");
    refused(mq.health().await, ErrorKind::Closed, "shut down");
    mq.shutdown().await.unwrap();
}

pub(super) async fn without_topic_creation_a_missing_topic_is_an_error(kit: Kit) {
    let (strict, _) = kit.configured("create_topics = false").await;
    let topic = kit.topic();
    refused(strict.publish(&topic, named(0)).await, ErrorKind::NotFound, "create_topics");
    kit.mq().await.declare(&topic, "g").await.unwrap();
    send(&strict, &topic, [named(1)]).await;
    assert_eq!(ids(&take(strict.subscribe(&topic, "g"), 1).await), ["1"]);
}
