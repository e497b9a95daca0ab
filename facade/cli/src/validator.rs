//! Refusing bad input before the broker sees any.
//!
//! The memory backend has every broker's rules for names, options and messages. What it refuses, the broker would.

use anymq::{MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage};

use crate::failure::Outcome;

pub(crate) struct Rehearsal(MessageQueueConfig);

impl Rehearsal {
    /// Takes from the real configuration what bears on the rules.
    pub(crate) fn of(real: &MessageQueueConfig) -> Outcome<Self> {
        let (payload, headers) = (real.max_payload(), real.max_headers());
        let mut config: MessageQueueConfig =
            format!("backend = 'memory'\nlimits = {{ payload = '{payload}B', headers = '{headers}B' }}")
                .parse()?;
        if let Some(prefix) = real.prefix() {
            config = config.with_prefix(prefix);
        }
        if let Some(app_id) = real.app_id() {
            config = config.with_app_id(app_id);
        }
        Ok(Self(config))
    }

    /// Tries something on a memory broker that is thrown away afterwards.
    pub(crate) async fn run<T>(&self, work: impl AsyncFnOnce(&Mq) -> anymq::Result<T>) -> anymq::Result<T> {
        let mq = MessageQueueFactory::new().create(&self.0).await?;
        let outcome = work(&mq).await;
        mq.shutdown().await.and(outcome)
    }

    pub(crate) async fn topic(&self, topic: &str) -> Outcome {
        Ok(self.run(async |mq| mq.publish(topic, QueueMessage::default()).await.map(drop)).await?)
    }

    pub(crate) async fn group(&self, topic: &str, group: &str) -> Outcome {
        Ok(self.run(async |mq| mq.declare(topic, group).await).await?)
    }
}
