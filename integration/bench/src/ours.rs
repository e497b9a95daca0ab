//! anymq on its default settings.

use anyhow::Result;
use anymq::{MessageQueueFactory, Mq, QueueMessage, TopicHandle};
use async_trait::async_trait;
use futures::future;
use tokio_util::sync::CancellationToken;

use crate::{
    message::{HEADERS, Message},
    plan::{GROUP, Measure, Run, Workload},
};
use rivals::client::{Client, Consuming, Handler, Messages, each};

struct Anymq {
    mq: Mq,
    /// They take turns.
    topics: Vec<TopicHandle>,
    has_crash_limit: bool,
}

/// The Pulsar adapter is built apart; `pulsar-adapter/Cargo.toml` says why.
pub fn factory() -> MessageQueueFactory {
    MessageQueueFactory::new().register(anymq_pulsar::PulsarBackend::default())
}

pub async fn connect(run: &Run) -> Result<Box<dyn Client>> {
    let mq = factory().create(&run.backend.toml().parse()?).await?;
    if run.shape().workload == Workload::Backlog {
        mq.declare(&run.topic, GROUP).await?;
    }
    let has_crash_limit = matches!(run.measure, Measure::BulkCrashLimit | Measure::HandlerCrashLimit);
    let topics = run.topics().iter().map(|name| mq.topic(name)).collect::<anymq::Result<_>>()?;
    Ok(Box::new(Anymq { mq, topics, has_crash_limit }))
}

impl Anymq {
    async fn send(&self, Message { id, key, body }: Message) -> Result<()> {
        let mut message = QueueMessage::new(body).with_message_id(id.to_string());
        for (name, value) in HEADERS {
            message = message.with_header(name, value);
        }
        if let Some(key) = key {
            message = message.with_key(key);
        }
        self.topics[id as usize % self.topics.len()].publish(message).await?;
        Ok(())
    }
}

#[async_trait]
impl Client for Anymq {
    async fn publish(&self, messages: Messages<'_>, window: usize) -> Result<()> {
        each(messages, window, |message| self.send(message)).await
    }

    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        let mut options = self.mq.subscribe(topic, GROUP);
        if self.has_crash_limit {
            options = options.crash_limit(3);
        }
        let subscribing = options.start(move |delivery| {
            handler(Some(delivery.message().message_id().as_bytes()), delivery.message().body());
            future::ok(())
        });
        let subscription = subscribing.await?;
        Ok(Box::pin(async move {
            stop.run_until_cancelled(subscription.closed()).await.transpose()?;
            Ok(subscription.close().await?)
        }))
    }

    async fn close(&self) -> Result<()> {
        Ok(self.mq.shutdown().await?)
    }
}
