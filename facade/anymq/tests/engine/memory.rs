//! The memory backend counts acks late, and leaves acked messages for publishers to drop. Neither may keep anybody waiting.

use std::{pin::pin, sync::Arc, time::Duration};

use anymq_core::{
    Backend, Bytes, Consumer, Group, GroupSpec, MessageQueue, Outbound, Resource, Settings, Topic,
    settings::Section,
};
use anymq_memory::MemoryBackend;
use futures::{FutureExt, TryStreamExt, poll};
use tokio::time::Instant;

use crate::support::memory;

/// The backend alone, with one group that holds `capacity` messages and is full.
async fn full_group(capacity: usize) -> (Arc<dyn MessageQueue>, GroupSpec) {
    let settings = Settings::new(Section::new(serde_json::json!({ "capacity": capacity })));
    let queue = MemoryBackend::default().connect(&settings).await.unwrap();
    let spec = GroupSpec::durable(Topic::new("t").unwrap(), Group::new("g").unwrap());
    queue.declare(&Resource::Group(spec.clone())).await.unwrap();
    assert!(queue.publish(batch(&spec, capacity)).await.iter().all(Result::is_ok));
    (queue, spec)
}

fn batch(spec: &GroupSpec, count: usize) -> Outbound {
    Outbound::new(spec.topic().clone(), vec!["x".into(); count], Instant::now() + Duration::from_secs(60))
}

async fn receive_and_ack_one(consumer: &dyn Consumer) {
    let (_, token) = consumer.receive(2).await.unwrap().remove(0).into_parts();
    consumer.ack(token);
}

#[tokio::test]
async fn an_ack_alone_wakes_a_consumer_whose_window_was_full() {
    let (queue, spec) = full_group(4).await;
    let consumer = queue.subscribe(&spec).await.unwrap();
    consumer.set_window(2);
    let mut held = consumer.receive(4).await.unwrap();
    for inbound in held.split_off(2) {
        consumer.ack(inbound.into_parts().1);
    }
    queue.publish(batch(&spec, 2)).await;

    for inbound in held {
        let mut receiving = consumer.receive(4);
        assert!(poll!(&mut receiving).is_pending());
        consumer.ack(inbound.into_parts().1);
        assert_eq!(receiving.now_or_never().unwrap().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn each_ack_wakes_a_publisher_that_has_waited_since_before_the_member_came() {
    let (queue, spec) = full_group(4).await;
    let mut publishing = pin!(queue.publish(batch(&spec, 2)));
    assert!(poll!(&mut publishing).is_pending());

    let consumer = queue.subscribe(&spec).await.unwrap();
    receive_and_ack_one(&*consumer).await;
    assert!(poll!(&mut publishing).is_pending());
    receive_and_ack_one(&*consumer).await;
    assert!(publishing.now_or_never().unwrap().iter().all(Result::is_ok));
    assert_eq!(queue.backlog(&spec).await.unwrap(), 4);
}

#[tokio::test]
async fn an_ack_gives_a_programs_buffer_back_while_an_earlier_message_is_held() {
    let mq = memory().await;
    let mut deliveries = mq.subscribe("t", "g").start_stream().await.unwrap();
    let buffer: Arc<[u8]> = Arc::new([1; 100]);
    mq.publish("t", "held").await.unwrap();
    mq.publish("t", Bytes::from_owner(buffer.clone())).await.unwrap();

    let _held = deliveries.try_next().await.unwrap().unwrap();
    deliveries.try_next().await.unwrap().unwrap().ack();
    assert_eq!(Arc::strong_count(&buffer), 1);
}
