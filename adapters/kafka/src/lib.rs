//! The Apache Kafka backend of anymq.
//!
//! Most of librdkafka's calls block, and so does dropping a client. They all run on threads of this crate, never on
//! the runtime's.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `protocol` | Threads for librdkafka's blocking calls, and the calls that `rdkafka` does not wrap |
//! | `names` | What topics and groups are called on the broker |
//! | `config` | Reads the settings, and makes librdkafka's |
//! | `error` | What librdkafka's codes and texts mean |
//! | `mapping` | A message as a record, and back |
//! | `connection` | The clients: shared producers, the admin client, and a client for one group |
//! | `admin` | Declares and removes, counts a backlog, finds stale inboxes |
//! | `delay` | The tiers in which delayed messages wait |
//! | `publish` | Sends a batch |
//! | `consume` | Subscribes and browses, commits offsets, relays delayed messages |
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
    QueueMessage, Receipts, Resource, Result, Settings, Support, Topic, adapter::IoThread, async_trait,
};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::{connection::Connection, consume::Relays};

/// Apache Kafka, chosen by `backend = "kafka"`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct KafkaBackend;

#[async_trait]
impl Backend for KafkaBackend {
    fn name(&self) -> &str {
        "kafka"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let connection = connection::open(settings).await?;
        Ok(Arc::new(KafkaQueue {
            relays: Relays::new(connection.clone()),
            operator: operations::Operator(connection.clone()),
            connection,
            io_thread: Mutex::default(),
        }))
    }
}

struct KafkaQueue {
    connection: Arc<Connection>,
    relays: Arc<Relays>,
    operator: operations::Operator,
    /// Only the engine's heartbeats need it, so it is started when they do.
    io_thread: Mutex<Option<IoThread>>,
}

#[async_trait]
impl MessageQueue for KafkaQueue {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Replay, Support::Native)
            .with(Feature::Delay, Support::Supplied)
            .with(Feature::WorkSharing, Support::Supplied)
            .with_clean_hand_overs(true)
            .with_publish_window(publish::WINDOW)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        publish::publish(&self.connection, batch).await
    }

    fn prefers_one_batch(&self, batch: &Outbound) -> bool {
        publish::would_hold_up_the_next(&self.connection, batch)
    }

    fn batch_key(&self, topic: &Topic, message: &QueueMessage, load: usize) -> usize {
        publish::batch_key(&self.connection, topic, message, load)
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        consume::subscribe(&self.connection, &self.relays, group).await
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        self.connection.run(what.clone(), admin::declare).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        self.connection.run(what.clone(), admin::remove).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        consume::browse(&self.connection, group).await
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        self.connection.run(group.clone(), admin::groups::backlog).await
    }

    async fn count_delayed(&self, topic: &Topic) -> Result<Option<u64>> {
        self.connection.run(topic.clone(), admin::groups::count_delayed).await.map(Some)
    }

    async fn may_have_subscribers(&self, topic: &Topic) -> Result<bool> {
        self.connection.run(topic.clone(), admin::topics::exists).await
    }

    fn io_runtime(&self) -> Option<Handle> {
        let mut io_thread = self.io_thread.lock();
        if io_thread.is_none() {
            *io_thread = IoThread::start("anymq-kafka").inspect_err(|error| tracing::warn!("{error}")).ok();
        }
        io_thread.as_ref().map(|thread| thread.handle().clone())
    }

    async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        self.connection.run((), |connection, ()| admin::inboxes::stale(connection)).await
    }

    async fn cluster_risks(&self) -> Result<Vec<String>> {
        self.connection.run((), |connection, ()| admin::replication::cluster_risks(connection)).await
    }

    async fn check_access(&self, access: &Access) -> Result<()> {
        self.connection.run(access.clone(), admin::access::check).await
    }

    fn operations(&self) -> Option<&dyn Operations> {
        Some(&self.operator)
    }

    async fn ping(&self) -> Result<()> {
        self.connection.run((), |connection, ()| connection.ping().map(drop)).await
    }

    async fn close(&self) -> Result<()> {
        self.connection.close().await;
        self.io_thread.lock().take();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anymq_core::{ErrorKind, settings::Section};
    use rdkafka::{
        mocking::MockCluster,
        types::{RDKafkaApiKey, RDKafkaRespErr},
    };
    use serde_json::json;
    use tokio::time::Instant;

    use super::*;

    /// Publishes one message to librdkafka's mock broker, which meets the client's tries with these errors.
    async fn publish_against(errors: &[RDKafkaRespErr]) -> anymq_core::Error {
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("t", 1, 1).unwrap();
        broker.request_errors(RDKafkaApiKey::Produce, errors);
        let settings = Settings::new(Section::new(json!({ "url": broker.bootstrap_servers() })));
        let queue = KafkaBackend.connect(&settings).await.unwrap();
        let deadline = Instant::now() + Duration::from_secs(60);
        let batch = Outbound::new(Topic::new("t").unwrap(), vec![QueueMessage::text("x")], deadline);
        let error = queue.publish(batch).await.remove(0).unwrap_err();
        queue.close().await.unwrap();
        error
    }

    #[tokio::test]
    async fn a_message_that_is_refused_after_a_try_without_an_answer_may_be_stored() {
        let lost_connection = RDKafkaRespErr::RD_KAFKA_RESP_ERR__TRANSPORT;
        let refusal = RDKafkaRespErr::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED;
        let error = publish_against(&[lost_connection, refusal]).await;
        assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Auth, true), "{error}");
    }

    #[tokio::test]
    async fn a_message_that_is_refused_for_its_size_is_not_stored() {
        let error = publish_against(&[RDKafkaRespErr::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE; 2]).await;
        assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::TooLarge, false), "{error}");
    }
}
