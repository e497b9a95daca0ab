//! The `pulsar` crate, with a Shared subscription and an ack for each message.
//!
//! Tuned, it has `TCP_NODELAY`, and with several messages in flight it sends batches of up to 500, 1 MiB or 1 ms.
//! It batches messages with keys too, although a Key_Shared subscription could not keep those in order.

use std::{collections::VecDeque, pin::pin, time::Duration};

use anyhow::Result;
use async_trait::async_trait;
use futures::{
    StreamExt,
    future::{Either, select},
};
use pulsar::{Producer, ProducerOptions, Pulsar, SubType, TokioExecutor, producer};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages},
    message::{HEADERS, ID, Message},
    plan::{GROUP, Run},
    process,
};

struct Raw {
    client: Pulsar<TokioExecutor>,
    producer: Mutex<Producer<TokioExecutor>>,
    tuned: bool,
}

pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    let (tuned, in_flight) = (run.is_tuned(), run.shape().in_flight);
    let client = Pulsar::builder(run.backend.url(), TokioExecutor).build().await?;
    // Otherwise a publish fails once 100 wait for the socket.
    let mut options = ProducerOptions { block_queue_if_full: true, ..Default::default() };
    if tuned && in_flight > 1 {
        options.batch_size = Some(in_flight.min(500) as u32);
        options.batch_byte_size = Some(1 << 20);
        options.batch_timeout = Some(Duration::from_millis(1));
    }
    let producer = client.producer().with_topic(topic).with_options(options).build().await?;
    if tuned {
        process::turn_nagle_off()?;
    }
    Ok(Box::new(Raw { client, producer: Mutex::new(producer), tuned }))
}

#[async_trait]
impl Client for Raw {
    async fn publish(&self, mut messages: Messages<'_>, window: usize) -> Result<()> {
        let (mut producer, mut receipts) = (self.producer.lock().await, VecDeque::new());
        while let Some(Message { id, key, body }) = messages.next().await {
            let headers = HEADERS.map(|(name, value)| (name.to_owned(), value.to_owned()));
            let properties = headers.into_iter().chain([(ID.into(), id.to_string())]).collect();
            let message =
                producer::Message { payload: body, properties, partition_key: key, ..Default::default() };
            receipts.push_back(producer.send_non_blocking(message).await?);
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
        let mut consumer = consumer.with_subscription_type(SubType::Shared).build::<Vec<u8>>().await?;
        if self.tuned {
            process::turn_nagle_off()?;
        }
        Ok(Box::pin(async move {
            let mut stopped = pin!(stop.cancelled());
            while let Either::Left((Some(message), _)) = select(consumer.next(), &mut stopped).await {
                let message = message?;
                let id = message.metadata().properties.iter().find(|property| property.key == ID);
                handler(id.map(|id| id.value.as_bytes()), &message.payload.data);
                consumer.ack(&message).await?;
            }
            Ok(consumer.close().await?)
        }))
    }
}
