//! A broker of the test's own, with settings that the shared one lacks. The checks share it, as it is slow to start.

use std::{thread, time::Duration};

use anymq_core::{ErrorKind, GroupSpec, QueueMessage, Resource, Settings, Topic};
use anymq_integration::{Broker, private::PrivateBroker};
use serde_json::json;

use super::support::*;

const LOOKAHEAD: usize = 1000;

#[tokio::test]
async fn a_broker_that_partitions_every_topic_and_looks_ahead_little_behaves_the_same() {
    let broker = PrivateBroker::setup(Broker::Pulsar)
        .setting("allowAutoTopicCreationType", "partitioned")
        .setting("defaultNumPartitions", 2)
        .setting("delayedDeliveryFixedDelayDetectionLookahead", LOOKAHEAD)
        .setting("keepAliveIntervalSeconds", 2)
        .start()
        .await;
    let settings = settings(json!({"url": broker.url()}));
    let queue = connect_with(settings.clone()).await;
    equal_delays_do_not_block_the_message_behind_them(&queue).await;
    the_ordered_setting_is_remembered(&queue).await;
    acks_and_pongs_go_on_while_the_runtime_is_blocked(&queue, &settings).await;
    nothing_is_created_unasked(&connect_with(settings.with_create_topics(false)).await).await;
}

async fn equal_delays_do_not_block_the_message_behind_them(queue: &Queue) {
    let spec = fresh_group();
    let consumer = queue.subscribe(&spec).await.unwrap();
    let message = |id: usize| QueueMessage::text("later").with_message_id(id.to_string()).with_key("k");
    let delayed = (0..2 * LOOKAHEAD).map(|id| message(id).with_delay(Duration::from_secs(3600)));
    publish(queue, spec.topic(), delayed.chain([QueueMessage::text("now").with_key("k")])).await;
    assert_eq!(take(&*consumer, 1).await[0].message().body(), b"now");
}

async fn the_ordered_setting_is_remembered(queue: &Queue) {
    let (spec, conflict) = (fresh_group(), ErrorKind::Conflict);
    declare(queue, &spec).await.unwrap();
    assert_eq!(failure(declare(queue, &spec.clone().with_ordered(true)).await).kind(), conflict);
    queue.remove(&Resource::Group(spec.clone())).await.unwrap();
    declare(queue, &spec.with_ordered(true)).await.unwrap();
}

async fn acks_and_pongs_go_on_while_the_runtime_is_blocked(queue: &Queue, settings: &Settings) {
    let spec = fresh_group();
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(queue, spec.topic(), numbered(2)).await;
    ack(&*consumer, take(&*consumer, 1).await);

    let observe = async || {
        let (observer, clock) = (connect_with(settings.clone()).await, fresh_group());
        until("the ack has arrived", async || observer.backlog(&spec).await.unwrap() == 1).await;
        // The broker gives up a connection that is silent for two of its intervals.
        let ticks = observer.subscribe(&clock).await.unwrap();
        publish(&observer, clock.topic(), [QueueMessage::text("").with_delay(Duration::from_secs(8))]).await;
        take(&*ticks, 1).await;
    };
    thread::scope(|scope| _ = scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(observe())));

    ack(&*consumer, take(&*consumer, 1).await);
    consumer.close().await.unwrap();
}

async fn nothing_is_created_unasked(queue: &Queue) {
    let (spec, inbox) = (fresh_group(), Topic::inbox(None, "test").unwrap());
    let control = spec.topic().control();
    // The second round would find what the first had created.
    for _ in 0..2 {
        for topic in [spec.topic(), &inbox] {
            assert_eq!(
                failure(try_publish(queue, topic, numbered(1)).await.remove(0)).kind(),
                ErrorKind::NotFound
            );
        }
        assert_eq!(failure(queue.backlog(&spec).await).kind(), ErrorKind::NotFound);
        assert!(!queue.may_have_subscribers(&control).await.unwrap());
    }
    let _listener = queue.subscribe(&GroupSpec::broadcast(control.clone())).await.unwrap();
    assert!(queue.may_have_subscribers(&control).await.unwrap());
    let owner = queue.subscribe(&GroupSpec::broadcast(inbox.clone())).await.unwrap();
    publish(queue, &inbox, numbered(1)).await;
    assert_eq!(numbers(&take(&*owner, 1).await), [0]);
}
