//! A producer's callbacks, and the state that they share with its users: the known topics and the broker's health.
//!
//! The callbacks run on the producer's event thread. Where both locks are held,
//! `health` is taken first.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anymq_core::{
    Result,
    adapter::{RoundRobin, TopicCache},
};
use parking_lot::Mutex;
use rdkafka::{client::OAuthToken, error::KafkaError};

use crate::{config::Login, error::ConnectionProblem, protocol::events::Listener};

/// How long a count of partitions is trusted.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

/// The same while a partition has no leader, so that it is soon used again.
const TRUSTED_WITHOUT_LEADERS_FOR: Duration = Duration::from_secs(2);

/// How long an unused topic is remembered. An old entry still shows that the topic's leaders need not be awaited.
const REMEMBERED_FOR: Duration = Duration::from_secs(3600);

/// How a topic that exists is laid out.
#[derive(Clone, Debug)]
pub(crate) struct Partitions {
    pub(crate) count: i32,
    /// Those that have a leader.
    pub(crate) led: Vec<i32>,
    /// The fewest that any partition has.
    pub(crate) replicas: usize,
}

/// A topic that was seen to exist.
pub(crate) struct KnownTopic {
    partitions: i32,
    /// Those that had a leader, or all if none had.
    usable: Vec<i32>,
    round_robin: RoundRobin,
    looked_up: Instant,
    /// Set when a record has failed since.
    is_doubted: AtomicBool,
}

impl KnownTopic {
    fn is_trusted(&self) -> bool {
        let is_whole = self.usable.len() == self.partitions as usize;
        let trusted_for = if is_whole { TRUSTED_FOR } else { TRUSTED_WITHOUT_LEADERS_FOR };
        self.looked_up.elapsed() < trusted_for && !self.is_doubted.load(Ordering::Relaxed)
    }

    /// Partitions for the messages without a key in a batch of `count`. librdkafka would put them all on one, and so on one member.
    ///
    /// The runs are even. A partition takes one request at a time, so a short last run would hold up the next batch.
    pub(crate) fn assign_partitions(&self, count: usize, load: usize) -> impl Iterator<Item = i32> {
        let partitions = self.usable.len();
        // The batch gets the share of the partitions that it has of the load, rounded.
        let runs = ((count * partitions + load / 2) / load.max(1)).clamp(1, count.max(1));
        (0..runs).flat_map(move |run| {
            let length = count / runs + usize::from(run < count % runs);
            std::iter::repeat_n(self.usable[self.round_robin.next(partitions)], length)
        })
    }
}

/// The topics that one producer has looked up, by their names on the broker.
pub(crate) struct KnownTopics(Mutex<TopicCache<Arc<KnownTopic>, String>>);

impl Default for KnownTopics {
    fn default() -> Self {
        // A limit on their number would save little, since librdkafka keeps far more for each topic.
        Self(Mutex::new(TopicCache::new(usize::MAX, REMEMBERED_FOR)))
    }
}

impl KnownTopics {
    /// The topic, if its count of partitions is still trusted.
    pub(crate) fn get(&self, name: &str) -> Option<Arc<KnownTopic>> {
        self.0.lock().get(name).filter(|topic| topic.is_trusted()).cloned()
    }

    /// The last count of partitions, however old it is.
    pub(crate) fn last_partitions(&self, name: &str) -> Option<i32> {
        self.0.lock().get(name).map(|topic| topic.partitions)
    }

    pub(crate) fn insert(&self, name: &str, partitions: Partitions) -> Arc<KnownTopic> {
        let Partitions { count, led, .. } = partitions;
        let topic = Arc::new(KnownTopic {
            partitions: count,
            usable: if led.is_empty() { (0..count).collect() } else { led },
            round_robin: RoundRobin::default(),
            looked_up: Instant::now(),
            is_doubted: AtomicBool::new(false),
        });
        self.0.lock().insert(name.into(), topic.clone());
        topic
    }

    /// Has the topic looked up before its next use, without waiting for its leaders again.
    pub(crate) fn doubt(&self, name: &str) {
        if let Some(topic) = self.0.lock().get(name) {
            topic.is_doubted.store(true, Ordering::Relaxed);
        }
    }

    pub(crate) fn forget(&self, name: &str) {
        self.0.lock().remove(name);
    }

    fn clear(&self) {
        self.0.lock().clear();
    }
}

/// What the client has reported since the broker last answered.
#[derive(Clone, Default)]
pub(super) struct Health {
    /// Why the broker refused the login or the TLS handshake.
    pub(super) refusal: Option<String>,
    pub(super) last_problem: Option<String>,
    pub(super) all_brokers_down: bool,
}

#[derive(Default)]
pub(super) struct Context {
    pub(super) topics: KnownTopics,
    pub(super) health: Mutex<Health>,
    pub(super) login: Login,
}

impl Listener for Context {
    fn next_token(&self) -> Result<OAuthToken> {
        self.login.next_token()
    }

    fn note_error(&self, error: &KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        let mut health = self.health.lock();
        match ConnectionProblem::of(error, reason) {
            ConnectionProblem::AllBrokersDown => {
                health.all_brokers_down = true;
                // A queued record cannot be withdrawn. This holds publishes back until a look-up succeeds.
                self.topics.clear();
            }
            ConnectionProblem::Refused => health.refusal = Some(reason.into()),
            ConnectionProblem::Other => health.last_problem = Some(reason.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_split_into_even_runs_by_its_share_of_the_load() {
        let partitions = Partitions { count: 4, led: vec![0, 1, 2, 3], replicas: 1 };
        let topic = KnownTopics::default().insert("t", partitions);
        let runs = |count, load| {
            let assigned: Vec<_> = topic.assign_partitions(count, load).collect();
            assigned.chunk_by(PartialEq::eq).map(<[_]>::len).collect::<Vec<_>>()
        };
        assert_eq!(runs(256, 1000), [256]);
        assert_eq!(runs(510, 1000), [255, 255]);
        assert_eq!(runs(1000, 1000), [250; 4]);
        assert_eq!(runs(3, 3), [1; 3]);
        assert_eq!(runs(5, 5), [2, 1, 1, 1]);
    }
}
