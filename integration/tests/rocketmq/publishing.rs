//! What the broker makes of bodies, properties, batches and delays.

use std::time::Duration;

use anymq_core::{ErrorKind, MAX_DELAY, QueueMessage, arbitrary, now_ms};
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn awkward_messages_come_back_unchanged_in_a_batch_and_alone() {
    let (rocket, spec) = (Rocket::single().await, group("awkward"));
    let consumer = rocket.subscribe(&spec).await;
    let mut sent = arbitrary::sample(150);
    sent.extend([
        sealed(QueueMessage::text("")),
        sealed(QueueMessage::default()),
        sealed(QueueMessage::text("x").with_header("a", "b\u{2}DELAY\u{1}18").with_header("empty", "")),
        sealed(QueueMessage::text("x").with_header("anymq-heartbeat", "1").with_index_keys(["a b", ""])),
    ]);
    rocket.publish(spec.topic(), sent.clone()).await;
    assert_eq!(handle(&*consumer, sent.len()).await, sent);
    for message in &sent {
        rocket.publish(spec.topic(), vec![message.clone()]).await;
    }
    assert_eq!(handle(&*consumer, sent.len()).await, sent);
}

#[tokio::test]
async fn a_batch_that_needs_many_requests_keeps_its_order() {
    let (rocket, spec) = (Rocket::new().await, group("order"));
    let consumer = rocket.subscribe(&spec).await;
    // Over 4 MiB in all, and with changes of `WAIT`, neither of which one request can hold.
    let dress = |(index, message): (usize, QueueMessage)| {
        message.with_key("k").with_header("pad", "x".repeat(10_000)).with_persistent(index % 400 < 397)
    };
    rocket.publish(spec.topic(), numbered(0..600).into_iter().enumerate().map(dress).collect()).await;
    assert_eq!(numbers(&handle(&*consumer, 600).await), Vec::from_iter(0..600));
}

#[tokio::test]
async fn a_message_that_fails_stops_only_the_later_ones_of_its_key() {
    let (rocket, spec) = (Rocket::single().await, group("stopped"));
    let consumer = rocket.subscribe(&spec).await;
    let message = |number: usize, key| QueueMessage::text(number.to_string()).with_key(key);
    let oversized = message(1, "a").with_header("pad", "x".repeat(40_000));
    let batch = vec![message(0, "a"), oversized, message(2, "a"), message(3, "b")];
    let receipts = rocket.try_publish(spec.topic(), batch).await;
    let kinds: Vec<_> = receipts.into_iter().map(|receipt| receipt.err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::TooLarge), Some(ErrorKind::TooLarge), None]);
    assert_eq!(numbers(&handle(&*consumer, 2).await), [0, 3]);
}

#[tokio::test]
async fn the_broker_holds_timers_and_levels_that_share_a_batch_with_other_messages() {
    let (rocket, spec) = (Rocket::single().await, group("delay"));
    let consumer = rocket.subscribe(&spec).await;
    let batch = [
        QueueMessage::text("longest").with_delay(MAX_DELAY),
        QueueMessage::text("timer").with_delay(Duration::from_secs(3)),
        QueueMessage::text("level").with_delay_level(2),
        QueueMessage::text("now"),
    ]
    .map(sealed);
    rocket.publish(spec.topic(), batch.to_vec()).await;
    let mut waiting = batch[1..].to_vec();
    while !waiting.is_empty() {
        let message = handle(&*consumer, 1).await.remove(0);
        assert!(now_ms() + 1000 >= message.deliver_at_ms().unwrap_or(0), "{message:?} came early");
        waiting.remove(waiting.iter().position(|sent| *sent == message).expect("it is due and unchanged"));
    }
}

#[tokio::test]
async fn a_size_limit_beyond_the_brokers_is_refused_at_start() {
    let error = Rocket::refusal(&settings(json!({})).with_max_message_bytes(5 << 20)).await;
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.message().contains("carries 4194304"), "{error}");
}
