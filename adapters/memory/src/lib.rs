//! The in-memory backend of anymq: a broker inside the process, and the test double for the others.
//!
//! It has every broker's rules for names, options and messages. Its time follows tokio's clock, which a test can pause.
//!
//! Each module imports only those above it:
//!
//! | Module | Job |
//! |---|---|
//! | `like` | The limits of other backends, which it can take on |
//! | `config` | Reads the settings |
//! | `recorder` | Keeps what was published, and the faults to come, for a test |
//! | `connection` | The broker itself: its topics, groups and clock. Another adapter has its client here |
//! | `admin` | Declares, removes and counts |
//! | `publish` | Stores messages, and waits while a group is full |
//! | `hold` | Takes back what a consumer has held for longer than RabbitMQ allows |
//! | `consume` | Subscribes, browses and acks |
//! | `operations` | Lists groups, looks into them and moves them |

mod admin;
mod config;
mod connection;
mod consume;
mod hold;
mod like;
mod operations;
mod publish;
mod recorder;

use std::{fmt, sync::Arc};

use anymq_core::{
    Access, Backend, Capabilities, Consumer, Error, GroupSpec, MessageQueue, Operations, Outbound,
    QueueMessage, Receipts, Resource, Result, Settings, Topic, async_trait,
};

pub use crate::recorder::Fault;
use crate::{
    config::Config,
    connection::{Broker, Connection},
};

/// A broker in memory. All connections to one value, and to its clones, see the same topics.
#[derive(Clone, Default)]
pub struct MemoryBackend(Arc<Broker>);

/// What `anymq::TestMq` is built on.
impl MemoryBackend {
    /// A broker that keeps all that is published to users' topics, and takes faults.
    pub fn recording() -> Self {
        Self(Arc::new(Broker::recording()))
    }

    /// What a [`recording`](Self::recording) broker has confirmed for a topic, oldest first.
    pub fn published(&self, topic: &Topic) -> Vec<QueueMessage> {
        self.0.recorder.as_ref().map(|recorder| recorder.published(topic)).unwrap_or_default()
    }

    /// Has a [`recording`](Self::recording) broker apply a fault to a publish to this topic, after any earlier faults.
    pub fn inject(&self, topic: &Topic, fault: Fault) {
        if let Some(recorder) = &self.0.recorder {
            recorder.add_fault(topic, fault);
        }
    }

    /// Why a [`recording`](Self::recording) broker has taken back a message that was held for too long, if it has since the
    /// last call.
    pub fn take_exceeded_hold(&self) -> Option<Error> {
        self.0.recorder.as_ref()?.take_exceeded_hold()
    }
}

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
        self.connection.config.like.capabilities()
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        publish::publish(&self.connection, batch).await
    }

    fn try_publish(&self, topic: &Topic, message: &QueueMessage) -> bool {
        publish::try_publish(&self.connection, topic, message)
    }

    fn is_private_inbox(&self, inbox: &Topic) -> bool {
        self.connection
            .topics()
            .get(inbox.as_str())
            .is_some_and(|topic| topic.lock_uncounted().groups.len() == 1)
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
