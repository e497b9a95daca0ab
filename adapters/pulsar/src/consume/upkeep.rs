//! What a subscriber of a partitioned topic does in the background, so that receiving never waits for it: attaching again to a
//! partition that was lost, and looking for new ones.

use std::{collections::BTreeMap, future::poll_fn, sync::Arc, task::Poll, time::Duration};

use anymq_core::{Error, Result, adapter::next_check};
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until},
};

use crate::{
    connection::{Cluster, TopicConsumer},
    error,
    protocol::{connection::Lost, consumer::PartitionConsumer},
};

const GROWTH_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// How long a partition may be away before that is a stall. A failover takes less.
const STALL_AFTER: Duration = Duration::from_secs(60);

/// A partition's index with its new consumer. After an error the engine must subscribe anew.
pub(super) type Attached = Result<(usize, PartitionConsumer)>;

/// Dropping it ends its tasks.
pub(super) struct Upkeep {
    cluster: Arc<Cluster>,
    partitions: usize,
    tasks: Mutex<JoinSet<Attached>>,
    /// The partitions that have no consumer, each with the time and the cause of its loss.
    away: Mutex<BTreeMap<usize, (Instant, Error)>>,
}

impl Upkeep {
    pub(super) fn start(cluster: &Arc<Cluster>, attached: &TopicConsumer) -> Self {
        let partitions = attached.partitions().len();
        let mut tasks = JoinSet::new();
        tasks.spawn_on(watch_growth(cluster.clone(), attached.topic().into(), partitions), &cluster.io);
        Self { cluster: cluster.clone(), partitions, tasks: tasks.into(), away: Mutex::default() }
    }

    /// Starts to attach to a partition again. It fails if no other is left, which is then an outage like any other.
    pub(super) fn attach_again(&self, attached: &TopicConsumer, Lost { partition, why }: Lost) -> Result<()> {
        let mut away = self.away.lock();
        // A try that failed with its connection reports a loss too.
        if away.contains_key(&partition) {
            return Ok(());
        }
        if away.len() + 1 == self.partitions || !why.is_temporary() {
            return Err(why);
        }
        tracing::warn!(topic = attached.topic(), partition, cause = %why, "lost one partition; reading on from the others");
        away.insert(partition, (Instant::now(), why));
        let attaching = attached.attach_again(&self.cluster, partition);
        // A refusal is for the engine to judge, when it subscribes anew.
        let task = async move {
            attaching.await.map(|new| (partition, new)).map_err(|why| error::unavailable(why.message()))
        };
        self.tasks.lock().spawn_on(task, &self.cluster.io);
        Ok(())
    }

    /// The next result of a task. It loses nothing when dropped.
    pub(super) async fn next(&self) -> Attached {
        let joined = poll_fn(|cx| match self.tasks.lock().poll_join_next(cx) {
            Poll::Ready(Some(joined)) => Poll::Ready(joined),
            _ => Poll::Pending,
        });
        let (partition, consumer) = joined.await.map_err(|_| error::closed())??;
        self.away.lock().remove(&partition);
        Ok((partition, consumer))
    }

    pub(super) fn stall(&self) -> Option<String> {
        let away = self.away.lock();
        let (partition, (_, why)) = away.iter().find(|(_, (since, _))| since.elapsed() > STALL_AFTER)?;
        Some(format!("its partition {partition} is not read: {why}"))
    }

    pub(super) fn stop(&self) {
        *self.tasks.lock() = JoinSet::new();
    }
}

async fn watch_growth(cluster: Arc<Cluster>, topic: String, known: usize) -> Attached {
    loop {
        sleep_until(next_check(GROWTH_CHECK_INTERVAL)).await;
        if cluster.has_grown(&topic, known).await {
            return Err(error::unavailable(format!("{topic} has gained partitions")));
        }
    }
}
