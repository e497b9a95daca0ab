//! `rdkafka`, with `acks=all` and no idempotence, as are its defaults. An offset is stored once it is handled.
//!
//! Tuned, `linger.ms` is 0 with one in flight and otherwise 1, and `fetch.queue.backoff.ms` is 10. For a backlog,
//! `fetch.wait.max.ms` is 10 too. It reads an inbox without a group.
//!
//! Like anymq, it is also idempotent, hashes keys as Java does, and has anymq's four headers in place of its own id. Stripped, it
//! consumes as `kafka_stripped` says, fetches no further ahead than `limits.prefetch_bytes` allows, and commits every 50 ms, or
//! every second with many topics.

use anyhow::Result;
use async_trait::async_trait;
use futures::StreamExt;
use rdkafka::{
    ClientConfig, Message as _, Offset, TopicPartitionList,
    consumer::{Consumer, StreamConsumer},
    message::{BorrowedMessage, Header, Headers, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages, each},
    kafka_stripped,
    message::{ANYMQ_APP_ID, ANYMQ_PRODUCER, ANYMQ_TIMESTAMP, Message, now_ms},
    plan::{Backend, Contender, Run, Workload, group_name},
};

struct Raw {
    producer: FutureProducer,
    topics: Vec<String>,
    headers: Vec<(&'static str, &'static str)>,
    run: Run,
}

fn config() -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", Backend::Kafka.url());
    config
}

pub fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    let mut config = config();
    if run.is_tuned() {
        config.set("linger.ms", run.linger_ms().to_string());
    }
    if run.is_like_anymq() {
        config.set("enable.idempotence", "true").set("partitioner", "murmur2_random");
    }
    let (topics, headers) = (run.topics_from(topic), run.headers_to(topic));
    Ok(Box::new(Raw { producer: config.create()?, topics, headers, run: run.clone() }))
}

impl Raw {
    async fn send(&self, message: Message) -> Result<()> {
        let delivery = {
            let Message { id, key, body } = &message;
            let mut headers = OwnedHeaders::new_with_capacity(self.headers.len() + 4);
            headers = headers.insert(Header { key: self.run.id_header(), value: Some(&id.to_string()) });
            if self.run.is_like_anymq() {
                for (key, value) in [ANYMQ_APP_ID, ANYMQ_PRODUCER, (ANYMQ_TIMESTAMP, &now_ms().to_string())] {
                    headers = headers.insert(Header { key, value: Some(value) });
                }
            }
            for &(key, value) in &self.headers {
                headers = headers.insert(Header { key, value: Some(value) });
            }
            let topic = &self.topics[*id as usize % self.topics.len()];
            let record = FutureRecord { key: key.as_ref(), ..FutureRecord::to(topic) };
            self.producer.send_result(record.payload(body).headers(headers)).map_err(|(error, _)| error)?
        };
        // The client has copied the message.
        drop(message);
        delivery.await?.map_err(|(error, _)| error)?;
        Ok(())
    }
}

async fn handle(consumer: &StreamConsumer, run: &Run, topic: &str, handler: Handler) -> Result<()> {
    let has_group = !run.is_light_inbox(topic);
    if run.contender == Contender::Stripped && has_group {
        return kafka_stripped::handle(consumer, topic, handler).await;
    }
    let mut messages = consumer.stream();
    while let Some(message) = messages.next().await {
        let message = message?;
        hand_over(&message, run.id_header(), &handler);
        if has_group {
            consumer.store_offset_from_message(&message)?;
        }
    }
    Ok(())
}

fn hand_over(message: &BorrowedMessage<'_>, id_header: &str, handler: &Handler) {
    let id = message.headers().and_then(|headers| headers.iter().find(|header| header.key == id_header));
    handler(id.and_then(|id| id.value), message.payload().unwrap_or_default());
}

#[async_trait]
impl Client for Raw {
    async fn publish(&self, messages: Messages<'_>, window: usize) -> Result<()> {
        each(messages, window, |message| self.send(message)).await
    }

    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        let mut config = config();
        config.set("group.id", group_name(Backend::Kafka, topic)).set("enable.auto.offset.store", "false");
        if self.run.is_tuned() {
            config.set("fetch.queue.backoff.ms", "10");
            if self.run.shape().workload == Workload::Backlog {
                config.set("fetch.wait.max.ms", "10");
            } else if self.run.shape().topics > 1 {
                // As anymq has with many subscriptions.
                config.set("fetch.wait.max.ms", "3000");
            }
        }
        if self.run.contender == Contender::Stripped {
            let commit_interval_ms = if self.run.shape().topics > 1 { "1000" } else { "50" };
            config
                .set("queued.max.messages.kbytes", "28672")
                .set("auto.commit.interval.ms", commit_interval_ms);
        }
        let consumer: StreamConsumer = config.create()?;
        if self.run.is_light_inbox(topic) {
            let mut inbox = TopicPartitionList::new();
            inbox.add_partition_offset(topic, 0, Offset::Beginning)?;
            consumer.assign(&inbox)?;
        } else {
            consumer.subscribe(&[topic])?;
        }
        let (run, topic) = (self.run.clone(), topic.to_owned());
        Ok(Box::pin(async move {
            stop.run_until_cancelled(handle(&consumer, &run, &topic, handler)).await.transpose()?;
            // Dropping it commits, and blocks until the broker has answered.
            Ok(tokio::task::spawn_blocking(|| drop(consumer)).await?)
        }))
    }
}
