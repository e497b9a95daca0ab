//! The RabbitMQ (AMQP 0-9-1) backend of anymq.
//!
//! A topic is a routing key on the exchange `anymq`, and a group is a queue that is bound to it.

mod acks;
mod admin;
mod browse;
mod config;
mod connection;
mod consumer;
mod delay;
mod error;
mod frames;
mod lanes;
mod mapping;
mod names;
mod publisher;
mod quorum;
mod socket;
mod values;

use std::sync::Arc;

use anymq_core::{
    Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Outbound, Receipts, Resource, Result,
    Settings, Support, async_trait,
};

use crate::{
    config::{Config, QueueType},
    connection::Connector,
    lanes::Lanes,
};

/// RabbitMQ, as `backend = "amqp"`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct AmqpBackend;

#[async_trait]
impl Backend for AmqpBackend {
    fn name(&self) -> &str {
        "amqp"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let config = Arc::new(Config::read(settings)?);
        let queue = AmqpQueue {
            publishing: Connector::new(config.clone(), "publishing"),
            consuming: Connector::new(config.clone(), "consuming"),
            lanes: Lanes::default(),
            config,
        };
        queue.consuming.link().await?;
        Ok(Arc::new(queue))
    }
}

struct AmqpQueue {
    config: Arc<Config>,
    /// A broker that is short of memory or disk stops reading from a connection that publishes.
    publishing: Connector,
    /// So consumers, whose acks end the shortage, have another. Declarations go there too.
    consuming: Connector,
    lanes: Lanes,
}

#[async_trait]
impl MessageQueue for AmqpQueue {
    fn capabilities(&self) -> Capabilities {
        let priority = match self.config.queue_type {
            QueueType::Classic => Support::Native,
            QueueType::Quorum => Support::Unavailable,
        };
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Delay, Support::Supplied)
            .with(Feature::Expiry, Support::Native)
            .with(Feature::Priority, priority)
            .with_sparse_acks(true)
            .with_max_hold(self.config.consumer_timeout)
            .with_publish_window(8)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        publisher::publish(self, batch).await
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consumer::subscribe(self, group).await?))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        let mut admin = self.admin().await?;
        match what {
            Resource::Topic(topic) => admin.declare_topic(topic).await,
            Resource::Group(group) => admin.declare_group(group).await,
            _ => Err(what.unsupported()),
        }
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        admin::remove(self, what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(browse::browse(self, group).await?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        Ok(self.admin().await?.existing(group).await?.message_count().into())
    }

    async fn ping(&self) -> Result<()> {
        self.consuming.link().await?.channel().await.map(drop)
    }

    async fn close(&self) -> Result<()> {
        tokio::join!(self.publishing.close(), self.consuming.close());
        self.lanes.clear();
        Ok(())
    }
}
