//! What a lost node must not do, on real clusters. Each broker has one test, since a cluster takes long to start.

mod amqp;
mod kafka;
mod rocketmq;

use std::{collections::BTreeSet, time::Duration};

use anymq::{MessageQueueFactory, Mq, Request, Server};
use anymq_integration::driver::{PATIENCE, eventually};
use futures::StreamExt;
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
