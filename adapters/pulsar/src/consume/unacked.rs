//! Which entries a consumer holds. The broker acks entries, and an entry may hold many messages.

use std::collections::HashMap;

use pulsar::proto::MessageIdData;

use crate::protocol::entry::MAX_BATCH;

/// The position in a message's token is its entry's number times this, plus its index in the entry.
const STRIDE: u64 = MAX_BATCH as u64;

#[derive(Default)]
pub(super) struct Unacked {
    /// By the entry's number: the partition, and an id whose `ack_set` has a bit for each unacked message of a batch.
    entries: HashMap<u64, (usize, MessageIdData)>,
    last_number: u64,
    /// By the position of a message that came in chunks, the positions of its other entries.
    joined: HashMap<u64, Vec<u64>>,
    /// For a consumer that acks nothing, this takes the place of `entries`: how many it holds of each partition.
    only_counts: Option<HashMap<usize, u64>>,
}

impl Unacked {
    pub(super) fn new(is_read_only: bool) -> Self {
        Self { only_counts: is_read_only.then(HashMap::new), ..Self::default() }
    }

    /// Notes an entry of `count` messages, and gives the position of its first.
    ///
    /// `ack_set` is the broker's, and is empty unless a part of the batch was acked before.
    pub(super) fn add(&mut self, partition: usize, id: &MessageIdData, count: usize, ack_set: &[i64]) -> u64 {
        self.last_number += 1;
        if let Some(counts) = &mut self.only_counts {
            *counts.entry(partition).or_default() += 1;
            return self.last_number * STRIDE;
        }
        let mut id = MessageIdData { ledger_id: id.ledger_id, entry_id: id.entry_id, ..Default::default() };
        if count > 1 {
            id.batch_size = Some(count as i32);
            id.ack_set = vec![0; count.div_ceil(64)];
            for index in (0..count).filter(|&index| is_unacked(ack_set, count, index)) {
                id.ack_set[index / 64] |= 1 << (index % 64);
            }
        }
        self.entries.insert(self.last_number, (partition, id));
        self.last_number * STRIDE
    }

    pub(super) fn join(&mut self, position: u64, others: Vec<u64>) {
        self.joined.insert(position, others);
    }

    /// The further positions to ack with this one.
    pub(super) fn take_joined(&mut self, position: u64) -> Vec<u64> {
        if self.joined.is_empty() { Vec::new() } else { self.joined.remove(&position).unwrap_or_default() }
    }

    /// Acks one message. If it was the last of its entry, gives the partition and the id to ack on the broker.
    pub(super) fn ack(&mut self, position: u64) -> Option<(usize, MessageIdData)> {
        let number = position / STRIDE;
        let index = (position % STRIDE) as usize;
        let (_, id) = self.entries.get_mut(&number)?;
        if let Some(word) = id.ack_set.get_mut(index / 64) {
            *word &= !(1 << (index % 64));
        }
        if id.ack_set.iter().any(|&word| word != 0) {
            return None;
        }
        let (partition, id) = self.entries.remove(&number)?;
        Some((partition, MessageIdData { ack_set: Vec::new(), batch_size: None, ..id }))
    }

    /// Forgets everything, and gives the acks for batches that are acked in part.
    pub(super) fn drain_partial(&mut self) -> impl Iterator<Item = (usize, MessageIdData)> {
        self.entries.drain().map(|(_, entry)| entry).filter(|(_, id)| {
            let unacked: u32 = id.ack_set.iter().map(|word| word.count_ones()).sum();
            unacked > 0 && unacked < id.batch_size().unsigned_abs()
        })
    }

    pub(super) fn forget(&mut self, partition: usize) {
        self.entries.retain(|_, (held_on, _)| *held_on != partition);
        self.joined.retain(|position, _| self.entries.contains_key(&(position / STRIDE)));
    }

    /// How many entries of one partition are held.
    pub(super) fn count(&self, partition: usize) -> u64 {
        match &self.only_counts {
            Some(counts) => counts.get(&partition).copied().unwrap_or(0),
            None => self.entries.values().filter(|(held_on, _)| *held_on == partition).count() as u64,
        }
    }
}

/// Whether the broker's `ack_set` says that the message at `index`, of an entry of `count`, is still to be delivered.
pub(super) fn is_unacked(ack_set: &[i64], count: usize, index: usize) -> bool {
    count == 1
        || ack_set.is_empty()
        || ack_set.get(index / 64).is_some_and(|word| word >> (index % 64) & 1 == 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id() -> MessageIdData {
        MessageIdData { ledger_id: 7, entry_id: 3, ..Default::default() }
    }

    #[test]
    fn a_batch_is_acked_with_its_last_message_in_any_order() {
        let mut unacked = Unacked::default();
        let first = unacked.add(2, &id(), 130, &[]);
        assert!(
            (0..130).rev().filter(|&index| index != 63).all(|index| unacked.ack(first + index).is_none())
        );
        assert_eq!(unacked.ack(first + 63), Some((2, id())));
        assert_eq!(unacked.count(2), 0);
    }

    #[test]
    fn a_consumer_that_only_reads_counts_its_entries_and_keeps_none() {
        let mut unacked = Unacked::new(true);
        let positions = [0, 1, 1].map(|partition| unacked.add(partition, &id(), 4, &[]));
        assert!(positions.is_sorted_by(|a, b| a + 4 <= *b));
        assert_eq!((unacked.count(0), unacked.count(1), unacked.entries.len()), (1, 2, 0));
    }

    #[test]
    fn only_batches_acked_in_part_are_reported_at_the_end() {
        let mut unacked = Unacked::default();
        unacked.add(0, &id(), 1, &[]);
        unacked.add(0, &id(), 4, &[]);
        let redelivered = unacked.add(0, &id(), 4, &[0b1110]);
        assert_eq!(unacked.ack(redelivered + 2), None);
        assert_eq!(unacked.drain_partial().map(|(_, id)| id.ack_set).collect::<Vec<_>>(), [[0b1010]]);
    }
}
