//! ruststream, with raw bytes through its handler API.
//!
//! It departs from its defaults for equal guarantees: confirms on RabbitMQ, and idempotence and tracked commits on Kafka. On
//! RabbitMQ its prefetch is 1,000, and on Kafka it has the tuned client's `linger.ms`. With keys, it subscribes to Pulsar as Key_Shared.

use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use ruststream::{
    OutgoingMessage,
    memory::{MemoryBroker, MemoryPublisher},
    prelude::*,
};
use ruststream_lapin::{ConfirmsPublish, ConfirmsPublisher, ConnectedLapinBroker, LapinBroker, RabbitQueue};
use ruststream_pulsar::{
    ConnectedPulsarBroker, PulsarBroker, PulsarPublisher, PulsarSubscription, SubscriptionType,
};
use ruststream_rdkafka::{
    Commit, ConnectedKafkaBroker, KafkaBroker, KafkaPublish, KafkaPublisher, KafkaTopic,
};
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages, each},
    message::{ID, Message},
    plan::{Backend, GROUP, Run, group_name},
};

struct Ruststream {
    run: Run,
    destination: String,
    headers: Vec<(&'static str, &'static str)>,
    link: Link,
}

/// A publisher, and what it must not outlive.
enum Link {
    Pulsar { publisher: PulsarPublisher, _broker: ConnectedPulsarBroker },
    Amqp { publisher: ConfirmsPublisher, _broker: ConnectedLapinBroker },
    Kafka { publisher: KafkaPublisher, _broker: ConnectedKafkaBroker },
    Memory { publisher: MemoryPublisher, broker: MemoryBroker },
}

pub async fn connect(run: &Run, topic: &str) -> Result<Box<dyn Client>> {
    let (url, mut destination) = (run.backend.url(), topic.to_owned());
    let link = match run.backend {
        Backend::Pulsar => {
            let broker = PulsarBroker::new(url).connect().await?;
            Link::Pulsar { publisher: broker.publisher(), _broker: broker }
        }
        Backend::Amqp => {
            destination = group_name(run.backend, topic);
            let broker = LapinBroker::new(url).connect().await?;
            Link::Amqp { publisher: broker.publisher(ConfirmsPublish::default()), _broker: broker }
        }
        Backend::Kafka => {
            let broker = KafkaBroker::new([url])
                .producer_config("enable.idempotence", "true")
                .producer_config("linger.ms", run.linger_ms().to_string())
                .connect()
                .await?;
            Link::Kafka { publisher: broker.publisher(KafkaPublish::default()), _broker: broker }
        }
        Backend::Memory => {
            let broker = MemoryBroker::new();
            Link::Memory { publisher: broker.publisher(), broker }
        }
        Backend::Rocketmq => bail!("ruststream has no RocketMQ backend"),
    };
    Ok(Box::new(Ruststream { run: run.clone(), destination, headers: run.headers_to(topic), link }))
}

impl Ruststream {
    fn outgoing<P>(&self, id: u64, key: Option<String>, payload: P) -> OutgoingMessage<'_, P> {
        let mut headers = HeaderMap::with_capacity(4);
        headers.insert(Str::from_static(ID), id.to_string());
        for &(name, value) in &self.headers {
            headers.insert(Str::from_static(name), value);
        }
        if let Some(key) = key {
            let name = match self.link {
                Link::Kafka { .. } => ruststream_rdkafka::PARTITION_KEY_HEADER,
                _ => ruststream_pulsar::PARTITION_KEY_HEADER,
            };
            headers.insert(Str::from_static(name), key);
        }
        OutgoingMessage::assembled(&self.destination, payload, headers)
    }

    /// It fails a publish while 100 wait for the socket, and has no setting to wait instead.
    async fn insist(&self, publisher: &PulsarPublisher, Message { id, key, body }: Message) -> Result<()> {
        loop {
            match publisher.publish(self.outgoing(id, key.clone(), BytesMut::from(&body[..])), None).await {
                Err(error) if format!("{error:?}").contains("SlowDown") => {}
                result => return Ok(result?),
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

#[derive(Deserialized)]
struct Body<'a>(&'a [u8]);

struct Forward(Handler);

impl<'a> Handle<Body<'a>> for Forward {
    fn handle(
        &self,
        body: &Body<'a>,
        (): &(),
        context: &mut Context<'_>,
    ) -> impl Future<Output = Result<(), HandlerOutcome>> {
        self.0(context.headers().get(ID), body.0);
        std::future::ready(Ok(()))
    }
}

#[async_trait]
impl Client for Ruststream {
    async fn publish(&self, messages: Messages<'_>, window: usize) -> Result<()> {
        macro_rules! publish {
            ($publisher:ident, |$body:ident| $payload:expr) => {
                each(messages, window, |Message { id, key, body: $body }| async move {
                    Ok($publisher.publish(self.outgoing(id, key, $payload), None).await?)
                })
                .await
            };
        }
        match &self.link {
            Link::Pulsar { publisher, .. } => {
                each(messages, window, |message| self.insist(publisher, message)).await
            }
            Link::Amqp { publisher, .. } => publish!(publisher, |bytes| &bytes[..]),
            Link::Kafka { publisher, .. } => publish!(publisher, |bytes| &bytes[..]),
            Link::Memory { publisher, .. } => publish!(publisher, |bytes| BytesMut::from(Bytes::from(bytes))),
        }
    }

    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        macro_rules! start {
            ($broker:expr, $source:expr) => {{
                let app = RustStream::new(AppInfo::new("bench", "1")).with_broker($broker, |scope| {
                    scope.include(subscriber($source, Forward(handler)).build());
                });
                app.start().await?
            }};
        }
        let (url, group) = (self.run.backend.url(), group_name(self.run.backend, topic));
        let running = match &self.link {
            Link::Pulsar { .. } => {
                let mut subscription = PulsarSubscription::new(topic, GROUP);
                if self.run.shape().keys > 0 {
                    subscription = subscription.subscription_type(SubscriptionType::KeyShared);
                }
                start!(PulsarBroker::new(url), subscription)
            }
            Link::Amqp { .. } => {
                let inbox = topic == self.run.inbox();
                let broker = LapinBroker::new(url).prefetch(1000.try_into()?).declare_topology(inbox);
                start!(broker, RabbitQueue::new(group).durable(!inbox).exclusive(inbox))
            }
            Link::Kafka { .. } => {
                start!(KafkaBroker::new([url]), KafkaTopic::new(topic).group(group).commit(Commit::Tracked))
            }
            Link::Memory { broker, .. } => {
                start!(broker.clone(), ruststream::memory::MemorySource::new(topic))
            }
        };
        Ok(Box::pin(async move {
            stop.cancelled().await;
            Ok(running.shutdown().await?)
        }))
    }
}
