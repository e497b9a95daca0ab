//! The RabbitMQ (AMQP 0-9-1) backend of anymq.
//!
//! A topic is a routing key on the exchange `anymq`, and a group is a queue that is bound to it.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `protocol` | The socket under the `lapin` client, and AMQP's field values |
//! | `config` | Reads the settings |
//! | `names` | Topics and groups as exchanges, routing keys and queues |
//! | `error` | Classifies the broker's reply codes and texts |
//! | `mapping` | A message as AMQP properties, and back |
//! | `connection` | The connections, their I/O thread, and reconnecting |
//! | `admin` | Declares, removes and counts |
//! | `delay` | The queues in which delayed messages wait |
//! | `publish` | Publishes batches, on one channel per topic |
//! | `consume` | Subscribes, browses and acks |
//! | `operations` | Lists groups, looks into them and moves them |

mod admin;
mod config;
mod connection;
mod consume;
mod delay;
mod error;
mod mapping;
mod names;
mod operations;
mod protocol;
mod publish;

use std::sync::Arc;

use anymq_core::{
    Access, Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Operations, Outbound,
    Receipts, Resource, Result, Settings, Support, async_trait,
};
use tokio::runtime::Handle;

use crate::{
    config::{Config, QueueType},
    connection::Client,
    publish::PublishChannels,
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
        let client = Arc::new(Client::connect(Config::read(settings)?).await?);
        Ok(Arc::new(AmqpQueue {
            operator: operations::Operator(client.clone()),
            client,
            channels: PublishChannels::new(),
        }))
    }
}

struct AmqpQueue {
    client: Arc<Client>,
    operator: operations::Operator,
    channels: PublishChannels,
}

#[async_trait]
impl MessageQueue for AmqpQueue {
    fn capabilities(&self) -> Capabilities {
        let priority = match self.client.config.queue_type {
            QueueType::Classic => Support::Native,
            QueueType::Quorum => Support::Unavailable,
        };
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Delay, Support::Supplied)
            .with(Feature::Expiry, Support::Native)
            .with(Feature::Priority, priority)
            .with(Feature::WorkSharing, Support::Supplied)
            .with_sparse_acks(true)
            .with_renewal_interval(connection::exchanges::CHECK_INTERVAL)
            .with_native_reply_addresses(true)
            .with_refuses_singly(true)
            .with_max_hold(self.client.config.consumer_timeout)
            .with_publish_window(4)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        publish::publish(&self.client, &self.channels, &batch).await
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consume::subscribe(&self.client, group).await?))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        admin::declare(&self.client, what).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        if let Resource::Topic(topic) = what {
            self.channels.forget(topic);
        }
        admin::remove(&self.client, what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consume::browse(&self.client, group).await?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        admin::backlog(&self.client, group).await
    }

    fn io_runtime(&self) -> Option<Handle> {
        Some(self.client.io.clone())
    }

    async fn cluster_risks(&self) -> Result<Vec<String>> {
        admin::cluster_risks(&self.client).await
    }

    async fn check_access(&self, access: &Access) -> Result<()> {
        admin::check_access(&self.client, access).await
    }

    fn operations(&self) -> Option<&dyn Operations> {
        Some(&self.operator)
    }

    async fn ping(&self) -> Result<()> {
        self.client.ping().await
    }

    async fn close(&self) -> Result<()> {
        self.client.close().await;
        self.channels.clear();
        Ok(())
    }
}
