//! Publishing. Sends are pipelined, and none waits for another to share its entry.
//!
//! A publish runs on its caller's task. For all partitions at once, it queues their entries in order, and only then waits for
//! the receipts.
//! One task in the background drops the producers that are idle or outdated. A publish holds its own reference to its
//! producer, so that stays open until the publish has ended.

mod delays;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Outbound, Receipts, Result, Topic, TopicKind,
    adapter::{BatchResults, TopicCache},
};
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use self::delays::DelayCheck;
use crate::{
    admin,
    connection::{Cluster, TopicProducer},
    protocol::batch,
};

/// An open producer keeps the broker from deleting its topic, such as the inbox of a caller that has gone.
const MAX_IDLE: Duration = Duration::from_secs(30);
const MAX_TOPICS: usize = 1024;
const EVICTION_INTERVAL: Duration = Duration::from_secs(10);

/// Publishes to the same topic wait on one cell, so only one of them opens the producer.
type ProducerCell = Arc<OnceCell<TopicProducer>>;
type Producers = Mutex<TopicCache<ProducerCell>>;

pub(crate) struct Publisher {
    cluster: Arc<Cluster>,
    producers: Arc<Producers>,
    delays: DelayCheck,
    eviction: AbortOnDropHandle<()>,
}

impl Publisher {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        let producers = Arc::new(Mutex::new(TopicCache::new(MAX_TOPICS, MAX_IDLE)));
        let eviction = cluster.io.spawn(evict_producers(cluster.clone(), producers.clone()));
        Self { cluster, producers, delays: DelayCheck::new(), eviction: AbortOnDropHandle::new(eviction) }
    }

    pub(crate) async fn publish(&self, batch: Outbound) -> Receipts {
        let timed_out = || {
            let text =
                format!("Pulsar did not confirm a message to '{}' in time; it may be stored", batch.topic());
            Error::new(ErrorKind::Timeout, text)
        };
        if batch.deadline() <= Instant::now() {
            return batch.fail(&timed_out());
        }
        let mut results = BatchResults::new(batch.messages());
        match timeout_at(batch.deadline(), self.send(&batch, &mut results)).await {
            Ok(Err(error)) => batch.fail(&error),
            Ok(Ok(())) | Err(_) => results.finish(timed_out),
        }
    }

    /// Records a result for every message. It fails only if the producer cannot be opened, before anything is sent.
    async fn send(&self, batch: &Outbound, results: &mut BatchResults<'_>) -> Result<()> {
        if batch.topic().is_dead_letters() {
            Box::pin(admin::keep_holding_group(&self.cluster, batch.topic())).await?;
        }
        let cell = self.producer_cell(batch.topic());
        // Boxed, so that this large and rare future is no part of every publish's future.
        let producer = cell.get_or_try_init(|| Box::pin(self.open_producer(batch.topic()))).await?;

        let messages = batch.messages();
        let mut entries = batch::plan(batch.topic(), messages, batch.load());
        if messages.iter().any(|message| message.deliver_at_ms().is_some()) {
            let refused = Box::pin(self.delays.refuse_doomed(&self.cluster, batch, results)).await;
            // A delayed message has an entry to itself.
            entries.retain(|indexes| !refused.contains(&indexes[0]));
        }
        let mut by_partition: BTreeMap<usize, Vec<&[usize]>> = BTreeMap::new();
        for indexes in &entries {
            by_partition.entry(producer.route(&messages[indexes[0]])).or_default().push(indexes);
        }
        let results = Mutex::new(results);
        let send = |(partition, entries)| send_entries(producer, partition, entries, batch, &results);
        join_all(by_partition.into_iter().map(send)).await;
        Ok(())
    }

    /// The cell for a topic's producer. One whose partitions have all been closed is replaced by an empty one.
    fn producer_cell(&self, topic: &Topic) -> ProducerCell {
        let mut producers = self.producers.lock();
        let cell = producers.get_or_insert_with(topic, ProducerCell::default);
        if cell.get().is_some_and(|producer| !producer.is_open()) {
            *cell = ProducerCell::default();
        }
        cell.clone()
    }

    async fn open_producer(&self, topic: &Topic) -> Result<TopicProducer> {
        if topic.kind() == TopicKind::Inbox && !admin::topic_exists(&self.cluster, topic).await? {
            return Err(topic.gone());
        }
        let name = admin::usable_topic(&self.cluster, topic).await?;
        TopicProducer::open(&self.cluster, &name).await
    }

    /// Closes a topic's producer, once its sends are over.
    pub(crate) fn forget(&self, topic: &Topic) {
        self.producers.lock().remove(topic);
    }

    pub(crate) fn close(&self) {
        self.eviction.abort();
    }
}

/// Sends one partition's entries, each given by the indexes of its messages, and records their results.
async fn send_entries(
    producer: &TopicProducer,
    partition: usize,
    entries: Vec<&[usize]>,
    batch: &Outbound,
    results: &Mutex<&mut BatchResults<'_>>,
) {
    let record = |indexes: &[usize], result: Result<()>| {
        let mut results = results.lock();
        for &index in indexes {
            if result.is_ok() {
                batch.confirmations().insert(index);
            }
            results.record(index, result.clone());
        }
    };
    let open = match producer.if_open(partition) {
        Some(open) => Ok(open),
        None => Box::pin(producer.wait_for(partition)).await,
    };
    let open = match open {
        Ok(open) => open,
        Err(error) => return record(&entries.concat(), Err(error)),
    };
    let entries = if open.has_schema() {
        entries.into_iter().flat_map(|entry| entry.chunks(1)).collect()
    } else {
        entries
    };
    let messages = batch.messages();
    let mut in_flight = Vec::with_capacity(entries.len());
    for indexes in entries {
        let others: Vec<_> = indexes[1..].iter().map(|&index| &messages[index]).collect();
        // An entry is sent whole or not at all, and one for an inbox may hold several keys.
        let blocked = indexes.iter().find_map(|&index| results.lock().blocked_by(index));
        let sent = match blocked {
            Some(blocked) => Err(blocked),
            None => open.send(&messages[indexes[0]], &others).await,
        };
        match sent {
            Ok(receipt) => in_flight.push((indexes, receipt)),
            Err(error) => record(indexes, Err(error)),
        }
    }
    for (indexes, receipt) in in_flight {
        record(indexes, receipt.wait().await);
    }
}

/// Drops the producers that are idle, or whose topic has gained partitions. The next publish opens a new one.
async fn evict_producers(cluster: Arc<Cluster>, producers: Arc<Producers>) {
    loop {
        sleep(EVICTION_INTERVAL).await;
        producers.lock().evict();
        for (topic, known) in partition_counts(&producers) {
            if cluster.has_grown(&cluster.config.names.topic(&topic), known).await {
                tracing::warn!(%topic, "the topic has gained partitions, so a key's new messages may overtake its older ones");
                producers.lock().remove(&topic);
            }
        }
    }
}

/// Each partitioned topic that has a producer, with the number of partitions that the producer knows of.
fn partition_counts(producers: &Producers) -> Vec<(Topic, usize)> {
    let mut counts = Vec::new();
    for (topic, cell) in producers.lock().iter() {
        if let Some(count) = cell.get().and_then(TopicProducer::partition_count) {
            counts.push((topic.clone(), count));
        }
    }
    counts
}
