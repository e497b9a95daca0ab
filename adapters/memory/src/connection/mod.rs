//! The broker inside the process, and a connection to it.
//!
//! The broker has topics, a topic has groups, and a group has members. It has no task or thread: callers do all the
//! work, under the lock of one topic. Locks are taken in this order: the map of topics, a topic, a member's received messages.

mod clock;
mod group;
mod member;
mod received;
mod spent;
mod topic;

use std::sync::{Arc, OnceLock};

use anymq_core::{Result, Settings, Topic};
use foldhash::HashMap;
use parking_lot::{RwLock, RwLockReadGuard};

pub(crate) use self::{
    clock::Clock,
    group::GroupState,
    member::{Link, Member},
    topic::{SharedTopic, TopicState},
};
use crate::{config::Config, recorder::Recorder};

type Topics = HashMap<String, Arc<SharedTopic>>;

/// What all connections share.
#[derive(Default)]
pub(crate) struct Broker {
    topics: RwLock<Topics>,
    /// It starts at the first connection, which is made inside the runtime whose time it follows.
    clock: OnceLock<Clock>,
    pub(crate) recorder: Option<Recorder>,
}

impl Broker {
    pub(crate) fn recording() -> Self {
        Self { recorder: Some(Recorder::default()), ..Self::default() }
    }
}

/// The broker, as one client with its own settings sees it.
pub(crate) struct Connection {
    broker: Arc<Broker>,
    pub(crate) config: Config,
    pub(crate) clock: Clock,
}

impl Connection {
    pub(crate) fn new(broker: Arc<Broker>, config: Config) -> Self {
        let clock = *broker.clock.get_or_init(Clock::start);
        Self { broker, config, clock }
    }

    pub(crate) fn recorder(&self) -> Option<&Recorder> {
        self.broker.recorder.as_ref()
    }

    /// All topics by name. Unlike [`find_topic`](Self::find_topic), this clones no `Arc`.
    pub(crate) fn topics(&self) -> RwLockReadGuard<'_, Topics> {
        self.broker.topics.read()
    }

    pub(crate) fn find_topic(&self, topic: &Topic) -> Option<Arc<SharedTopic>> {
        self.topics().get(topic.as_str()).cloned()
    }

    /// A missing topic is `NotFound` if the settings forbid creating it.
    pub(crate) fn find_or_create_topic(&self, topic: &Topic) -> Result<Arc<SharedTopic>> {
        if let Some(found) = self.find_topic(topic) {
            return Ok(found);
        }
        if !self.config.settings.may_create(topic) {
            return Err(Settings::missing_topic(topic.as_str()));
        }
        let Config { like, capacity, .. } = self.config;
        let mut topics = self.broker.topics.write();
        like.check_name(topic, topics.keys())?;
        let history = if like.has_replay() && topic.is_users() { capacity } else { 0 };
        Ok(topics
            .entry(topic.to_string())
            .or_insert_with(|| Arc::new(SharedTopic::new(like, history)))
            .clone())
    }

    pub(crate) fn remove_topic(&self, topic: &Topic) -> Option<Arc<SharedTopic>> {
        self.broker.topics.write().remove(topic.as_str())
    }
}
