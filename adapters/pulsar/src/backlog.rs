//! How many messages wait for a group. The broker counts only entries, so those are read to see what they hold.

use std::time::Duration;

use anymq_core::Result;
use pulsar::SubType;
use tokio::{sync::mpsc, time::timeout};

use crate::{
    attachment::{Attachment, Subscription},
    cluster::Cluster,
    error,
};

/// The most entries and bytes of one partition to read. Those beyond are taken to be like them.
const SAMPLE: (u64, usize) = (2000, 32 << 20);

/// What was counted can be acked and deleted before it is read.
const SILENCE: Duration = Duration::from_secs(2);

/// `member` is attached to the group on that partition.
pub(crate) async fn count(cluster: &Cluster, member: &Attachment) -> Result<u64> {
    let (acked, last) = member.range().await?;
    let entries = member.backlog().await?;
    let Some(acked) = acked.filter(|_| entries > 0) else { return Ok(entries) };
    let reader =
        Subscription { after: Some(acked), ..Subscription::private(SubType::Exclusive).of_existing_topic() };
    let (sender, mut events) = mpsc::unbounded_channel();
    let reader = Attachment::open(cluster, member.partition(), &reader, 0, sender).await?;
    reader.permit(64);
    let (mut read, mut messages, mut bytes) = (0, 0, 0);
    while read < entries.min(SAMPLE.0)
        && bytes < SAMPLE.1
        && let Ok(event) = timeout(SILENCE, events.recv()).await
    {
        let (_, delivery, payload) = event.ok_or_else(error::closed)??;
        let held = payload.metadata.num_messages_in_batch().max(1).unsigned_abs();
        reader.permit(held);
        // As signed numbers, since an empty ledger's last entry is -1.
        let signed = |(ledger, entry): (u64, u64)| (ledger as i64, entry as i64);
        let position = signed((delivery.message_id.ledger_id, delivery.message_id.entry_id));
        if position > signed(acked) {
            (read, messages, bytes) = (read + 1, messages + u64::from(held), bytes + payload.data.len());
        }
        if position >= signed(last) {
            break;
        }
    }
    reader.close().await?;
    Ok(entries.saturating_mul(messages).checked_div(read).unwrap_or(entries))
}
