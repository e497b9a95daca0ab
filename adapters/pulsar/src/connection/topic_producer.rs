//! A producer for each partition of one topic, and the choice between them. Each is opened again by itself, so that one
//! partition's trouble leaves the others alone.

use std::{sync::Arc, time::Duration};

use anymq_core::{QueueMessage, Result, adapter::RoundRobin};
use futures::{
    FutureExt,
    future::{BoxFuture, Shared, join_all, select_ok},
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::Cluster;
use crate::{error, mapping, protocol::producer::PartitionProducer};

/// How long the first publish waits for the other partitions, once one is open.
const STRAGGLER_WAIT: Duration = Duration::from_secs(1);

/// The pause before another try at a partition that could not be opened.
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// A producer that is being opened in the background, or the outcome of that.
type Opening = Shared<BoxFuture<'static, Result<Arc<PartitionProducer>>>>;

pub(crate) struct TopicProducer {
    cluster: Arc<Cluster>,
    partitions: Vec<Partition>,
    is_partitioned: bool,
    round_robin: RoundRobin,
}

struct Partition {
    name: String,
    producer: Mutex<Opening>,
}

impl TopicProducer {
    /// It fails if no partition can be opened.
    pub(crate) async fn open(cluster: &Arc<Cluster>, topic: &str) -> Result<Self> {
        let names = cluster.partitions(topic).await?;
        let is_partitioned = names != [topic];
        let openings: Vec<_> =
            names.iter().map(|name| start_opening(cluster, name, Duration::ZERO)).collect();
        select_ok(openings.clone()).await?;
        _ = timeout(STRAGGLER_WAIT, join_all(openings.clone())).await;
        let partitions = names
            .into_iter()
            .zip(openings)
            .map(|(name, opening)| Partition { name, producer: opening.into() })
            .collect();
        Ok(Self { cluster: cluster.clone(), partitions, is_partitioned, round_robin: RoundRobin::default() })
    }

    /// False once no partition has a producer, as when the topic was deleted.
    pub(crate) fn is_open(&self) -> bool {
        self.partitions.iter().any(
            |partition| matches!(partition.producer.lock().peek(), Some(Ok(producer)) if producer.is_open()),
        )
    }

    /// `None` for a topic that is not partitioned, and so cannot gain partitions.
    pub(crate) fn partition_count(&self) -> Option<usize> {
        self.is_partitioned.then_some(self.partitions.len())
    }

    /// The partition of a message's key. For a message without a key, it is the next that is open, if any is.
    pub(crate) fn route(&self, message: &QueueMessage) -> usize {
        let count = self.partitions.len();
        if count == 1 {
            return 0;
        }
        if let Some(key) = message.key() {
            return mapping::partition_of(key, count);
        }
        let mut turns = (0..count).map(|_| self.round_robin.next(count));
        turns.find(|&index| self.if_open(index).is_some()).unwrap_or(0)
    }

    /// A partition's producer, if it is open. If not, this sees to it that it is opened again.
    pub(crate) fn if_open(&self, index: usize) -> Option<Arc<PartitionProducer>> {
        let Partition { name, producer } = &self.partitions[index];
        let mut opening = producer.lock();
        let pause = match opening.peek().cloned().or_else(|| opening.clone().now_or_never())? {
            Ok(producer) if producer.is_open() => return Some(producer),
            // The topic as a whole is looked up again first, since opening a producer would create one that was deleted.
            _ if !self.is_partitioned => return None,
            Ok(_) => Duration::ZERO,
            Err(_) => RETRY_PAUSE,
        };
        *opening = start_opening(&self.cluster, name, pause);
        None
    }

    /// Waits for the latest try to open a partition's producer.
    pub(crate) async fn wait_for(&self, index: usize) -> Result<Arc<PartitionProducer>> {
        let opening = self.partitions[index].producer.lock().clone();
        opening.await
    }
}

fn start_opening(cluster: &Arc<Cluster>, partition: &str, pause: Duration) -> Opening {
    let (owned, partition) = (cluster.clone(), partition.to_owned());
    let task = AbortOnDropHandle::new(cluster.io.spawn(async move {
        if !pause.is_zero() {
            sleep(pause).await;
        }
        let opened = owned.open_producer(&partition).await;
        opened.map(Arc::new).map_err(|error| error.context(format_args!("cannot publish to {partition}")))
    }));
    task.map(|joined| joined.unwrap_or_else(|_| Err(error::closed()))).boxed().shared()
}
