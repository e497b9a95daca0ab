//! Giving every try at one message the same `UNIQ_KEY`, by which RocketMQ's own clients tell a copy.

use std::time::Duration;

use anymq_core::{Outbound, QueueMessage, adapter::TopicCache};
use parking_lot::Mutex;

use crate::protocol::send::Record;

const CAPACITY: usize = 10_000;
const MAX_IDLE: Duration = Duration::from_secs(120);

/// The keys of the messages that have failed lately and may be stored.
pub(super) struct UniqueKeys(Mutex<TopicCache<String, String>>);

impl UniqueKeys {
    pub(super) fn new() -> Self {
        Self(Mutex::new(TopicCache::new(CAPACITY, MAX_IDLE)))
    }

    pub(super) fn is_empty(&self) -> bool {
        let mut keys = self.0.lock();
        keys.evict();
        keys.iter().next().is_none()
    }

    pub(super) fn remember(&self, batch: &Outbound, index: usize, record: &Record) {
        self.0.lock().insert(identity(batch, &batch.messages()[index]), record.unique_key().into());
    }

    /// Gives a record the key of its message's last try, if there was one.
    pub(super) fn restore(&self, batch: &Outbound, index: usize, record: &mut Record) {
        if let Some(key) = self.0.lock().remove(&identity(batch, &batch.messages()[index])) {
            record.set_unique_key(&key);
        }
    }
}

/// Users may give two messages one id.
fn identity(batch: &Outbound, message: &QueueMessage) -> String {
    format!("{} {:?} {}", batch.topic(), message.timestamp_ms(), message.message_id())
}
