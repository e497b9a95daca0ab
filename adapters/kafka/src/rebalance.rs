//! What a consuming client does as its partitions come and go. It runs inside a poll, and blocks.

use std::{
    ffi::CString,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Offset, TopicPartitionList, bindings,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};

use crate::ledger::Ledger;

/// The partition in whose queue the records of all partitions meet.
pub(crate) const FUNNEL: i32 = 0;

/// Who a client is on the broker.
pub(crate) struct Identity {
    pub(crate) topic: String,
    pub(crate) group: String,
    /// What every commit carries as its metadata.
    pub(crate) mark: &'static str,
    pub(crate) grace: Duration,
}

pub(crate) struct Context {
    pub(crate) identity: Identity,
    pub(crate) ledger: Arc<Ledger>,
    /// Held from reading the positions until the broker has them, so that no commit overtakes another.
    committing: Mutex<()>,
    pub(crate) has_funnel: AtomicBool,
    pub(crate) has_joined: AtomicBool,
    /// `poll` gives `None` both for an empty queue and after it ran a callback. This tells them apart.
    pub(crate) served: AtomicBool,
}

impl Context {
    pub(crate) fn new(identity: Identity) -> Self {
        let [has_funnel, has_joined, served] = [false; 3].map(AtomicBool::new);
        Self {
            identity,
            ledger: Arc::default(),
            committing: Mutex::default(),
            has_funnel,
            has_joined,
            served,
        }
    }

    pub(crate) fn list(
        &self,
        offsets: impl IntoIterator<Item = (i32, Offset)>,
    ) -> KafkaResult<TopicPartitionList> {
        let mut list = TopicPartitionList::new();
        for (partition, offset) in offsets {
            let mut entry = list.add_partition(&self.identity.topic, partition);
            entry.set_offset(offset)?;
            entry.set_metadata(self.identity.mark);
        }
        Ok(list)
    }

    pub(crate) fn commit(&self, client: &BaseConsumer<Self>) -> KafkaResult<()> {
        let _turn = self.committing.lock();
        let positions = self.ledger.book().tracker.uncommitted();
        if positions.is_empty() {
            return Ok(());
        }
        if client.assignment_lost() {
            return Err(KafkaError::ConsumerCommit(Code::AssignmentLost));
        }
        client.commit(&self.list(absolute(&positions))?, CommitMode::Sync)?;
        let tracker = &mut self.ledger.book().tracker;
        positions.iter().for_each(|(partition, position)| tracker.mark_committed(partition, *position));
        Ok(())
    }

    /// Takes a partition on, before the client fetches from it.
    pub(crate) fn take(&self, client: &BaseConsumer<Self>, partition: i32) {
        self.ledger.book().tracker.assign(partition);
        if partition != FUNNEL && self.has_funnel.load(Ordering::Relaxed) {
            self.lead_to_funnel(client, partition);
        }
    }

    /// It holds until the partition is given up. With a queue for each, a partition whose queue is full would sit out
    /// the long poll of those that have nothing.
    #[allow(unsafe_code, reason = "rdkafka can split a partition's queue off, and cannot join two")]
    fn lead_to_funnel(&self, client: &BaseConsumer<Self>, partition: i32) {
        let Ok(topic) = CString::new(self.identity.topic.as_str()) else { return };
        // SAFETY: the client is alive, and the name is a C string. Each queue is null or a reference of ours, which
        // we give back; a queue that is forwarded holds one of its own to the other.
        unsafe {
            let [from, to] = [partition, FUNNEL].map(|partition| {
                bindings::rd_kafka_queue_get_partition(
                    client.client().native_ptr(),
                    topic.as_ptr(),
                    partition,
                )
            });
            if !from.is_null() && !to.is_null() {
                bindings::rd_kafka_queue_forward(from, to);
            }
            for queue in [from, to].into_iter().filter(|queue| !queue.is_null()) {
                bindings::rd_kafka_queue_destroy(queue);
            }
        }
    }

    fn give_up(&self, client: &BaseConsumer<Self>, partitions: &TopicPartitionList) {
        let deadline = Instant::now() + self.identity.grace;
        while !self.ledger.book().is_settled() && !client.assignment_lost() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(5));
        }
        if let Err(error) = self.commit(client) {
            let group = &self.identity.group;
            tracing::warn!(%error, group, "could not commit before a rebalance; some messages will come again");
        }
        let _turn = self.committing.lock();
        let tracker = &mut self.ledger.book().tracker;
        partitions.elements().iter().for_each(|entry| _ = tracker.revoke(&entry.partition()));
    }
}

pub(crate) fn absolute(positions: &[(i32, u64)]) -> impl Iterator<Item = (i32, Offset)> {
    positions.iter().map(|&(partition, position)| (partition, Offset::Offset(position as i64)))
}

impl ClientContext for Context {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        self.served.store(true, Ordering::Relaxed);
        tracing::debug!(facility, "{text}");
    }

    fn stats_raw(&self, _: &[u8]) {
        self.served.store(true, Ordering::Relaxed);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
    }
}

impl ConsumerContext for Context {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.served.store(true, Ordering::Relaxed);
        self.ledger.book().is_rebalancing = true;
        match rebalance {
            Rebalance::Assign(partitions) => {
                partitions.elements().iter().for_each(|entry| self.take(client, entry.partition()));
                self.has_joined.store(true, Ordering::Relaxed);
            }
            Rebalance::Revoke(partitions) => self.give_up(client, partitions),
            Rebalance::Error(_) => {}
        }
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.ledger.book().is_rebalancing = false;
    }

    fn commit_callback(&self, _: KafkaResult<()>, _: &TopicPartitionList) {
        self.served.store(true, Ordering::Relaxed);
    }
}
