//! Storing which offsets beyond a group's position are finished, so that a queue's next owner skips them.
//!
//! A commit has no room for that. But a broker keeps a group's offset for any queue id, also one that the topic does not
//! have, and drops it with the group or the topic. So the encoded [`Progress`] is stored as such offsets: a header in slot
//! 0, and seven bytes in each further slot. The header has the length and a checksum, so a record that was written in part,
//! or by two browsers at once, counts as none. All this is a stored format.
//!
//! A record only saves repeats, so a request that fails is passed over.

use anymq_core::{Result, adapter::Progress};
use futures::future::try_join_all;
use sha2::{Digest, Sha256};

use crate::protocol::{Queue, SocketPool};

/// Slot `n` of a queue has the queue's id plus `n + 1` times this.
const SLOT_SPACING: u32 = 1 << 20;

/// An offset is a signed number, so it cannot hold eight bytes of any value.
const SLOT_BYTES: usize = 7;

const MAX_BYTES: usize = 256 * SLOT_BYTES;

/// The header's low bits hold the checksum, and those above them the length in bytes.
const CHECKSUM_BITS: u32 = 48;

/// The header that stands for no record.
const CLEARED: u64 = 0;

/// One group's record for one queue.
pub(crate) struct ProgressRecord<'a> {
    pub(crate) sockets: &'a SocketPool,
    pub(crate) group: &'a str,
    pub(crate) queue: &'a Queue,
}

impl ProgressRecord<'_> {
    /// Stores as much of `progress` as fits, if anything is finished beyond its position.
    pub(crate) async fn write(&self, progress: &Progress) {
        if progress.finished_count() == 0 {
            return;
        }
        let bytes = progress.to_bytes(MAX_BYTES);
        let writes =
            (1..).zip(bytes.chunks(SLOT_BYTES)).map(|(slot, chunk)| self.write_slot(slot, pack(chunk)));
        if try_join_all(writes).await.is_ok() {
            let _ = self.write_slot(0, header(&bytes)).await;
        }
    }

    /// Where the group stands in the queue, given its committed position.
    pub(crate) async fn read(&self, committed: u64) -> Progress {
        match self.read_header().await {
            Some(header) => self.read_body(header, committed).await,
            None => Progress::at(committed),
        }
    }

    /// The same, for the queue's new owner. It clears the record, which would otherwise hold again if the group were ever
    /// set back to that position.
    pub(crate) async fn take(&self, committed: u64) -> Progress {
        let Some(header) = self.read_header().await else { return Progress::at(committed) };
        let progress = self.read_body(header, committed).await;
        let _ = self.write_slot(0, CLEARED).await;
        progress
    }

    async fn read_header(&self) -> Option<u64> {
        self.read_slot(0).await.ok()?.filter(|&header| header != CLEARED)
    }

    async fn read_body(&self, header: u64, committed: u64) -> Progress {
        let slots = length(header).min(MAX_BYTES).div_ceil(SLOT_BYTES) as u32;
        let reads = try_join_all((1..=slots).map(|slot| self.read_slot(slot)));
        let Ok((slots, end)) = tokio::try_join!(reads, self.queue.end_offset(self.sockets)) else {
            return Progress::at(committed);
        };
        let progress = unpack(header, slots.into_iter().flatten());
        progress.filter(|progress| progress.is_valid(committed, end)).unwrap_or(Progress::at(committed))
    }

    async fn read_slot(&self, slot: u32) -> Result<Option<u64>> {
        slot_of(self.queue, slot).committed_offset(self.sockets, self.group).await
    }

    async fn write_slot(&self, slot: u32, value: u64) -> Result<()> {
        slot_of(self.queue, slot).commit(self.sockets, self.group, value).await
    }
}

fn slot_of(queue: &Queue, slot: u32) -> Queue {
    Queue { id: queue.id + (slot + 1) * SLOT_SPACING, ..queue.clone() }
}

/// Up to eight bytes as a little-endian number.
fn pack(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn header(bytes: &[u8]) -> u64 {
    (bytes.len() as u64) << CHECKSUM_BITS | pack(&Sha256::digest(bytes)[..CHECKSUM_BITS as usize / 8])
}

fn length(header: u64) -> usize {
    (header >> CHECKSUM_BITS) as usize
}

/// The progress in these slots, if they are those that the header was written for.
fn unpack(stored_header: u64, slots: impl Iterator<Item = u64>) -> Option<Progress> {
    let bytes = slots.flat_map(|slot| slot.to_le_bytes().into_iter().take(SLOT_BYTES));
    let bytes: Vec<_> = bytes.take(length(stored_header)).collect();
    if header(&bytes) == stored_header { Progress::from_bytes(&bytes) } else { None }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Broker;

    const BYTES: [u8; 8] = [0xac, 0x02, 1, 0xa0, 0x9c, 0x01, 2, 3];
    const SLOTS: [u64; 2] = [0x02_01_9c_a0_01_02_ac, 0x03];

    #[test]
    fn the_record_is_frozen() {
        let queue =
            Queue { topic: "t".into(), broker: Broker { name: "b".into(), address: "a".into() }, id: 3 };
        assert_eq!([0, 1].map(|slot| slot_of(&queue, slot).id), [1_048_579, 2_097_155]);
        assert_eq!(BYTES.chunks(SLOT_BYTES).map(pack).collect::<Vec<_>>(), SLOTS);
        assert_eq!(header(&BYTES), 0x0008_4cdb_541f_d96f);
        assert_eq!(unpack(header(&BYTES), SLOTS.into_iter()).unwrap().finished_count(), 20_003);
    }

    #[test]
    fn slots_that_are_missing_or_from_another_record_count_as_none() {
        for slots in [&SLOTS[..1], &SLOTS[1..], &[SLOTS[0], 0x04]] {
            assert_eq!(unpack(header(&BYTES), slots.iter().copied()), None);
        }
    }
}
