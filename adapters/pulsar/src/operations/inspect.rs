//! The figures of groups. The broker counts entries, so a backlog is read to see how many messages they hold.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use anymq_core::{
    Figures, GroupSpec, Purpose, Result,
    adapter::{AdminApi, OptionalExt},
};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use pulsar::SubType;
use tokio::sync::OnceCell;

use super::stats::{self, Cursors, PartitionStats};
use crate::{
    admin::{self, PartitionBacklog},
    connection::Cluster,
    error::Refusal,
};

pub(super) const REQUESTS_AT_ONCE: usize = 32;

/// For so long, a watch takes a backlog's entries to hold as many messages each as when it last read them.
const SAMPLE_LIFETIME: Duration = Duration::from_secs(30);

pub(super) struct Inspector {
    cluster: Arc<Cluster>,
    /// By partition and subscription.
    samples: Mutex<HashMap<(String, String), Sample>>,
}

#[derive(Clone, Copy)]
struct Sample {
    entries: u64,
    messages: u64,
    read_at: Instant,
}

/// What the admin API tells of one partition. All its groups share that.
struct Partition {
    name: String,
    stats: PartitionStats,
    /// They are asked for only if a backlog must be read.
    cursors: OnceCell<Cursors>,
}

impl Inspector {
    pub(super) fn new(cluster: Arc<Cluster>) -> Self {
        Self { cluster, samples: Mutex::default() }
    }

    pub(super) async fn inspect(
        &self,
        groups: &[GroupSpec],
        purpose: Purpose,
    ) -> Result<Vec<Option<Figures>>> {
        self.samples.lock().retain(|_, sample| sample.read_at.elapsed() < SAMPLE_LIFETIME);
        let config = &self.cluster.config;
        let Some(api) = &config.admin_api else {
            let asking: Vec<_> = groups.iter().map(|spec| self.by_attaching(spec, purpose)).collect();
            return stream::iter(asking).buffered(REQUESTS_AT_ONCE).try_collect().await;
        };
        let topics: HashMap<_, _> =
            groups.iter().map(|spec| (spec.topic(), config.names.topic(spec.topic()))).collect();
        let mut asking = Vec::new();
        for (topic, name) in &topics {
            asking.push(stats::of_topic(api, name, purpose == Purpose::Watch && topic.is_users()));
        }
        let answers: Vec<_> = stream::iter(asking).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        let partitions_of = |stats: BTreeMap<_, _>| -> Vec<_> {
            stats
                .into_iter()
                .map(|(name, stats)| Partition { name, stats, cursors: OnceCell::new() })
                .collect()
        };
        let stats: HashMap<_, _> =
            topics.keys().copied().zip(answers.into_iter().map(partitions_of)).collect();
        let counting: Vec<_> =
            groups.iter().map(|spec| self.by_stats(api, spec, &stats[spec.topic()], purpose)).collect();
        stream::iter(counting).buffered(REQUESTS_AT_ONCE).try_collect().await
    }

    /// An exclusive consumer keeps members out while it is there, and makes the broker replace the subscription's dispatcher. So a
    /// look that is repeated does not attach.
    async fn by_attaching(&self, spec: &GroupSpec, purpose: Purpose) -> Result<Option<Figures>> {
        let mut figures = Figures::default();
        if purpose == Purpose::Status {
            return Ok(Some(figures));
        }
        if purpose != Purpose::Count || spec.topic().is_retries() {
            let Some(group) = spec.group() else { return Ok(None) };
            return Ok(admin::group_exists(&self.cluster, spec.topic(), group).await?.then_some(figures));
        }
        let consumer = match admin::attach_existing(&self.cluster, spec, SubType::Exclusive, Duration::ZERO)
            .await
        {
            Err(busy) if Refusal::of(&busy) == Some(Refusal::SubscriptionBusy) => return Ok(Some(figures)),
            attached => attached.optional()?,
        };
        let Some((consumer, _)) = consumer else { return Ok(None) };
        let mut backlog = 0;
        for partition in admin::backlogs_of(consumer).await? {
            backlog += partition.count(&self.cluster, spec).await?;
        }
        (figures.backlog, figures.unacked, figures.members) = (Some(backlog), Some(0), Some(0));
        Ok(Some(figures))
    }

    async fn by_stats(
        &self,
        api: &AdminApi,
        spec: &GroupSpec,
        partitions: &[Partition],
        purpose: Purpose,
    ) -> Result<Option<Figures>> {
        let subscription = self.cluster.config.subscription_name(spec);
        let mut found = None;
        for Partition { name: partition, stats: topic, cursors } in partitions {
            let Some(stats) = topic.subscriptions.get(&subscription).filter(|stats| stats.durable) else {
                continue;
            };
            let entries = stats.msg_backlog.try_into().unwrap_or(0);
            let counting = async {
                let range =
                    cursors.get_or_try_init(|| Cursors::read(api, partition)).await?.of(&subscription)?.range;
                PartitionBacklog { partition: partition.clone(), range, entries }
                    .count(&self.cluster, spec)
                    .await
            };
            let messages = self.messages(spec, partition, entries, purpose, counting).await?;
            let figures = found.get_or_insert_with(Figures::default);
            *figures.backlog.get_or_insert(0) += messages;
            *figures.unacked.get_or_insert(0) += stats.unacked_messages.try_into().unwrap_or(0);
            *figures.published.get_or_insert(0) += topic.msg_in_counter;
            // A member attaches to every partition.
            figures.members = figures.members.max(Some(stats.consumers.len() as u64));
            let oldest = u64::try_from(stats.earliest_msg_publish_time_in_backlog)
                .ok()
                .filter(|&time| time > 0 && entries > 0);
            figures.oldest_ms = figures.oldest_ms.into_iter().chain(oldest).min();
        }
        Ok(found)
    }

    /// The messages in so many entries. `counting` reads them, unless a recent sample will do.
    async fn messages(
        &self,
        spec: &GroupSpec,
        partition: &str,
        entries: u64,
        purpose: Purpose,
        counting: impl Future<Output = Result<u64>>,
    ) -> Result<u64> {
        if entries == 0 {
            return Ok(0);
        }
        let key = (partition.to_owned(), self.cluster.config.subscription_name(spec));
        if let Some(sample) = self.samples.lock().get(&key).filter(|_| purpose == Purpose::Watch) {
            return Ok(entries.saturating_mul(sample.messages) / sample.entries);
        }
        let messages = counting.await?;
        self.samples.lock().insert(key, Sample { entries, messages, read_at: Instant::now() });
        Ok(messages)
    }
}
