//! How many messages wait for a group. The broker counts only entries, so those are read to see what they hold.

use std::time::Duration;

use anymq_core::{GroupSpec, Result};
use futures::future::try_join_all;
use pulsar::SubType;
use tokio::time::timeout;

use super::groups::{BUSY_WAIT, attach_existing};
use crate::{
    connection::{Cluster, TopicConsumer},
    protocol::consumer::{BacklogRange, Subscription},
};

/// The most of one partition to read. The entries beyond are assumed to hold as many messages on average.
const MAX_SAMPLE_ENTRIES: u64 = 2000;
const MAX_SAMPLE_BYTES: usize = 32 << 20;

/// How many messages the broker may send ahead.
const READ_AHEAD: u32 = 64;

/// How long to wait for the next entry. One that was counted can be acked and deleted before it is read.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

/// What was read of a backlog.
#[derive(Default)]
struct Sample {
    entries: u64,
    messages: u64,
    bytes: usize,
}

pub(crate) async fn backlog(cluster: &Cluster, spec: &GroupSpec) -> Result<u64> {
    // Only a member may ask. This one has no permits, so it is given nothing.
    let (member, _) = attach_existing(cluster, spec, SubType::KeyShared, BUSY_WAIT).await?;
    let backlogs = backlogs_of(member).await?;
    Ok(try_join_all(backlogs.iter().map(|backlog| backlog.count(cluster, spec))).await?.into_iter().sum())
}

/// What the broker tells of a group in one partition.
pub(crate) struct PartitionBacklog {
    /// The partition's full name.
    pub(crate) partition: String,
    pub(crate) range: BacklogRange,
    pub(crate) entries: u64,
}

impl PartitionBacklog {
    pub(crate) async fn count(&self, cluster: &Cluster, spec: &GroupSpec) -> Result<u64> {
        if spec.topic().is_retries() {
            // Each has an entry to itself.
            return Ok(self.entries);
        }
        count(cluster, &self.partition, self.range, self.entries).await
    }
}

/// Asks through a consumer of the group, and closes it. It has a share of the keys, which wait until it has left.
pub(crate) async fn backlogs_of(member: TopicConsumer) -> Result<Vec<PartitionBacklog>> {
    let partitions = member.partitions();
    let ranges = try_join_all(partitions.iter().map(|partition| partition.backlog_range())).await?;
    let entries = try_join_all(partitions.iter().map(|partition| partition.backlog())).await?;
    member.close().await?;
    let backlogs = partitions.iter().zip(ranges).zip(entries);
    Ok(backlogs
        .map(|((member, range), entries)| PartitionBacklog {
            partition: member.partition().into(),
            range,
            entries,
        })
        .collect())
}

/// The messages in one partition's backlog of so many entries.
async fn count(cluster: &Cluster, partition: &str, range: BacklogRange, entries: u64) -> Result<u64> {
    let BacklogRange { acked, last } = range;
    if entries == 0 {
        return Ok(0);
    }
    let Some(acked) = acked else { return Ok(entries) };

    let subscription =
        Subscription { start: Some(acked), ..Subscription::private(SubType::Exclusive).of_existing_topic() };
    let (reader, mut deliveries) = cluster.attach(partition, &subscription).await?;
    reader.permit(READ_AHEAD);
    let mut sample = Sample::default();
    while sample.entries < entries.min(MAX_SAMPLE_ENTRIES) && sample.bytes < MAX_SAMPLE_BYTES {
        let Ok(received) = timeout(READ_TIMEOUT, deliveries.recv()).await else { break };
        let delivery = received.map_err(|lost| lost.why)?;
        reader.permit(delivery.message_count());
        let position = delivery.position().signed();
        if position > acked.signed() {
            sample.entries += 1;
            sample.messages += u64::from(delivery.message_count());
            sample.bytes += delivery.payload.data.len();
        }
        if position >= last.signed() {
            break;
        }
    }
    reader.close().await?;
    Ok(entries.saturating_mul(sample.messages).checked_div(sample.entries).unwrap_or(entries))
}
