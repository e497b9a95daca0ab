//! The Apache Pulsar backend of anymq.
//!
//! It speaks Pulsar's binary protocol with the `pulsar` crate's commands, over sockets of its own. That
//! crate's consumer holds acks back behind unread messages, and its sockets delay small writes by some 40 ms.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `error` | Classifies the broker's refusals and the socket's failures |
//! | `names` | What topics and groups are called on the broker |
//! | `config` | Reads the settings |
//! | `mapping` | A message as Pulsar's metadata and payload, and back |
//! | `protocol` | The binary protocol with one broker: frames, sockets, requests, entries and batches |
//! | `connection` | The shared connections with their I/O thread, and producers and consumers for all partitions of a topic |
//! | `admin` | Declares, counts and removes groups |
//! | `publish` | Sends batches, and keeps the producers of recent topics |
//! | `consume` | Subscribes, browses, receives and acks |
//! | `operations` | Lists groups, looks into them and moves them |

mod admin;
mod config;
mod connection;
mod consume;
mod error;
mod mapping;
mod names;
mod operations;
mod protocol;
mod publish;

use std::sync::Arc;

use anymq_core::{
    Access, Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Operations, Outbound,
    Receipts, Resource, Result, Settings, Support, Topic, async_trait,
};
use tokio::runtime::Handle;

use crate::{config::Config, connection::Cluster, publish::Publisher};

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
        let cluster = Arc::new(Cluster::new(Config::read(settings)?)?);
        config::check_message_size(settings, cluster.service().await?.announced_max_bytes())?;
        let operator = operations::Operator::new(cluster.clone());
        Ok(Arc::new(PulsarQueue { publisher: Publisher::new(cluster.clone()), operator, cluster }))
    }
}

struct PulsarQueue {
    cluster: Arc<Cluster>,
    publisher: Publisher,
    operator: operations::Operator,
}

#[async_trait]
impl MessageQueue for PulsarQueue {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Delay, Support::Native)
            .with(Feature::Replay, Support::Native)
            .with(Feature::WorkSharing, Support::Supplied)
            .with_sparse_acks(true)
            .with_renewal_interval(admin::RENEWAL_INTERVAL)
            .with_delayed_in_backlog(true)
            .with_publish_window(4)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        self.publisher.publish(batch).await
    }

    fn prefers_one_batch(&self, batch: &Outbound) -> bool {
        protocol::batch::would_gain_by_growing(batch.messages())
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consume::subscribe(&self.cluster, group).await?))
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
        Ok(Box::new(consume::browse(&self.cluster, group).await?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        admin::backlog(&self.cluster, group).await
    }

    /// A delayed message is in its groups' backlogs.
    async fn count_delayed(&self, _: &Topic) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    async fn may_have_subscribers(&self, topic: &Topic) -> Result<bool> {
        self.cluster.may_exist(&self.cluster.config.names.topic(topic)).await
    }

    fn io_runtime(&self) -> Option<Handle> {
        Some(self.cluster.io.clone())
    }

    async fn cluster_risks(&self) -> Result<Vec<String>> {
        admin::cluster_risks(&self.cluster).await
    }

    async fn check_access(&self, access: &Access) -> Result<()> {
        admin::check_access(&self.cluster, access).await
    }

    fn operations(&self) -> Option<&dyn Operations> {
        Some(&self.operator)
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
