//! The Apache RocketMQ backend of anymq. It needs RocketMQ 4.9.4 or later.
//!
//! From `rocketmq-client-rust` it takes the sockets without TLS, the signing of requests, and the encoding and decoding
//! of frames. It leaves that crate's producer and consumers aside: they hide a dead broker, close slowly, and let two
//! members read one queue in a rebalance.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `error` | Classifies socket failures and the broker's refusals |
//! | `names` | Gives topics and groups their names on the broker |
//! | `config` | Reads the settings |
//! | `protocol` | Sockets, and the requests to name servers and brokers |
//! | `mapping` | Turns a message into RocketMQ's fields, and back |
//! | `connection` | Reaches the brokers, finds routes, follows failovers, and holds what is shared |
//! | `admin` | Declares, removes, stores a group's progress, counts backlogs, finds stale inboxes |
//! | `publish` | Chooses queues and sends |
//! | `consume` | Subscribes, browses, rebalances and commits |
//! | `operations` | Lists groups, looks into them and moves them |
//! | `transactions` | Sends half messages, and receives the checks of a producer group |

#![recursion_limit = "256"]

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
mod transactions;

use std::sync::Arc;

use anymq_core::{
    Access, Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Operations, Outbound,
    Receipts, Resource, Result, Settings, Support, Topic, TransactionalProducer, async_trait,
};
use tokio::runtime::Handle;

use crate::{config::Config, connection::Connection, publish::Publisher};

/// Apache RocketMQ, chosen by `backend = "rocketmq"`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RocketMqBackend;

#[async_trait]
impl Backend for RocketMqBackend {
    fn name(&self) -> &str {
        "rocketmq"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let connection = Arc::new(Connection::open(Config::read(settings)?).await?);
        let operator = operations::Operator(connection.clone());
        Ok(Arc::new(RocketMqQueue {
            publisher: Arc::new(Publisher::new(connection.clone())),
            operator,
            connection,
        }))
    }
}

struct RocketMqQueue {
    connection: Arc<Connection>,
    publisher: Arc<Publisher>,
    operator: operations::Operator,
}

#[async_trait]
impl MessageQueue for RocketMqQueue {
    fn capabilities(&self) -> Capabilities {
        let delay =
            if self.connection.release.is_version_4() { Support::Unavailable } else { Support::Native };
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Delay, delay)
            .with_delay_levels(true)
            .with(Feature::Replay, Support::Native)
            .with(Feature::TagFilter, Support::Native)
            .with(Feature::WorkSharing, Support::Supplied)
            .with(Feature::Transactions, Support::Native)
            .with_clean_hand_overs(true)
            .with_publish_window(4)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        self.publisher.publish(&batch).await
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        consume::subscribe(&self.connection, group).await
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        admin::declare(&self.connection, what).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        admin::remove(&self.connection, what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        consume::browse(&self.connection, group).await
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        admin::backlog(&self.connection, group).await
    }

    async fn may_have_subscribers(&self, topic: &Topic) -> Result<bool> {
        admin::topics::is_registered(&self.connection, topic).await
    }

    fn io_runtime(&self) -> Option<Handle> {
        Some(self.connection.runtime.handle().clone())
    }

    async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        admin::stale_inboxes(&self.connection).await
    }

    async fn cluster_risks(&self) -> Result<Vec<String>> {
        admin::cluster_risks(&self.connection).await
    }

    async fn check_access(&self, access: &Access) -> Result<()> {
        admin::check_access(&self.connection, access).await
    }

    async fn transactional_producer(&self, group: &str) -> Result<Box<dyn TransactionalProducer>> {
        Ok(Box::new(transactions::Producer::join(&self.connection, &self.publisher, group).await?))
    }

    fn operations(&self) -> Option<&dyn Operations> {
        Some(&self.operator)
    }

    async fn ping(&self) -> Result<()> {
        self.connection.ping().await.map(drop)
    }

    async fn close(&self) -> Result<()> {
        self.connection.close().await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anymq_core::{ErrorKind, settings::Section};
    use rustls::crypto::CryptoProvider;
    use serde_json::json;
    use tokio::{io::AsyncReadExt, net::TcpListener};

    use super::*;

    /// No other test of this crate may install a provider, since they all share one process.
    #[tokio::test]
    async fn tls_leaves_the_choice_of_a_process_wide_provider_to_the_program() {
        const TLS_HANDSHAKE: u8 = 22;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("rocketmq+ssl://{}", listener.local_addr().unwrap());
        let settings = Settings::new(Section::new(json!({ "url": url })));
        let hang_up = async { listener.accept().await.unwrap().0.read_u8().await.unwrap() };

        let (connected, first_byte) = tokio::join!(RocketMqBackend.connect(&settings), hang_up);

        assert_eq!(first_byte, TLS_HANDSHAKE);
        assert_eq!(connected.err().map(|error| error.kind()), Some(ErrorKind::Unavailable));
        assert!(CryptoProvider::get_default().is_none(), "a provider was installed");
    }
}
