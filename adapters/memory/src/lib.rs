//! The in-memory backend of anymq: a broker inside the process, and the test double for the others.
//!
//! It has every broker's rules for names, options and messages. Its time follows tokio's clock, which a test can pause.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `config` | Reads the settings |
//! | `connection` | The broker itself: its topics, groups and clock. Another adapter has its client here |
//! | `admin` | Declares, removes and counts |
//! | `publish` | Stores messages, and waits while a group is full |
//! | `consume` | Subscribes, browses and acks |
//! | `operations` | Lists groups, looks into them and moves them |

mod admin;
mod config;
mod connection;
mod consume;
mod operations;
mod publish;

use std::{fmt, sync::Arc};

use anymq_core::{
    Access, Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Operations, Outbound,
    QueueMessage, Receipts, Resource, Result, Settings, Support, Topic, async_trait,
};

use crate::{
    config::Config,
    connection::{Broker, Connection},
};

/// A broker in memory. All connections to one value, and to its clones, see the same topics.
#[derive(Clone, Default)]
pub struct MemoryBackend(Arc<Broker>);

impl fmt::Debug for MemoryBackend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBackend").finish_non_exhaustive()
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    fn name(&self) -> &str {
        "memory"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        // There is no login. Asking shows a test that its callback fails, as a broker would.
        if let Some(credentials) = settings.credentials() {
            credentials.get().await?;
        }
        let connection = Arc::new(Connection::new(self.0.clone(), Config::read(settings)?));
        Ok(Arc::new(MemoryQueue { operator: operations::Operator(connection.clone()), connection }))
    }
}

struct MemoryQueue {
    connection: Arc<Connection>,
    operator: operations::Operator,
}

#[async_trait]
impl MessageQueue for MemoryQueue {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with(Feature::Delay, Support::Native)
            .with(Feature::Priority, Support::Native)
            .with(Feature::WorkSharing, Support::Supplied)
            .with_sparse_acks(true)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        publish::publish(&self.connection, batch).await
    }

    fn try_publish(&self, topic: &Topic, message: &QueueMessage) -> bool {
        publish::try_publish(&self.connection, topic, message)
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consume::subscribe(&self.connection, group)?))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        admin::declare(&self.connection, what)
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        admin::remove(&self.connection, what)
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consume::browse(&self.connection, group)?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        admin::backlog(&self.connection, group)
    }

    async fn count_delayed(&self, topic: &Topic) -> Result<Option<u64>> {
        Ok(Some(admin::count_delayed(&self.connection, topic)))
    }

    /// There are no users, and so no rights to lack.
    async fn check_access(&self, _: &Access) -> Result<()> {
        Ok(())
    }

    fn operations(&self) -> Option<&dyn Operations> {
        Some(&self.operator)
    }

    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }

    fn now_ms(&self) -> u64 {
        self.connection.clock.now_ms()
    }
}
