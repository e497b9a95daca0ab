//! How many messages wait for a group. The broker counts only entries, so those are read to see what they hold.

use std::time::Duration;

use anymq_core::{GroupSpec, Result};
use futures::future::try_join_all;
use pulsar::SubType;
use tokio::time::timeout;

use super::groups::attach_existing;
use crate::{
    connection::Cluster,
    protocol::consumer::{BacklogRange, PartitionConsumer, Subscription},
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
    let (member, _) = attach_existing(cluster, spec, SubType::KeyShared).await?;
    let partitions = member.partitions();
    let counts = if spec.topic().is_retries() {
        // Each has an entry to itself.
        try_join_all(partitions.iter().map(|partition| partition.backlog())).await?
    } else {
        try_join_all(partitions.iter().map(|partition| count(cluster, partition))).await?
    };
    member.close().await?;
    Ok(counts.into_iter().sum())
}

/// The backlog on the partition that `member` is attached to.
async fn count(cluster: &Cluster, member: &PartitionConsumer) -> Result<u64> {
    let BacklogRange { acked, last } = member.backlog_range().await?;
    let entries = member.backlog().await?;
    if entries == 0 {
        return Ok(0);
    }
    let Some(acked) = acked else { return Ok(entries) };

    let subscription =
        Subscription { start: Some(acked), ..Subscription::private(SubType::Exclusive).of_existing_topic() };
    let (reader, mut deliveries) = cluster.attach(member.partition(), &subscription).await?;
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
