//! Limits, inboxes and producers.

use anymq_core::{
    Backend, ErrorKind, GroupSpec, QueueMessage, Resource, Topic, arbitrary, engine::Lifecycle,
};
use anymq_integration::unique;
use anymq_pulsar::PulsarBackend;
use futures::future::join_all;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn awkward_messages_survive_the_broker() {
    let (queue, spec) = (connect().await, fresh_group());
    declare(&queue, &spec).await.unwrap();
    let sealed = |message: QueueMessage| message.seal(anymq_core::now_ms(), "", "", String::new).unwrap();
    let sent: Vec<_> = arbitrary::sample(200).into_iter().map(sealed).collect();
    publish(&queue, spec.topic(), sent.clone()).await;
    let stored = take_all(&*queue.browse(&spec).await.unwrap()).await;
    let mut lists = [sent, stored.into_iter().map(|inbound| inbound.into_parts().0).collect()];
    // Batches keep only each key's order.
    lists.iter_mut().for_each(|list| list.sort_by(|a, b| a.key().cmp(&b.key())));
    assert_eq!(lists[0], lists[1]);
}

#[tokio::test]
async fn a_burst_is_batched_and_is_counted_by_message() {
    let (queue, spec) = (connect().await, fresh_group());
    declare(&queue, &spec).await.unwrap();
    publish(&queue, spec.topic(), numbered(640)).await;
    publish(&queue, spec.topic(), numbered(3)).await;
    assert_eq!(admin("GET", &path(spec.topic(), "internalStats"), "").await["entriesAddedCounter"], 20 + 3);
    assert_eq!(queue.backlog(&spec).await.unwrap(), 643);

    let member = queue.subscribe(&spec).await.unwrap();
    ack(&*member, take(&*member, 100).await);
    member.close().await.unwrap();
    // The fourth batch is acked in part, and counts whole.
    assert_eq!(queue.backlog(&spec).await.unwrap(), 643 - 96);
    let rest = take_all(&*queue.browse(&spec).await.unwrap()).await;
    assert_eq!(numbers(&rest), Vec::from_iter((100..640).chain(0..3)));
}

#[tokio::test]
async fn python_reads_our_batches() {
    let (queue, spec) = (connect().await, fresh_group());
    declare(&queue, &spec).await.unwrap();
    let keyed = numbered(200).map(|message| message.with_key("k").with_header("h", "v").with_timestamp_ms(7));
    publish(&queue, spec.topic(), keyed).await;
    let seen = python(spec.topic().as_str(), "receive", json!({"subscription": "g", "count": 200})).await;
    for number in 0..200 {
        let fields = ["body", "partition_key", "event_timestamp"].map(|field| &seen[number][field]);
        assert_eq!(
            json!([fields, seen[number]["properties"]["h"]]),
            json!([[number.to_string(), "k", 7], "v"])
        );
    }
}

#[tokio::test]
async fn more_concurrent_publishes_than_the_send_buffer_holds_all_succeed() {
    let (queue, spec) = (connect().await, fresh_group());
    declare(&queue, &spec).await.unwrap();
    let message = QueueMessage::new(vec![7; 1024]);
    join_all((0..10_000).map(|_| publish(&queue, spec.topic(), [message.clone()]))).await;
    assert_eq!(queue.backlog(&spec).await.unwrap(), 10_000);
    queue.remove(&Resource::Group(spec)).await.unwrap();
}

#[tokio::test]
async fn an_oversized_message_fails_with_its_key_and_spares_the_others() {
    let (queue, spec) = (connect().await, fresh_group());
    let small = |key| QueueMessage::text("small").with_key(key);
    let batch = [small("a"), QueueMessage::new(vec![0; 6 << 20]).with_key("a"), small("a"), small("b")];
    let receipts = try_publish(&queue, spec.topic(), batch).await;
    let kinds: Vec<_> =
        receipts.iter().map(|receipt| receipt.as_ref().err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [None, Some(ErrorKind::TooLarge), Some(ErrorKind::TooLarge), None]);
}

#[tokio::test]
async fn a_size_limit_above_the_brokers_is_refused_at_start_up() {
    let error =
        failure(PulsarBackend::default().connect(&settings(json!({})).with_max_message_bytes(6 << 20)).await);
    assert_eq!(error.kind(), ErrorKind::Config);
    assert!(error.message().contains("maxMessageSize"), "{error}");
}

#[tokio::test]
async fn only_subscribing_creates_an_inbox_and_removing_it_closes_its_producer() {
    let (queue, inbox) = (connect().await, Topic::inbox(None, &unique("test")).unwrap());
    let receipts = try_publish(&queue, &inbox, numbered(1)).await;
    assert_eq!(receipts[0].as_ref().unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(rest("GET", &path(&inbox, "stats"), "").await.0, 404);

    let owner = queue.subscribe(&GroupSpec::broadcast(inbox.clone())).await.unwrap();
    publish(&queue, &inbox, numbered(2000)).await;
    assert_eq!(numbers(&take(&*owner, 2000).await), Vec::from_iter(0..2000));
    assert_eq!(stats(&inbox).await["publishers"].as_array().unwrap().len(), 1);
    queue.remove(&Resource::Topic(inbox.clone())).await.unwrap();
    until("the producer is closed", async || stats(&inbox).await["publishers"] == json!([])).await;
}
