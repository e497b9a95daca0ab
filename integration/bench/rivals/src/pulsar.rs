//! The `pulsar` crate, with a Shared subscription and an ack for each message.
//!
//! Tuned, it has `TCP_NODELAY`, and with several messages in flight it sends batches of up to 500, 1 MiB or 1 ms.
//! It batches messages with keys too, although a Key_Shared subscription could not keep those in order. Its inbox is not
//! durable, and replies are not acked.
//!
//! Like anymq, it subscribes as Key_Shared, sends anymq's properties, and has one key in a batch. The crate batches by
//! producer, so that takes a producer for each key. It cannot put the key on the batch itself, as several members would need.

use std::{collections::VecDeque, pin::pin, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use futures::{
    StreamExt,
    future::{Either, select},
};
use pulsar::{ConsumerOptions, Producer, ProducerOptions, Pulsar, SubType, TokioExecutor, producer};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages},
    message::{ANYMQ_APP_ID, ANYMQ_PRODUCER, Message, now_ms},
    plan::{GROUP, Run, Shape},
    process,
};

struct Raw {
    client: Pulsar<TokioExecutor>,
    /// A key is the id modulo the number of keys, so dealing by id keeps it to one producer. Topics take turns likewise.
    producers: Mutex<Vec<Producer<TokioExecutor>>>,
    headers: Vec<(&'static str, &'static str)>,
    run: Run,
}

pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    let Shape { in_flight, keys, .. } = run.shape();
    let topics = run.topics_from(topic);
    let count = if run.is_like_anymq() { keys.max(topics.len()) } else { 1 };
    let client = Pulsar::builder(run.backend.url(), TokioExecutor).build().await?;
    // Otherwise a publish fails once 100 wait for the socket.
    let mut options = ProducerOptions { block_queue_if_full: true, ..Default::default() };
    if run.is_tuned() && in_flight > 1 {
        options.batch_size = Some((in_flight / count).min(500) as u32);
        options.batch_byte_size = Some(1 << 20);
        options.batch_timeout = Some(Duration::from_millis(1));
    }
    let mut producers = Vec::new();
    for topic in topics.iter().cycle().take(count) {
        producers.push(client.producer().with_topic(topic).with_options(options.clone()).build().await?);
    }
    if run.is_tuned() {
        process::turn_nagle_off()?;
    }
    Ok(Box::new(Raw {
        client,
        producers: Mutex::new(producers),
        headers: run.headers_to(topic),
        run: run.clone(),
    }))
}

impl Raw {
    fn native(&self, Message { id, key, body }: Message) -> producer::Message {
        let owned = |(name, value): (&str, &str)| (name.to_owned(), value.to_owned());
        let headers = self.headers.iter().copied().map(owned);
        let properties = headers.chain([(self.run.id_header().into(), id.to_string())]).collect();
        let mut message =
            producer::Message { payload: body, properties, partition_key: key, ..Default::default() };
        if self.run.is_like_anymq() {
            message.properties.extend([ANYMQ_APP_ID, ANYMQ_PRODUCER].map(owned));
            message.event_time = Some(now_ms());
        }
        message
    }
}

#[async_trait]
impl Client for Raw {
    async fn publish(&self, mut messages: Messages<'_>, window: usize) -> Result<()> {
        let (mut producers, mut receipts) = (self.producers.lock().await, VecDeque::new());
        while let Some(message) = messages.next().await {
            let index = message.id as usize % producers.len();
            receipts.push_back(producers[index].send_non_blocking(self.native(message)).await?);
            if receipts.len() == window
                && let Some(oldest) = receipts.pop_front()
            {
                oldest.await?;
            }
        }
        for receipt in receipts {
            receipt.await?;
        }
        Ok(())
    }

    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        let consumer = self.client.consumer().with_topic(topic).with_subscription(GROUP);
        let is_durable = !self.run.is_light_inbox(topic);
        let kind = if !is_durable {
            SubType::Exclusive
        } else if self.run.is_like_anymq() {
            SubType::KeyShared
        } else {
            SubType::Shared
        };
        let consumer = consumer.with_options(ConsumerOptions::default().durable(is_durable));
        let mut consumer = consumer.with_subscription_type(kind).build::<Vec<u8>>().await?;
        let id_header = self.run.id_header();
        if self.run.is_tuned() {
            process::turn_nagle_off()?;
        }
        Ok(Box::pin(async move {
            let mut stopped = pin!(stop.cancelled());
            while let Either::Left((Some(message), _)) = select(consumer.next(), &mut stopped).await {
                let message = message?;
                let id = message.metadata().properties.iter().find(|property| property.key == id_header);
                handler(id.map(|id| id.value.as_bytes()), &message.payload.data);
                if is_durable {
                    consumer.ack(&message).await?;
                }
            }
            Ok(consumer.close().await?)
        }))
    }
}
