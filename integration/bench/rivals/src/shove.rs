//! shove, with raw bytes through its handler API. On the brokers its prefetch is 1,000 in place of 10, and on Kafka it has
//! the tuned client's `linger.ms`.

use std::{sync::OnceLock, time::Duration};

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use shove::{
    Broker, ConsumerOptions, InMemory, Kafka, MessageHandler, MessageMetadata, Outcome, Publisher,
    QueueTopology, RabbitMq, RawBytesCodec, Topic, TopologyBuilder, kafka::KafkaConfig,
    rabbitmq::RabbitMqConfig,
};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages, each},
    message::{HEADERS, ID, Message},
    plan::{Backend, Run, group_name},
};

/// A topic is a type here, so a process has only this one.
struct TheTopic;

static TOPOLOGY: OnceLock<QueueTopology> = OnceLock::new();

impl Topic for TheTopic {
    type Message = Vec<u8>;
    type Codec = RawBytesCodec;

    fn topology() -> &'static QueueTopology {
        TOPOLOGY.get().expect("`connect` names the topic")
    }
}

struct Shove<B: shove::Backend> {
    broker: Broker<B>,
    publisher: Publisher<B>,
    options: ConsumerOptions<B>,
}

pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    let (url, group) = (run.backend.url(), group_name(run.backend, topic));
    let queue = if run.backend == Backend::Amqp { group.as_str() } else { topic };
    TOPOLOGY.get_or_init(|| TopologyBuilder::new(queue).build());
    match run.backend {
        Backend::Amqp => {
            ready(Broker::<RabbitMq>::new(RabbitMqConfig::new(url)).await?, ConsumerOptions::preset(1000))
                .await
        }
        Backend::Kafka => {
            let options = ConsumerOptions::<Kafka>::preset(1000).with_group_id(group);
            let config = KafkaConfig::new(url).with_producer_linger_ms(run.linger_ms());
            ready(Broker::<Kafka>::new(config).await?, options).await
        }
        Backend::Memory => {
            let broker = Broker::<InMemory>::new(Default::default()).await?;
            broker.topology().declare::<TheTopic>().await?;
            ready(broker, ConsumerOptions::new()).await
        }
        backend => bail!("shove has no {backend} backend"),
    }
}

async fn ready<B: shove::Backend>(broker: Broker<B>, options: ConsumerOptions<B>) -> Result<Box<dyn Client>> {
    Ok(Box::new(Shove { publisher: broker.publisher().await?, broker, options }))
}

impl<B: shove::Backend> Shove<B> {
    async fn send(&self, Message { id, body, .. }: Message) -> Result<()> {
        let headers = HEADERS.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let headers = headers.into_iter().chain([(ID.into(), id.to_string())]).collect();
        Ok(self.publisher.publish_with_headers::<TheTopic>(&body, headers).await?)
    }
}

struct Forward(Handler);

impl MessageHandler<TheTopic> for Forward {
    type Context = ();

    async fn handle(&self, body: Vec<u8>, metadata: MessageMetadata, (): &()) -> Outcome {
        self.0(metadata.headers.get(ID).map(String::as_bytes), &body);
        Outcome::Ack
    }
}

#[async_trait]
impl<B: shove::Backend> Client for Shove<B> {
    async fn publish(&self, messages: Messages<'_>, window: usize) -> Result<()> {
        each(messages, window, |message| self.send(message)).await
    }

    async fn consume(&self, _: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        let mut supervisor = self.broker.consumer_supervisor();
        supervisor.register::<TheTopic, _>(Forward(handler), self.options.clone())?;
        Ok(Box::pin(async move {
            let outcome = supervisor.run_until_timeout(stop.cancelled_owned(), Duration::from_secs(30)).await;
            ensure!(outcome.is_clean(), "shove's consumer ended with {outcome:?}");
            Ok(())
        }))
    }
}
