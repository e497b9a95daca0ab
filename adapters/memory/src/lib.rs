//! The in-memory backend of anymq: a broker inside the process, and the test double for the others.
//!
//! It is the strictest backend, so that what passes here passes on a broker. Its time follows tokio's clock, which a
//! test can pause.

mod admin;
mod config;
mod consumer;
mod group;
mod publisher;
mod topic;

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anymq_core::{
    Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Outbound, QueueMessage, Receipts,
    Resource, Result, Settings, Support, Topic, async_trait,
};
use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::time::Instant;

use crate::{config::Config, consumer::MemoryConsumer, topic::SharedTopic};

/// A broker in memory. All connections to one value, and to its clones, see the same topics.
#[derive(Clone, Default)]
pub struct MemoryBackend(Arc<Broker>);

#[derive(Default)]
struct Broker {
    topics: RwLock<HashMap<String, Arc<SharedTopic>>>,
    clock: OnceLock<Clock>,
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
        let clock = *self.0.clock.get_or_init(Clock::start);
        Ok(Arc::new(MemoryQueue { broker: self.0.clone(), config: Config::read(settings)?, clock }))
    }
}

/// The system's time at the first connection, moved on by tokio's clock.
#[derive(Clone, Copy)]
struct Clock {
    since_epoch: Duration,
    started: Instant,
}

impl Clock {
    fn start() -> Self {
        Self {
            since_epoch: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            started: Instant::now(),
        }
    }

    fn now_ms(&self) -> u64 {
        (self.since_epoch + self.started.elapsed()).as_millis() as u64
    }
}

struct MemoryQueue {
    broker: Arc<Broker>,
    config: Config,
    clock: Clock,
}

#[async_trait]
impl MessageQueue for MemoryQueue {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with(Feature::Delay, Support::Native)
            .with(Feature::Priority, Support::Native)
            .with_sparse_acks(true)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        publisher::publish(self, batch).await
    }

    fn try_publish(&self, topic: &Topic, message: &QueueMessage) -> bool {
        publisher::try_publish(self, topic, message)
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(MemoryConsumer::join(self.open(group.topic())?, group, self.clock)?))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        match what {
            Resource::Topic(topic) => self.open(topic).map(drop),
            Resource::Group(group) => self.open(group.topic())?.lock().declare(group).map(drop),
            _ => Err(what.unsupported()),
        }
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        self.delete(what)
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        let topic = self.find(group.topic()).ok_or_else(|| group.not_found())?;
        Ok(Box::new(MemoryConsumer::browse(topic, group, self.clock)?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        let topic = self.find(group.topic()).ok_or_else(|| group.not_found())?;
        let mut state = topic.lock();
        state.release_due(|| self.clock.now_ms());
        Ok(state.existing(group)?.len() as u64)
    }

    async fn ping(&self) -> Result<()> {
        Ok(())
    }

    async fn close(&self) -> Result<()> {
        Ok(())
    }

    fn now_ms(&self) -> u64 {
        self.clock.now_ms()
    }
}
