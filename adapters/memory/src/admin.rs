//! Finding, creating and deleting topics.

use std::sync::Arc;

use anymq_core::{Resource, Result, Settings, Topic, TopicKind};

use crate::{MemoryQueue, topic::SharedTopic};

impl MemoryQueue {
    pub(crate) fn find(&self, topic: &Topic) -> Option<Arc<SharedTopic>> {
        self.broker.topics.read().get(topic.as_str()).cloned()
    }

    /// The topic, created if that is allowed.
    pub(crate) fn open(&self, topic: &Topic) -> Result<Arc<SharedTopic>> {
        match self.find(topic) {
            Some(found) => Ok(found),
            None if topic.kind() == TopicKind::Plain && !self.config.create_topics => {
                Err(Settings::missing_topic(topic.as_str()))
            }
            None => Ok(self.broker.topics.write().entry(topic.to_string()).or_default().clone()),
        }
    }

    pub(crate) fn delete(&self, what: &Resource) -> Result<()> {
        let (topic, only) = match what {
            Resource::Topic(topic) => (self.broker.topics.write().remove(topic.as_str()), None),
            Resource::Group(group) => (self.find(group.topic()), Some(group.group())),
            _ => return Err(what.unsupported()),
        };
        if let Some(topic) = topic {
            let mut state = topic.lock();
            if let Resource::Group(spec) = what
                && state.existing(spec).is_ok_and(|group| group.has_members())
            {
                return Err(spec.busy());
            }
            state
                .groups
                .retain(|group| only.is_some_and(|only| only.is_none() || group.name.as_ref() != only));
            topic.room.notify_waiters();
        }
        Ok(())
    }
}
