//! The topics of a group's scheduled retries and of its signals.

use anymq_core::{ErrorKind, GroupSpec, Outbound, QueueMessage, Topic, engine::Lifecycle, now_ms};
use serde_json::json;
use tokio::time::Instant;

use super::support::*;

/// The broker's topics whose names have `topic` in them.
async fn listed(topic: &Topic) -> Vec<String> {
    let all: Vec<String> =
        serde_json::from_value(admin("GET", "persistent/public/default", "").await).unwrap();
    all.into_iter().filter(|name| name.contains(topic.as_str())).collect()
}

#[tokio::test]
async fn waiting_retries_are_counted_and_have_one_topic() {
    let (queue, spec) = (connect_with(settings(json!({})).with_create_topics(false)).await, fresh_group());
    let retries = spec.retries().unwrap();
    assert_eq!(failure(queue.backlog(&retries).await).kind(), ErrorKind::NotFound);
    assert_eq!(listed(spec.topic()).await, [""; 0]);

    let consumer = queue.subscribe(&retries).await.unwrap();
    let retry = |wait_ms| {
        let message = QueueMessage::text("again").with_message_id("m");
        message.into_retry(2, Some(now_ms() + wait_ms)).with_only_group(Some("hold"))
    };
    let messages = [3_600_000; 300].into_iter().chain([1500]).map(retry).collect();
    let batch = Outbound::new(retries.topic().clone(), messages, Instant::now() + PATIENCE);
    queue.publish(batch).await.into_iter().for_each(Result::unwrap);
    let due = take(&*consumer, 1).await;
    assert_eq!(due[0].message().clone().restore_from_retry().1, 2);
    ack(&*consumer, due);

    until("the waiting ones are counted", async || queue.backlog(&retries).await.unwrap() == 300).await;
    assert_eq!(queue.count_delayed(retries.topic()).await.unwrap(), Some(0));
    assert_eq!(listed(spec.topic()).await, [format!("persistent://public/default/{}", retries.topic())]);
}

#[tokio::test]
async fn asking_for_subscribers_creates_nothing() {
    let (queue, spec) = (connect().await, fresh_group());
    let control = spec.topic().group_control(spec.group().unwrap());
    for _ in 0..2 {
        assert!(!queue.may_have_subscribers(&control).await.unwrap());
    }
    assert_eq!(listed(spec.topic()).await, [""; 0]);
    let _listener = connect().await.subscribe(&GroupSpec::broadcast(control.clone())).await.unwrap();
    assert!(queue.may_have_subscribers(&control).await.unwrap());
}
