//! What a topic refuses. The broker judges a whole batch, so one message that breaks a rule would fail its neighbours.

use std::time::{Duration, Instant};

use anymq_core::adapter::TopicCache;
use parking_lot::Mutex;

/// librdkafka fills batches up to this by default.
const USUAL_BATCH_BYTES: usize = 1_000_000;

/// A rule that has been lifted since is applied for at most this long. One that was added shows in a refusal.
const RULE_HOLDS_FOR: Duration = Duration::from_secs(60);

const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Default)]
pub(crate) struct Rules {
    /// The topic's `max.message.bytes`, if that is known.
    pub(crate) max_bytes: Option<usize>,
    pub(crate) has_refused_a_size: bool,
    pub(crate) needs_keys: bool,
}

impl Rules {
    pub(crate) fn needs_small_batches(self) -> bool {
        self.has_refused_a_size || self.max_bytes.is_some_and(|limit| limit < USUAL_BATCH_BYTES)
    }
}

/// By the topics' names on the broker.
pub(crate) struct KnownRules(Mutex<TopicCache<(Rules, Instant), String>>);

impl Default for KnownRules {
    fn default() -> Self {
        Self(Mutex::new(TopicCache::new(usize::MAX, REMEMBERED_FOR)))
    }
}

impl KnownRules {
    pub(crate) fn get(&self, topic: &str) -> Option<Rules> {
        let (rules, read_at) = *self.0.lock().get(topic)?;
        let is_strict = rules.needs_keys || rules.needs_small_batches();
        (!is_strict || read_at.elapsed() < RULE_HOLDS_FOR).then_some(rules)
    }

    pub(crate) fn insert(&self, topic: &str, rules: Rules) {
        self.0.lock().insert(topic.into(), (rules, Instant::now()));
    }

    pub(crate) fn forget(&self, topic: &str) {
        self.0.lock().remove(topic);
    }
}
