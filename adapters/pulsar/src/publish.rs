//! Publishing. Sends are pipelined, and none waits for another to share its entry.
//!
//! A publish runs on its caller's task. It queues all its entries in order, and only then waits for their receipts.
//! One task in the background drops the producers that are idle or outdated. A publish holds its own reference to its
//! producer, so that stays open until the publish has ended.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Outbound, Receipts, Result, Topic, TopicKind,
    adapter::{BatchResults, TopicCache},
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::{
    sync::OnceCell,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    admin,
    connection::{Cluster, TopicProducer},
    protocol::{batch, connection::PendingReceipt, producer::PartitionProducer},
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
    eviction: AbortOnDropHandle<()>,
}

impl Publisher {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        let producers = Arc::new(Mutex::new(TopicCache::new(MAX_TOPICS, MAX_IDLE)));
        let eviction = cluster.io.spawn(evict_producers(cluster.clone(), producers.clone()));
        Self { cluster, producers, eviction: AbortOnDropHandle::new(eviction) }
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
        let cell = self.producer_cell(batch.topic());
        // Boxed, so that this large and rare future is no part of every publish's future.
        let producer = cell.get_or_try_init(|| Box::pin(self.open_producer(batch.topic()))).await?;

        let messages = batch.messages();
        let entries = batch::plan(batch.topic(), messages, batch.load());
        // Each partition is looked at once, so that no entry overtakes one that was put off.
        let mut open = BTreeMap::new();
        let mut put_off: BTreeMap<usize, Vec<&[usize]>> = BTreeMap::new();
        let mut routed = Vec::with_capacity(entries.len());
        for indexes in &entries {
            let partition = producer.route(&messages[indexes[0]]);
            match open.entry(partition).or_insert_with(|| producer.if_open(partition)) {
                Some(open) => routed.push((partition, open.clone(), &indexes[..])),
                None => put_off.entry(partition).or_default().push(indexes),
            }
        }
        send_entries(routed, batch, results).await;
        for (partition, entries) in put_off {
            match producer.wait_for(partition).await {
                Ok(open) => {
                    let routed =
                        entries.into_iter().map(|indexes| (partition, open.clone(), indexes)).collect();
                    send_entries(routed, batch, results).await;
                }
                Err(error) => record_entry(results, &entries.concat(), &Err(error)),
            }
        }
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

/// Sends entries, each given by its partition, its producer and the indexes of its messages, and records their results.
async fn send_entries(
    entries: Vec<(usize, Arc<PartitionProducer>, &[usize])>,
    batch: &Outbound,
    results: &mut BatchResults<'_>,
) {
    let messages = batch.messages();
    let mut in_flight: BTreeMap<usize, Vec<_>> = BTreeMap::new();
    for (partition, producer, indexes) in &entries {
        let first = &messages[indexes[0]];
        let others: Vec<_> = indexes[1..].iter().map(|&index| &messages[index]).collect();
        // An entry is sent whole or not at all, and one for an inbox may hold several keys.
        let sent = match indexes.iter().find_map(|&index| results.blocked_by(index)) {
            Some(blocked) => Err(blocked),
            None => producer.send(first, &others).await,
        };
        match sent {
            Ok(receipt) => in_flight.entry(*partition).or_default().push((*indexes, receipt)),
            Err(error) => record_entry(results, indexes, &Err(error)),
        }
    }
    // A partition answers in order, and one that is silent must not hide the answers of the others.
    let mut partitions = stream::SelectAll::new();
    for receipts in in_flight.into_values() {
        partitions.push(Box::pin(stream::iter(receipts).then(wait_for_entry)));
    }
    while let Some((indexes, result)) = partitions.next().await {
        if result.is_ok() {
            indexes.iter().for_each(|&index| batch.confirmations().insert(index));
        }
        record_entry(results, indexes, &result);
    }
}

async fn wait_for_entry((indexes, receipt): (&[usize], PendingReceipt)) -> (&[usize], Result<()>) {
    (indexes, receipt.wait().await)
}

/// Gives every message of an entry the entry's result.
fn record_entry(results: &mut BatchResults<'_>, indexes: &[usize], result: &Result<()>) {
    for &index in indexes {
        results.record(index, result.clone());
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
