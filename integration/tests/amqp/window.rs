//! Following the engine's window, and staying within its bytes.

use std::time::Duration;

use anymq::{Delivery, MessageQueueFactory};
use anymq_core::{ErrorKind, GroupSpec, QueueMessage, now_ms};
use anymq_integration::{
    Broker,
    driver::{large, leading_number as number, take_until_overflow},
    private::PrivateBroker,
    unique,
};
use anymq_testkit::Seen;
use futures::poll;
use serde_json::json;
use tokio::time::timeout;

use super::support::*;

#[tokio::test]
async fn members_with_small_windows_share_a_backlog() {
    for client in Client::of_each_queue_type().await {
        let spec = group("share").with_window(2);
        client.declare(&spec).await.unwrap();
        client.send(spec.topic(), numbers(0..400)).await;
        let mut members = Vec::new();
        for first in [0, 2, 4, 6] {
            let member = client.subscribe(&spec).await;
            member.set_window(2);
            assert_eq!(Vec::from_iter(take(&*member, 2).await.iter().map(number)), [first, first + 1]);
            members.push(member);
        }
        client.await_backlog(&spec, 392).await;
        client.finish().await;
    }
}

#[tokio::test]
async fn a_window_that_rises_and_falls_gives_each_message_once_and_keeps_every_ack() {
    let [classic, quorum] = Client::of_each_queue_type().await;
    // A quorum queue takes back what is on its way to a consumer that is replaced, and delivers it later.
    for (client, keeps_order) in [(classic, true), (quorum, false)] {
        let spec = group("resize").with_window(2);
        let consumer = client.subscribe(&spec).await;
        consumer.set_window(2);
        client.send(spec.topic(), numbers(0..3000)).await;
        let held = take(&*consumer, 1).await.remove(0);
        let mut seen = Vec::new();
        for window in [4, 16, 0, 3, 100, 0, 500, 0, 2, 50, 0, 500] {
            consumer.set_window(window);
            // All of them are unacked at once.
            for inbound in take(&*consumer, window.saturating_sub(1)).await {
                seen.push(number(&inbound));
                ack(&*consumer, inbound);
            }
            client.queue.ping().await.unwrap();
        }
        assert!(!held.into_parts().1.lease().is_revoked());
        assert!(!keeps_order || seen.iter().copied().eq(1..=seen.len()), "{seen:?}");
        consumer.close().await.unwrap();

        let left = 3000 - seen.len();
        client.await_backlog(&spec, left as u64).await;
        seen.extend(
            texts(&*client.subscribe(&spec).await, left)
                .await
                .iter()
                .map(|text| text.parse::<usize>().unwrap()),
        );
        seen.sort();
        assert_eq!(seen, Vec::from_iter(0..3000));
        client.finish().await;
    }
}

#[tokio::test]
async fn a_backlog_of_old_messages_comes_whole_and_in_order_and_so_does_what_follows_it() {
    for client in Client::of_each_queue_type().await {
        let spec = group("old").with_ordered(true).with_prefetch(200);
        client.declare(&spec).await.unwrap();
        let old = |text| QueueMessage::text(text).with_timestamp_ms(now_ms() - 60_000);
        client.send(spec.topic(), numbers(0..2000).into_iter().map(old)).await;
        let consumer = client.subscribe(&spec).await;
        assert_eq!(texts(&*consumer, 2000).await, numbers(0..2000));
        client.send(spec.topic(), ["new"]).await;
        assert_eq!(texts(&*consumer, 1).await, ["new"]);
        client.finish().await;
    }
}

#[tokio::test]
async fn a_member_whose_window_has_fallen_leaves_new_messages_to_others() {
    for client in Client::of_each_queue_type().await {
        let spec = group("fallen");
        let consumer = client.subscribe(&spec).await;
        consumer.set_window(2);
        // Its first prefetch has room for all that is sent while this waits.
        until(async || {
            client.send(spec.topic(), ["x"]).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
            client.queue.backlog(&spec).await.unwrap() > 3
        })
        .await;
        client.finish().await;
    }
}

#[tokio::test]
async fn an_ordered_member_stays_the_active_one_whatever_its_window() {
    for client in Client::of_each_queue_type().await {
        let spec = group("active").with_ordered(true).with_window(2);
        let (active, _standby) = (client.subscribe(&spec).await, client.subscribe(&spec).await);
        for window in [0, 100, 0, 2] {
            active.set_window(window);
            client.send(spec.topic(), numbers(0..50)).await;
            assert_eq!(texts(&*active, 50).await, numbers(0..50));
        }
        client.finish().await;
    }
}

#[tokio::test]
async fn what_goes_beyond_the_buffer_comes_again_in_order() {
    for client in Client::of_each_queue_type().await {
        for ordered in [false, true] {
            let spec = group("bytes").with_ordered(ordered).with_buffer_bytes(105_000);
            let consumer = client.subscribe(&spec).await;
            client.send(spec.topic(), large(200, 10_000)).await;
            if ordered {
                client.await_backlog(&spec, 0).await;
            }
            let kept = take_until_overflow(&*consumer).await;
            assert!((10..200).contains(&kept.len()) && kept.iter().map(number).eq(0..kept.len()));
            let mut next = kept.len();
            kept.into_iter().for_each(|inbound| _ = ack(&*consumer, inbound));
            consumer.close().await.unwrap();

            // Each of these leaves while it has only a part of what the first gave back.
            for count in [0, 3, 20, 200 - next - 23] {
                client.await_backlog(&spec, 200 - next as u64).await;
                let consumer = client.subscribe(&spec.clone().with_prefetch(8)).await;
                for _ in 0..count {
                    let inbound = take(&*consumer, 1).await.remove(0);
                    assert!(!ordered || number(&inbound) == next, "{} for {next}", number(&inbound));
                    ack(&*consumer, inbound);
                    next += 1;
                }
                consumer.close().await.unwrap();
            }
            client.await_backlog(&spec, 0).await;
        }
        client.finish().await;
    }
}

#[tokio::test]
async fn a_member_that_leaves_while_deliveries_are_on_their_way_keeps_the_order() {
    for client in Client::of_each_queue_type().await {
        let spec = group("leave").with_ordered(true);
        let first = client.subscribe(&spec).await;
        client.send(spec.topic(), numbers(0..60)).await;
        take(&*first, 60).await;
        first.close().await.unwrap();

        // Each leaves right after it has joined, or after it has acked all that it was sent.
        let mut next = 0;
        for count in [0, 4].repeat(10) {
            client.await_backlog(&spec, 60 - next as u64).await;
            let member = client.subscribe(&spec.clone().with_prefetch(4)).await;
            for inbound in take(&*member, count).await {
                assert_eq!(number(&inbound), next);
                ack(&*member, inbound);
                next += 1;
            }
            member.close().await.unwrap();
        }
        client.finish().await;
    }
}

#[tokio::test]
async fn one_receive_is_bounded_in_bytes_and_a_broadcast_drops_nothing() {
    let client = Client::new().await;
    let spec = GroupSpec::broadcast(group("whole").topic().clone()).with_buffer_bytes(6 << 20);
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), large(30, 800_000)).await;
    let mut seen = Vec::new();
    while seen.len() < 30 {
        let batch = timeout(PATIENCE, consumer.receive(500)).await.unwrap().unwrap();
        assert!(batch.len() <= 6, "{}", batch.len());
        seen.extend(batch.iter().map(number));
    }
    assert_eq!(seen, Vec::from_iter(0..30));
    client.finish().await;
}

#[tokio::test]
async fn nothing_waits_until_the_brokers_consumer_timeout() {
    let broker = PrivateBroker::setup(Broker::Amqp).setting("consumer_timeout", 4000).start().await;
    broker.rabbitmqctl(&["eval", "application:set_env(rabbit, channel_tick_interval, 200)."]).await;
    let client = Client::with(settings(json!({ "url": broker.url(), "consumer_timeout": "4s" }))).await;
    a_member_that_falls_behind_is_overloaded(&client).await;
    a_paused_broadcast_goes_on_in_order(&client).await;
    a_broadcast_leaves_no_queue_behind(&client, &broker).await;
    for ordered in [false, true] {
        a_backlog_that_outlasts_the_timeout_is_handled_once(&broker, ordered).await;
    }
}

async fn a_backlog_that_outlasts_the_timeout_is_handled_once(broker: &PrivateBroker, ordered: bool) {
    let config = format!("{}consumer_timeout = '4s'", broker.toml()).parse().unwrap();
    let (mq, topic) = (MessageQueueFactory::new().create(&config).await.unwrap(), unique("pace"));
    mq.declare(&topic, "g").ordered(ordered).await.unwrap();
    mq.publish_all(&topic, numbers(0..300)).await.into_result().unwrap();
    let seen = Seen::default();
    let note = seen.clone();
    let handler = move |delivery: Delivery| {
        let note = note.clone();
        async move {
            tokio::time::sleep(Duration::from_millis(30)).await;
            note.push((delivery.message().decode_text()?.to_owned(), delivery.is_lost()));
            Ok(())
        }
    };
    let _subscription = mq.subscribe(&topic, "g").ordered(ordered).start(handler).await.unwrap();
    let once_each = Vec::from_iter(numbers(0..300).into_iter().map(|number| (number, false)));
    assert_eq!(seen.at_least(300).await, once_each);
    mq.shutdown().await.unwrap();
}

async fn a_member_that_falls_behind_is_overloaded(client: &Client) {
    let spec = group("behind").with_ordered(true);
    let consumer = client.subscribe(&spec).await;
    client.send(spec.topic(), numbers(0..500)).await;
    let mut handled = 0;
    let error = loop {
        match consumer.receive(1).await {
            Ok(mut batch) => _ = ack(&*consumer, batch.remove(0)),
            Err(error) => break error,
        }
        handled += 1;
        // The handler's work.
        tokio::time::sleep(Duration::from_millis(20)).await;
    };
    assert!(error.kind() == ErrorKind::Overloaded && error.message().contains("consumer_timeout"), "{error}");
    consumer.close().await.unwrap();
    assert_eq!(texts(&*client.subscribe(&spec).await, 500 - handled).await, numbers(handled..500));
}

async fn a_paused_broadcast_goes_on_in_order(client: &Client) {
    let witness = group("paused");
    let spec = GroupSpec::broadcast(witness.topic().clone()).with_window(10);
    let consumer = client.subscribe(&spec).await;
    consumer.set_window(10);
    client.send(spec.topic(), numbers(0..100)).await;
    let held = take(&*consumer, 1).await.remove(0);
    consumer.set_window(0);

    // The pause lasts until the broker has timed out a message that it delivered later.
    let witness = client.subscribe(&witness).await;
    client.send(spec.topic(), ["100"]).await;
    let (_, token) = take(&*witness, 1).await.remove(0).into_parts();
    timeout(PATIENCE, token.lease().wait_until_revoked()).await.unwrap();

    consumer.set_window(10);
    ack(&*consumer, held);
    assert_eq!(texts(&*consumer, 100).await, numbers(1..101));
    consumer.close().await.unwrap();
}

async fn a_broadcast_leaves_no_queue_behind(client: &Client, broker: &PrivateBroker) {
    let spec = GroupSpec::broadcast(group("left").topic().clone());
    drop(client.subscribe(&spec).await);
    for polls in 1..30 {
        let mut subscribing = client.queue.subscribe(&spec);
        for _ in 0..polls {
            if poll!(&mut subscribing).is_ready() {
                break;
            }
            client.queue.ping().await.unwrap();
        }
    }
    until(async || !broker.rabbitmqctl(&["list_queues", "name"]).await.contains("..all.")).await;
}
