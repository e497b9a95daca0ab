//! Following the engine's window, and staying within its bytes.

use anymq_core::GroupSpec;
use anymq_integration::driver::{large, leading_number as number, take_until_overflow};
use tokio::time::timeout;

use super::support::*;

async fn await_sent(spec: &GroupSpec, wanted: u64) {
    let sent = async || stats(spec.topic()).await["subscriptions"]["g"]["msgOutCounter"] == wanted;
    until(&format!("the broker has sent {wanted} messages"), sent).await;
}

async fn permits(spec: &GroupSpec) -> serde_json::Value {
    stats(spec.topic()).await["subscriptions"]["g"]["consumers"][0]["availablePermits"].take()
}

#[tokio::test]
async fn the_broker_sends_as_far_ahead_as_the_window_says() {
    let (queue, spec) = (connect().await, fresh_group().with_window(2));
    let consumer = queue.subscribe(&spec).await.unwrap();
    // Too few at a time to be batched, so that the broker counts messages.
    for _ in 0..4 {
        publish(&queue, spec.topic(), numbered(100)).await;
    }
    await_sent(&spec, 2).await;
    consumer.set_window(100);
    await_sent(&spec, 100).await;

    consumer.set_window(0);
    ack(&*consumer, take(&*consumer, 100).await);
    until("the acks have arrived", async || {
        stats(spec.topic()).await["subscriptions"]["g"]["msgBacklog"] == 300
    })
    .await;
    await_sent(&spec, 100).await;
    assert_eq!(permits(&spec).await, 0);
    consumer.set_window(3);
    await_sent(&spec, 103).await;
}

#[tokio::test]
async fn a_window_of_one_gets_through_batches_on_every_partition() {
    let (queue, spec) = (connect().await, fresh_group().with_window(1));
    admin("PUT", &path(spec.topic(), "partitions"), "3").await;
    let consumer = queue.subscribe(&spec).await.unwrap();
    consumer.set_window(1);
    publish(&queue, spec.topic(), numbered(600)).await;
    let mut seen = Vec::new();
    for _ in 0..600 {
        let taken = take(&*consumer, 1).await;
        seen.extend(numbers(&taken));
        ack(&*consumer, taken);
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..600));
}

#[tokio::test]
async fn what_goes_beyond_the_buffer_comes_again_in_order() {
    let (queue, spec) = (connect().await, fresh_group().with_ordered(true).with_buffer_bytes(105_000));
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), large(100, 10_000)).await;
    await_sent(&spec, 100).await;
    let kept = take_until_overflow(&*consumer).await;
    let count = kept.len();
    assert!((10..100).contains(&count) && kept.iter().map(number).eq(0..count));
    ack(&*consumer, kept);
    consumer.close().await.unwrap();

    let consumer = queue.subscribe(&spec.with_prefetch(8)).await.unwrap();
    assert_eq!(
        Vec::from_iter(take(&*consumer, 100 - count).await.iter().map(number)),
        Vec::from_iter(count..100)
    );
}

#[tokio::test]
async fn one_receive_is_bounded_in_bytes_and_a_broadcast_gets_again_what_did_not_fit() {
    let queue = connect().await;
    let spec = GroupSpec::broadcast(fresh_group().topic().clone()).with_buffer_bytes(2 << 20);
    let consumer = queue.subscribe(&spec).await.unwrap();
    publish(&queue, spec.topic(), large(30, 800_000)).await;
    let mut seen = Vec::new();
    while seen.len() < 30 {
        let batch = timeout(PATIENCE, consumer.receive(500)).await.unwrap().unwrap();
        assert!(batch.len() <= 3, "{}", batch.len());
        seen.extend(batch.iter().map(number));
    }
    seen.sort_unstable();
    assert_eq!(seen, Vec::from_iter(0..30));
}
