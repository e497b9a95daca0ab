//! A producer for each partition of one topic, and the choice between them.

use anymq_core::{QueueMessage, Result, adapter::RoundRobin};
use futures::future::try_join_all;

use super::cluster::Cluster;
use crate::{mapping, protocol::producer::PartitionProducer};

pub(crate) struct TopicProducer {
    partitions: Vec<PartitionProducer>,
    is_partitioned: bool,
    round_robin: RoundRobin,
}

impl TopicProducer {
    pub(crate) async fn open(cluster: &Cluster, topic: &str) -> Result<Self> {
        let names = cluster.partitions(topic).await?;
        let partitions = try_join_all(names.iter().map(|name| cluster.open_producer(name)))
            .await
            .map_err(|error| error.context(format_args!("cannot publish to {topic}")))?;
        Ok(Self { partitions, is_partitioned: names != [topic], round_robin: RoundRobin::default() })
    }

    /// False once the producer of any partition has been closed.
    pub(crate) fn is_open(&self) -> bool {
        self.partitions.iter().all(PartitionProducer::is_open)
    }

    /// `None` for a topic that is not partitioned, and so cannot gain partitions.
    pub(crate) fn partition_count(&self) -> Option<usize> {
        self.is_partitioned.then_some(self.partitions.len())
    }

    /// The partition of a message's key, or the next one for a message without a key.
    pub(crate) fn route(&self, message: &QueueMessage) -> &PartitionProducer {
        let count = self.partitions.len();
        let index = match message.key() {
            Some(key) => mapping::partition_of(key, count),
            None => self.round_robin.next(count),
        };
        &self.partitions[index]
    }
}
