//! Prefetch, acks, hand-over, expiry and browsing.

use std::time::Duration;

use anymq::{HandlerError, MessageQueueConfig, MessageQueueFactory};
use anymq_core::{ErrorKind, GroupSpec, QueueMessage, Topic};
use anymq_integration::{Broker, unique};
use serde_json::json;
use tokio::time::timeout;

use super::support::*;

#[tokio::test]
async fn a_member_that_does_not_ack_holds_no_more_than_its_prefetch() {
    let (client, spec) = (Client::new().await, group("prefetch").with_prefetch(10));
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), numbers(0..2000)).await;
    take(&*consumer, 10).await;
    assert_eq!(client.queue.backlog(&spec).await.unwrap(), 1990);
    client.finish().await;
}

#[tokio::test]
async fn acks_around_a_held_message_free_the_window_and_never_cover_it() {
    for client in Client::of_each_queue_type().await {
        let spec = group("sparse").with_prefetch(20);
        let consumer = client.subscribe(&spec).await;
        client.send(spec.topic(), numbers(0..200)).await;
        texts(&*consumer, 5).await;
        take(&*consumer, 1).await;
        assert_eq!(texts(&*consumer, 194).await, numbers(6..200));
        consumer.close().await.unwrap();

        client.await_backlog(&spec, 1).await;
        assert_eq!(texts(&*client.subscribe(&spec).await, 1).await, ["5"]);
        client.finish().await;
    }
}

#[tokio::test]
async fn the_next_member_of_an_ordered_group_goes_on_where_the_last_one_stopped() {
    for client in Client::of_each_queue_type().await {
        let spec = group("handover").with_ordered(true).with_prefetch(50);
        let [closed, dropped, last] =
            [client.subscribe(&spec).await, client.subscribe(&spec).await, client.subscribe(&spec).await];
        let urgent = |(n, text)| QueueMessage::text(text).with_priority((n % 10) as u8);
        client.send(spec.topic(), numbers(0..300).into_iter().enumerate().map(urgent)).await;
        assert_eq!(texts(&*closed, 10).await, numbers(0..10));
        closed.close().await.unwrap();
        // Which waiting member is next is the broker's choice.
        let (first, second, from) = tokio::select! {
            seen = texts(&*dropped, 10) => (0, 1, seen),
            seen = texts(&*last, 10) => (1, 0, seen),
        };
        assert_eq!(from, numbers(10..20));
        let mut members = [Some(dropped), Some(last)];
        members[first] = None;
        assert_eq!(texts(members[second].as_deref().unwrap(), 280).await, numbers(20..300));
        client.finish().await;
    }
}

#[tokio::test]
async fn a_quorum_queue_redelivers_without_limit() {
    let (client, spec) = (Client::with(settings(json!({ "queue_type": "quorum" }))).await, group("limit"));
    client.declare(&spec).await.unwrap();
    let sent = seal("again");
    client.send(spec.topic(), [sent.clone()]).await;
    for _ in 0..25 {
        let consumer = client.queue.subscribe(&spec).await.unwrap();
        assert_eq!(take(&*consumer, 1).await[0].message(), &sent);
        consumer.close().await.unwrap();
    }
    client.finish().await;
}

#[tokio::test]
async fn a_deleted_queue_is_a_temporary_error_and_revokes_what_was_handed_out() {
    let (client, spec) = (Client::new().await, group("deleted").with_prefetch(1));
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), ["held"]).await;
    let (_, token) = take(&*consumer, 1).await.remove(0).into_parts();
    pika(json!([["queue_delete", { "queue": queue_of(&spec) }]])).await;
    until(async || token.lease().is_revoked()).await;
    assert!(consumer.receive(1).await.unwrap_err().is_temporary());

    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), ["again"]).await;
    assert_eq!(texts(&*consumer, 1).await, ["again"]);
    client.finish().await;
}

#[tokio::test]
async fn the_broker_keeps_expired_messages_only_while_the_group_asks_for_it() {
    for client in Client::of_each_queue_type().await {
        let spec = group("expired");
        let letters = spec.dead_letters().unwrap();
        client.declare(&letters).await.unwrap();
        client.declare(&spec).await.unwrap();
        let brief = |text| seal(QueueMessage::text(text).with_ttl(Duration::from_millis(20)));
        let (dropped, kept) = (brief("dropped"), brief("kept"));
        for (asks, message) in [(true, &kept), (false, &dropped), (true, &kept)] {
            client.subscribe(&spec.clone().with_dead_letter_expired(asks)).await.close().await.unwrap();
            client.send(spec.topic(), [message.clone()]).await;
            client.await_backlog(&spec, 0).await;
        }
        client.await_backlog(&letters, 2).await;
        let browser = client.queue.browse(&letters).await.unwrap();
        assert_eq!([next(&*browser).await, next(&*browser).await], [kept.clone(), kept]);
        browser.close().await.unwrap();
        client.finish().await;
    }
}

#[tokio::test]
async fn a_member_that_joins_does_not_end_the_keeping_of_expired_messages() {
    for client in Client::of_each_queue_type().await {
        let spec = group("expired-shared");
        let letters = spec.dead_letters().unwrap();
        client.declare(&letters).await.unwrap();
        let asking = client.subscribe(&spec.clone().with_dead_letter_expired(true)).await;
        client.subscribe(&spec).await.close().await.unwrap();
        asking.close().await.unwrap();
        client
            .send(spec.topic(), [seal(QueueMessage::text("kept").with_ttl(Duration::from_millis(20)))])
            .await;
        client.await_backlog(&letters, 1).await;
        client.finish().await;
    }
}

#[tokio::test]
async fn browsing_excludes_other_readers_and_leaves_the_rest_in_order() {
    for (client, other) in
        Client::of_each_queue_type().await.into_iter().zip(Client::of_each_queue_type().await)
    {
        let letters = group("browse").dead_letters().unwrap();
        client.declare(&letters).await.unwrap();
        client.send(letters.topic(), numbers(0..150)).await;

        let browser = client.queue.browse(&letters).await.unwrap();
        for rival in [&client, &other] {
            assert_eq!(rival.queue.browse(&letters).await.err().unwrap().kind(), ErrorKind::Unavailable);
        }
        client.send(letters.topic(), ["150"]).await;
        ack(&*browser, take(&*browser, 150).await.remove(0));
        assert!(browser.receive(1).await.unwrap().is_empty());
        browser.close().await.unwrap();

        for first in 1..6 {
            let browser = other.queue.browse(&letters).await.unwrap();
            assert_eq!(texts(&*browser, 1).await, [first.to_string()]);
            browser.close().await.unwrap();
        }
        let browser = client.queue.browse(&letters).await.unwrap();
        assert_eq!(texts(&*browser, 145).await, numbers(6..151));
        browser.close().await.unwrap();
        client.finish().await;
    }
}

#[tokio::test]
async fn an_inbox_can_be_subscribed_again_as_soon_as_it_is_closed() {
    let clients = [Client::new().await, Client::new().await];
    let inbox = GroupSpec::broadcast(Topic::inbox(None, &unique("again")).unwrap());
    for client in clients.iter().cycle().take(20) {
        let consumer = client.subscribe(&inbox).await;
        client.send(inbox.topic(), ["reply"]).await;
        assert_eq!(texts(&*consumer, 1).await, ["reply"]);
        consumer.close().await.unwrap();
    }
}

#[tokio::test]
async fn a_burst_of_single_acks_just_before_closing_is_not_lost() {
    for client in Client::of_each_queue_type().await {
        let spec = group("burst");
        for (spec, browsing) in [(spec.dead_letters().unwrap(), true), (spec, false)] {
            client.declare(&spec).await.unwrap();
            client.send(spec.topic(), numbers(0..400)).await;
            let open = if browsing { client.queue.browse(&spec) } else { client.queue.subscribe(&spec) };
            let reader = open.await.unwrap();
            for inbound in take(&*reader, 400).await.into_iter().skip(1) {
                ack(&*reader, inbound);
            }
            reader.close().await.unwrap();
            until(async || client.queue.backlog(&spec).await.unwrap() > 0).await;
            assert_eq!(client.queue.backlog(&spec).await.unwrap(), 1, "{spec}");
        }
        client.finish().await;
    }
}

#[tokio::test]
async fn a_wait_that_a_handler_asks_for_is_cut_to_what_the_broker_allows() {
    let config: MessageQueueConfig = Broker::Amqp.toml().parse().unwrap();
    let config = config.with_overrides("backends.amqp.consumer_timeout = '1s'").unwrap();
    let (mq, topic) = (MessageQueueFactory::new().create(&config).await.unwrap(), unique("held"));
    let handler = async |_| Err(HandlerError::retry_after(100 * PATIENCE, "busy"));
    let subscription = mq.subscribe(&topic, "g").limit(1).start(handler).await.unwrap();
    mq.publish(&topic, "x").await.unwrap();
    timeout(PATIENCE, subscription.closed()).await.unwrap().unwrap();
    let letters = mq.dead_letters(&topic, "g").list().await.unwrap();
    assert_eq!(letters[0].origin().unwrap().attempts(), 3);
    mq.remove_group(&topic, "g").await.unwrap();
    mq.shutdown().await.unwrap();
}
