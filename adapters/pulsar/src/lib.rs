//! The Apache Pulsar backend of anymq.
//!
//! It speaks Pulsar's binary protocol with the `pulsar` crate's commands, over sockets of its own. That
//! crate's consumer holds acks back behind unread messages, and its sockets delay small writes by some 40 ms.

mod admin;
mod attachment;
mod backlog;
mod batch;
mod cluster;
mod config;
mod connection;
mod consumer;
mod entry;
mod error;
mod frame;
mod mapping;
mod names;
mod publisher;
mod recent;
mod salvage;
mod transport;
mod unacked;

use std::sync::Arc;

use anymq_core::{
    Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Outbound, Receipts, Resource, Result,
    Settings, Support, async_trait,
};

use crate::{cluster::Cluster, config::Config, publisher::Publisher};

/// Apache Pulsar, as `backend = "pulsar"`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PulsarBackend;

#[async_trait]
impl Backend for PulsarBackend {
    fn name(&self) -> &str {
        "pulsar"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let cluster = Arc::new(Cluster::new(Config::read(settings)?));
        config::check_message_size(settings, cluster.service().await?.max_message_bytes())?;
        Ok(Arc::new(PulsarQueue { publisher: Publisher::new(cluster.clone()), cluster }))
    }
}

struct PulsarQueue {
    cluster: Arc<Cluster>,
    publisher: Publisher,
}

#[async_trait]
impl MessageQueue for PulsarQueue {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Delay, Support::Native)
            .with(Feature::Replay, Support::Native)
            .with_sparse_acks(true)
            .with_delayed_in_backlog(true)
            .with_publish_window(4)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        self.publisher.publish(batch).await
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(admin::subscribe(&self.cluster, group).await?))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        match what {
            Resource::Topic(topic) => admin::declare_topic(&self.cluster, topic).await,
            Resource::Group(group) => admin::declare_group(&self.cluster, group).await,
            _ => Err(what.unsupported()),
        }
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        match what {
            // The protocol cannot delete a topic. The broker does so once nothing uses it.
            Resource::Topic(topic) => {
                self.publisher.forget(topic);
                Ok(())
            }
            Resource::Group(group) => admin::remove_group(&self.cluster, group).await,
            _ => Err(what.unsupported()),
        }
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(admin::browse(&self.cluster, group).await?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        admin::backlog(&self.cluster, group).await
    }

    async fn ping(&self) -> Result<()> {
        self.cluster.service().await?.ping().await
    }

    async fn close(&self) -> Result<()> {
        self.publisher.close();
        self.cluster.close();
        Ok(())
    }
}
