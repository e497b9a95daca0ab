//! Confirms, returns, and failures that must stay with their own message or topic.

use anymq_core::{
    ErrorKind, GroupSpec, QueueMessage, Resource, Topic, arbitrary, engine::Lifecycle, settings::Section,
};
use anymq_integration::unique;
use futures::future::join_all;
use serde_json::json;

use super::support::*;

#[tokio::test]
async fn awkward_messages_come_back_whole_from_both_queue_types() {
    for client in Client::of_each_queue_type().await {
        let spec = group("awkward").with_ordered(true);
        let consumer = client.subscribe(&spec).await;
        let mut sent = arbitrary::sample(200);
        for text in ["x".repeat(255), "x".repeat(256), "上".repeat(86), "a\0b".into()] {
            let message = QueueMessage::text("x").with_message_id(&text).with_header(&text, "v");
            sent.push(seal(message.with_correlation_id(&text).with_reply_to(&text).with_content_type(&text)));
        }
        assert!(client.try_send(spec.topic(), sent.clone()).await.iter().all(Result::is_ok));
        for message in sent {
            assert_eq!(next(&*consumer).await, message);
        }
        client.finish().await;
    }
}

#[tokio::test]
async fn headers_beyond_one_frame_fail_only_their_message_and_its_key() {
    let (client, spec) = (Client::new().await, group("frame"));
    let consumer = client.subscribe(&spec).await;
    let padded = |bytes| QueueMessage::text("padded").with_header("pad", "x".repeat(bytes));
    let batch = [padded(200_000).with_key("a"), QueueMessage::text("next").with_key("a"), padded(100_000)];
    let receipts = client.try_send(spec.topic(), batch.map(seal).into()).await;
    let kinds: Vec<_> = receipts.into_iter().map(|receipt| receipt.err().map(|error| error.kind())).collect();
    assert_eq!(kinds, [Some(ErrorKind::TooLarge), Some(ErrorKind::Backend), None]);
    assert_eq!(next(&*consumer).await.header("pad").unwrap().len(), 100_000);
    client.finish().await;
}

#[tokio::test]
async fn a_deleted_exchange_fails_no_other_topic() {
    let (spec, doomed, exchange) = (group("survivor"), group("doomed"), unique("x"));
    let table = Section::new(json!({ "exchange": exchange }));
    let client = Client::with(settings(json!({})).with_topic(doomed.topic().as_str(), table)).await;
    client.declare(&spec).await.unwrap();
    pika(json!([["exchange_declare", { "exchange": exchange }]])).await;
    client.send(doomed.topic(), ["first"]).await;
    pika(json!([["exchange_delete", { "exchange": exchange }]])).await;

    let (refused, ()) =
        tokio::join!(client.try_send_one(doomed.topic(), "x"), client.send(spec.topic(), numbers(0..500)));
    assert!(refused.unwrap_err().is_temporary());
    let refusal = async || client.try_send_one(doomed.topic(), "x").await.unwrap_err();
    until(async || !refusal().await.is_temporary()).await;
    let error = refusal().await;
    assert!(error.kind() == ErrorKind::NotFound && error.message().contains(&exchange), "{error}");
    client.await_backlog(&spec, 500).await;
    client.finish().await;
}

#[tokio::test]
async fn each_return_is_blamed_on_its_own_message() {
    let (topic, exchange, queue) = (group("returns").topic().clone(), unique("x"), unique("q"));
    pika(json!([
        ["exchange_declare", { "exchange": exchange, "exchange_type": "headers", "auto_delete": true }],
        ["queue_declare", { "queue": queue, "durable": true }],
        ["queue_bind", { "queue": queue, "exchange": exchange, "arguments": { "routable": "true" } }],
    ]))
    .await;
    let strict = settings(json!({})).with_create_topics(false);
    let client =
        Client::with(strict.with_topic(topic.as_str(), Section::new(json!({ "exchange": exchange })))).await;
    let batch =
        || (0..100).map(|n| seal(QueueMessage::text("x").with_header("routable", (n % 2 == 0).to_string())));
    for receipts in join_all((0..10).map(|_| client.try_send(&topic, batch().collect()))).await {
        for (n, receipt) in receipts.into_iter().enumerate() {
            assert_eq!(receipt.err().map(|error| error.kind()), (n % 2 == 1).then_some(ErrorKind::NotFound));
        }
    }
    pika(json!([["queue_delete", { "queue": queue }]])).await;
}

#[tokio::test]
async fn a_channel_that_is_closed_over_one_message_does_not_deny_that_earlier_ones_are_stored() {
    let spec = group("refused");
    let exchange = unique("x");
    // Nobody may publish to an internal exchange. Messages for one group go past it, on the same channel.
    pika(json!([["exchange_declare", { "exchange": exchange, "internal": true, "auto_delete": true }]]))
        .await;
    let table = Section::new(json!({ "exchange": exchange }));
    let client = Client::with(settings(json!({})).with_topic(spec.topic().as_str(), table)).await;
    client.declare(&spec).await.unwrap();

    let mut batch: Vec<_> = (0..20).map(|_| seal("stored").with_only_group(Some("g"))).collect();
    batch.push(seal("refused"));
    let mut receipts = client.try_send(spec.topic(), batch).await;
    assert_eq!(receipts.pop().unwrap().unwrap_err().kind(), ErrorKind::Auth);
    client.await_backlog(&spec, 20).await;
    client.finish().await;
    for error in receipts.into_iter().filter_map(Result::err) {
        assert!(error.may_be_stored(), "{error:?}");
    }
}

#[tokio::test]
async fn a_return_does_not_deny_that_another_message_with_its_id_is_stored() {
    let client = Client::new().await;
    let spec = group("same-id");
    client.declare(&spec).await.unwrap();

    let message = |id, group| seal(QueueMessage::text("x").with_message_id(id)).with_only_group(Some(group));
    let batch = vec![message("shared", "gone"), message("shared", "g"), message("own", "gone")];
    let receipts = client.try_send(spec.topic(), batch).await;
    client.await_backlog(&spec, 1).await;
    client.finish().await;
    assert!(receipts[1].as_ref().err().is_none_or(|error| error.may_be_stored()), "{receipts:?}");
    let returned = receipts[2].as_ref().unwrap_err();
    assert!(returned.kind() == ErrorKind::NotFound && !returned.may_be_stored(), "{returned:?}");
}

#[tokio::test]
async fn a_dead_letter_brings_back_its_deleted_queue() {
    let (client, letters) = (Client::new().await, group("letters").dead_letters().unwrap());
    client.declare(&letters).await.unwrap();
    client.send(letters.topic(), ["purged"]).await;
    client.queue.remove(&Resource::Topic(letters.topic().clone())).await.unwrap();
    client.send(letters.topic(), ["kept"]).await;
    assert_eq!(texts(&*client.queue.browse(&letters).await.unwrap(), 1).await, ["kept"]);
    client.finish().await;
}

#[tokio::test]
async fn a_foreign_reply_address_is_a_queue_or_else_a_topic() {
    let (client, queue, spec) = (Client::new().await, unique("replies"), group("replies"));
    pika(json!([["queue_declare", { "queue": queue, "durable": true, "arguments": { "x-expires": 120_000 } }]])).await;
    client.send(&Topic::reply_to(&queue).unwrap(), ["by queue"]).await;
    assert_eq!(pika(json!([["get", { "queue": queue }]])).await["body"], "by queue");

    let consumer = client.subscribe(&GroupSpec::broadcast(spec.topic().clone())).await;
    client.send(&Topic::reply_to(spec.topic().as_str()).unwrap(), ["by topic"]).await;
    assert_eq!(texts(&*consumer, 1).await, ["by topic"]);
}

#[tokio::test]
async fn more_topics_than_a_connection_has_channels_can_be_published_to() {
    let client = Client::new().await;
    let inbox = |n: usize| Topic::inbox(None, &format!("gone-{n}")).unwrap();
    for wave in 0..22 {
        let inboxes: Vec<_> = (wave * 100..wave * 100 + 100).map(inbox).collect();
        let receipts = join_all(inboxes.iter().map(|inbox| client.try_send_one(inbox, "x"))).await;
        assert!(receipts.iter().all(Result::is_ok), "{receipts:?}");
    }
}

#[tokio::test]
async fn a_full_queue_gives_the_other_groups_three_copies_at_most() {
    let (client, spec) = (Client::new().await, group("copies"));
    let full = super::delay::bind_a_full_queue(&client, &spec).await;
    let config = anymq_integration::Broker::Amqp.toml().parse().unwrap();
    let mq = anymq::MessageQueueFactory::new().create(&config).await.unwrap();
    let error =
        mq.publish(spec.topic().as_str(), "x").timeout(std::time::Duration::from_secs(10)).await.unwrap_err();
    assert!(error.is_stored_in_part() && error.message().contains("others may have a copy"), "{error}");
    assert_eq!(client.queue.backlog(&spec).await.unwrap(), 1 + 3);
    pika(json!([["queue_delete", { "queue": full }]])).await;
    client.finish().await;
}

#[tokio::test]
async fn on_a_cluster_a_reply_that_finds_no_inbox_is_tried_for_a_second_and_then_dropped() {
    let client = Client::with(settings(json!({ "queue_type": "quorum" }))).await;
    let began = std::time::Instant::now();
    client.send(&Topic::inbox(None, &unique("gone")).unwrap(), ["reply"]).await;
    assert!(began.elapsed().as_secs() >= 1);
    client.finish().await;
}
