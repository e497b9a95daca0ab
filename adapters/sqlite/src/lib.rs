//! The SQLite backend of anymq: a durable broker in one file, for the processes of one machine.
//!
//! It is also the example of an adapter. Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `config` | Reads the settings |
//! | `error` | Turns SQLite's errors into anymq's |
//! | `mapping` | Turns a message into a row, and back |
//! | `connection` | Opens the file, and runs all statements on a thread. Another adapter has its client here |
//! | `queue` | Puts a message into a group's queue |
//! | `admin` | Declares, removes and counts |
//! | `publish` | Stores messages |
//! | `consume` | Subscribes, browses and acks |
//! | `operations` | Lists groups, looks into them and moves them |

mod admin;
mod config;
mod connection;
mod consume;
mod error;
mod mapping;
mod operations;
mod publish;
mod queue;

use std::sync::Arc;

use anymq_core::{
    Access, Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Operations, Outbound,
    Receipts, Resource, Result, Settings, Support, Topic, async_trait,
};

use crate::{
    config::Config,
    connection::{Commit, Database},
};

/// The backend `sqlite`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SqliteBackend;

#[async_trait]
impl Backend for SqliteBackend {
    fn name(&self) -> &str {
        "sqlite"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        // There is no login. Asking shows a test that its callback fails, as a broker would.
        if let Some(credentials) = settings.credentials() {
            credentials.get().await?;
        }
        let database = Database::open(Config::read(settings)?).await?;
        Ok(Arc::new(SqliteQueue { operator: operations::Operator::new(database.clone()), database }))
    }
}

struct SqliteQueue {
    database: Database,
    operator: operations::Operator,
}

#[async_trait]
impl MessageQueue for SqliteQueue {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Delay, Support::Native)
            .with(Feature::Priority, Support::Native)
            .with(Feature::Replay, Support::Native)
            .with(Feature::WorkSharing, Support::Supplied)
            .with_sparse_acks(true)
            .with_delayed_in_backlog(true)
            .with_publish_window(1)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        publish::publish(&self.database, batch).await
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consume::Subscriber::join(&self.database, group).await?))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        admin::declare(&self.database, what).await
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        admin::remove(&self.database, what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(consume::Browser::open(&self.database, group).await?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        admin::backlog(&self.database, group).await
    }

    /// A backlog has them already.
    async fn count_delayed(&self, _: &Topic) -> Result<Option<u64>> {
        Ok(Some(0))
    }

    async fn may_have_subscribers(&self, topic: &Topic) -> Result<bool> {
        admin::has_groups(&self.database, topic).await
    }

    async fn check_access(&self, access: &Access) -> Result<()> {
        admin::check_access(&self.database, access).await
    }

    fn operations(&self) -> Option<&dyn Operations> {
        Some(&self.operator)
    }

    /// Taking the write lock shows that no stopped process holds it.
    async fn ping(&self) -> Result<()> {
        self.database.write(Commit::Unsynced, |_| Ok(())).await
    }

    async fn close(&self) -> Result<()> {
        self.database.close().await;
        Ok(())
    }
}
