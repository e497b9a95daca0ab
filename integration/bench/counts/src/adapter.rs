//! One adapter on its broker, without the engine. The figures cover its encoding and decoding, and its client's work.
//!
//! Callgrind slows the client down so much that the broker always has a full batch for it, which keeps the figures steady.

use std::time::Duration;

use anyhow::Result;
use anymq_core::{
    Backend, Consumer, Group, GroupSpec, MessageQueue, Outbound, QueueMessage, Resource, Settings, Topic,
    now_ms, settings::Section,
};
use serde_json::json;
use tokio::time::Instant;

use crate::work::{count, message};

const MESSAGES: usize = 10_000;
const BATCH: usize = 250;

/// Opens the connections, and lets buffers grow.
const WARM_UP: usize = 2 * BATCH;

/// A backend, and its broker's usual address on this machine.
pub fn find(name: &str) -> Option<(Box<dyn Backend>, &'static str)> {
    let backends: Vec<(Box<dyn Backend>, _)> = vec![
        #[cfg(feature = "pulsar")]
        (Box::new(anymq_pulsar::PulsarBackend::default()), "pulsar://127.0.0.1:6650"),
        #[cfg(feature = "amqp")]
        (Box::new(anymq_amqp::AmqpBackend::default()), "amqp://guest:guest@127.0.0.1:5672/%2f"),
        #[cfg(feature = "rocketmq")]
        (Box::new(anymq_rocketmq::RocketMqBackend::default()), "127.0.0.1:9876"),
        #[cfg(feature = "kafka")]
        (Box::new(anymq_kafka::KafkaBackend::default()), "127.0.0.1:9092"),
    ];
    backends.into_iter().find(|(backend, _)| backend.name() == name)
}

pub async fn run(backend: Box<dyn Backend>, url: &str) -> Result<()> {
    let queue = backend.connect(&Settings::new(Section::new(json!({ "url": url })))).await?;
    let topic = Topic::new(&format!("counts-{}", now_ms()))?;
    let spec = GroupSpec::durable(topic.clone(), Group::new("billing")?).with_prefetch(4 * BATCH);
    queue.declare(&Resource::Group(spec.clone())).await?;

    publish(&*queue, &topic, &sealed(0..WARM_UP)).await?;
    let messages = sealed(WARM_UP..WARM_UP + MESSAGES);
    count("Encode and publish", MESSAGES, publish(&*queue, &topic, &messages)).await?;

    // A client may fetch everything as soon as it has joined, so joining counts too.
    let consuming = async {
        let consumer = queue.subscribe(&spec).await?;
        consume(&*consumer, WARM_UP + MESSAGES).await.map(|()| consumer)
    };
    count("Receive, decode and ack", WARM_UP + MESSAGES, consuming).await?.close().await?;

    queue.remove(&Resource::Group(spec)).await?;
    queue.remove(&Resource::Topic(topic)).await?;
    Ok(queue.close().await?)
}

/// With all that the engine would add.
fn sealed(numbers: std::ops::Range<usize>) -> Vec<QueueMessage> {
    let base = message()
        .with_timestamp_ms(now_ms())
        .with_app_id("orders")
        .with_producer("orders-7d9f8c6b5-x2x4k-1-a1b2c3");
    numbers.map(|number| base.clone().with_message_id(format!("{number:036}"))).collect()
}

async fn publish(queue: &dyn MessageQueue, topic: &Topic, messages: &[QueueMessage]) -> Result<()> {
    for batch in messages.chunks(BATCH) {
        let deadline = Instant::now() + Duration::from_secs(60);
        for receipt in queue.publish(Outbound::new(topic.clone(), batch.to_vec(), deadline)).await {
            receipt?;
        }
    }
    Ok(())
}

async fn consume(consumer: &dyn Consumer, mut messages: usize) -> Result<()> {
    while messages > 0 {
        for inbound in consumer.receive(messages.min(BATCH)).await? {
            consumer.ack(inbound.into_parts().1);
            messages -= 1;
        }
    }
    Ok(())
}
