//! Refusing bad input before the broker sees any.
//!
//! The library validates only as part of an operation, so the operation is first tried on the memory backend. That has
//! every broker's rules for names, options and messages: what it refuses, the broker would.

use anymq::{MessageQueueConfig, MessageQueueFactory, Mq, QueueMessage};

use crate::failure::Outcome;

pub(crate) struct Validator(MessageQueueConfig);

impl Validator {
    /// Copies the settings that affect validation from the real configuration.
    pub(crate) fn new(real: &MessageQueueConfig) -> Outcome<Self> {
        let payload = real.max_payload();
        let headers = real.max_headers();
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
    pub(crate) async fn dry_run<T>(
        &self,
        work: impl AsyncFnOnce(&Mq) -> anymq::Result<T>,
    ) -> anymq::Result<T> {
        let mq = MessageQueueFactory::new().create(&self.0).await?;
        let outcome = work(&mq).await;
        mq.shutdown().await.and(outcome)
    }

    pub(crate) async fn check_topic(&self, topic: &str) -> Outcome {
        Ok(self.dry_run(async |mq| mq.publish(topic, QueueMessage::default()).await.map(drop)).await?)
    }

    pub(crate) async fn check_group(&self, topic: &str, group: &str) -> Outcome {
        Ok(self.dry_run(async |mq| mq.declare(topic, group).await).await?)
    }
}
