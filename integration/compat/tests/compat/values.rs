//! The released values of constants and defaults, which no signature shows. The clock is paused.

use std::{future::pending, time::Duration};

use anymq::{MAX_DELAY, MessageQueueConfig, MessageQueueFactory, Mq, RetryPolicy, codes};
use futures::StreamExt;
use tokio::time::{Instant, sleep};

const SECOND: Duration = Duration::from_secs(1);

async fn memory() -> Mq {
    MessageQueueFactory::new().create(&MessageQueueConfig::memory()).await.unwrap()
}

async fn seconds_until_it_fails<T>(work: impl IntoFuture<Output = anymq::Result<T>>) -> u64 {
    let began = Instant::now();
    assert!(work.await.is_err());
    began.elapsed().as_secs()
}

#[test]
fn constants_keep_their_values() {
    assert_eq!(
        [codes::GENERIC, codes::STOPPED, codes::TIMEOUT, codes::BACKEND],
        [-1, 110_002, 110_100, 110_200]
    );
    assert_eq!(
        [codes::SUBSCRIBE, codes::PUBLISH, codes::HANDLER, codes::REMOTE_HANDLER],
        [110_210, 110_211, 110_212, 110_213]
    );
    assert_eq!(MAX_DELAY, 72 * 3600 * SECOND);
}

#[test]
fn the_backend_the_limits_and_retries_keep_their_defaults() {
    let config = MessageQueueConfig::default();
    assert_eq!((config.backend(), config.max_payload(), config.max_headers()), ("pulsar", 900_000, 16_384));
    assert_eq!(
        RetryPolicy::default(),
        RetryPolicy::attempts(3).backoff(SECOND / 5).multiplier(2.0).jitter(0.2)
    );
}

#[tokio::test(start_paused = true)]
async fn timeouts_keep_their_defaults() {
    let mq = memory().await;
    assert_eq!(seconds_until_it_fails(mq.remote("nobody").invoke::<()>(())).await, 30);

    let stuck = mq.subscribe("t", "g").start(|_| pending()).await.unwrap();
    mq.publish_all("t", vec!["x"; 10_000]).await.into_result().unwrap();
    assert_eq!(seconds_until_it_fails(mq.publish("t", "one too many")).await, 30);
    assert_eq!(seconds_until_it_fails(mq.remove_group("t", "g")).await, 30);
    assert_eq!(seconds_until_it_fails(stuck.close()).await, 30);
}

#[tokio::test(start_paused = true)]
async fn the_prefetch_keeps_its_default() {
    let mq = memory().await;
    let deliveries = mq.subscribe("t", "g").start_stream().await.unwrap();
    mq.publish_all("t", vec!["x"; 1000]).await.into_result().unwrap();
    let held: Vec<_> = deliveries.take_until(sleep(SECOND)).collect().await;
    assert_eq!(held.len(), 500);
}
