//! A member's callbacks: what it does as its partitions come and go. They run inside a poll, and block it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientContext, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult},
};

use super::{commit::Commits, offsets::Offsets};
use crate::{connection::TopicGroup, protocol::ffi};

/// The partition whose queue gets the records of all partitions, with [`Queues::Merged`].
pub(super) const MERGED_QUEUE: i32 = 0;

/// Where a member's fetched records wait. They are kept off the client's main queue, because polling that runs
/// callbacks and so can block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queues {
    /// In one queue. With a queue each, a partition whose queue was full would be fetched again only after the long
    /// poll for those that have nothing.
    Merged,
    /// In a queue for each of the first `partitions`. The records of any further partition are dropped.
    Separate { partitions: i32 },
}

pub(super) struct MemberContext {
    pub(super) offsets: Arc<Offsets>,
    pub(super) commits: Commits,
    pub(super) queues: Queues,
    topic: String,
    revoke_grace: Duration,
    has_joined: AtomicBool,
    /// The client's `poll` gives `None` both for an empty queue and after it ran a callback. This tells them apart.
    ran_callback: AtomicBool,
}

impl MemberContext {
    pub(super) fn new(names: &TopicGroup, queues: Queues, revoke_grace: Duration) -> Self {
        let offsets = Arc::new(Offsets::default());
        Self {
            commits: Commits::new(names.clone(), offsets.clone()),
            offsets,
            queues,
            topic: names.topic.clone(),
            revoke_grace,
            has_joined: AtomicBool::new(false),
            ran_callback: AtomicBool::new(false),
        }
    }

    /// Whether the group has assigned this member its partitions, at least once.
    pub(super) fn has_joined(&self) -> bool {
        self.has_joined.load(Ordering::Relaxed)
    }

    /// Whether a callback has run since the last call.
    pub(super) fn take_ran_callback(&self) -> bool {
        self.ran_callback.swap(false, Ordering::Relaxed)
    }

    fn note_callback(&self) {
        self.ran_callback.store(true, Ordering::Relaxed);
    }

    /// Starts to track a partition. It must be called before the client fetches from it.
    pub(super) fn assign(&self, client: &BaseConsumer<Self>, partition: i32) {
        self.offsets.lock().tracker.assign(partition);
        if self.queues == Queues::Merged && partition != MERGED_QUEUE {
            ffi::forward_queue(client, &self.topic, partition, MERGED_QUEUE);
        }
    }

    /// Gives handlers a moment to finish, so that their messages do not come again, and then gives the partitions up.
    fn revoke(&self, client: &BaseConsumer<Self>, partitions: &TopicPartitionList) {
        let deadline = Instant::now() + self.revoke_grace;
        while self.offsets.lock().tracker.unacked() > 0
            && !client.assignment_lost()
            && Instant::now() < deadline
        {
            thread::sleep(Duration::from_millis(5));
        }
        self.commits.commit_and_revoke(client, partitions);
    }
}

impl ClientContext for MemberContext {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        self.note_callback();
        tracing::debug!(facility, "{text}");
    }

    fn stats_raw(&self, _: &[u8]) {
        self.note_callback();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
    }
}

impl ConsumerContext for MemberContext {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.note_callback();
        self.offsets.lock().is_rebalancing = true;
        match rebalance {
            Rebalance::Assign(partitions) => {
                for entry in partitions.elements() {
                    self.assign(client, entry.partition());
                }
                self.has_joined.store(true, Ordering::Relaxed);
            }
            Rebalance::Revoke(partitions) => self.revoke(client, partitions),
            Rebalance::Error(_) => {}
        }
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.offsets.lock().is_rebalancing = false;
    }

    fn commit_callback(&self, _: KafkaResult<()>, _: &TopicPartitionList) {
        self.note_callback();
    }
}
