//! What a lost node must not do, on real clusters. A cluster takes long to start, so most of them run only in
//! `integration/soak`.

mod amqp;
mod kafka;
mod pulsar;
mod rocketmq;

use std::{collections::BTreeSet, time::Duration};

use anymq::{MessageQueueFactory, Mq, QueueMessage, Request, Server};
use anymq_integration::driver::{PATIENCE, eventually};
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::timeout;

async fn connect(toml: &str) -> Mq {
    MessageQueueFactory::new().create(&toml.parse().unwrap()).await.unwrap()
}

fn numbers(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| number.to_string())
}

/// Joins a group until it has seen this many distinct texts.
async fn distinct(mq: &Mq, topic: &str, group: &str, count: usize) -> BTreeSet<String> {
    let mut deliveries = mq.subscribe(topic, group).start_stream().await.unwrap();
    let mut texts = BTreeSet::new();
    while texts.len() < count {
        let delivery = timeout(PATIENCE, deliveries.next()).await.expect("a message comes").unwrap().unwrap();
        texts.insert(delivery.message().decode_text().unwrap().to_owned());
        delivery.ack();
    }
    texts
}

async fn serve_echo(mq: &Mq) -> Server {
    mq.serve("echo")
        .on_invoke(async |request: Request<u32>| Ok(request.into_payload()))
        .start()
        .await
        .unwrap()
}

/// Waits until a call is answered and the `Mq` is healthy.
async fn works(mq: &Mq) {
    eventually(async || mq.remote("echo").invoke::<u32>(7).timeout(Duration::from_secs(3)).await.is_ok())
        .await;
    eventually(async || mq.health().await.is_ok()).await;
}

/// Publishes 32 keys at once while some of a topic's partitions are down. Those of the others are confirmed although they leave in
/// one batch with the rest, whose timeout never comes.
async fn assert_some_keys_go_on(mq: &Mq, topic: &str) {
    let publish = |key: String| {
        mq.publish(topic, QueueMessage::text("x").with_key(key)).timeout(100 * PATIENCE).into_future()
    };
    let publishes: FuturesUnordered<_> = numbers(32).map(publish).collect();
    let first =
        timeout(PATIENCE, publishes.take(6).collect::<Vec<_>>()).await.expect("healthy keys are held up");
    assert!(first.iter().all(Result::is_ok), "{first:?}");
}
