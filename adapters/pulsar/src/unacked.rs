//! Which entries a consumer holds. The broker acks entries, and another producer's entry may hold many messages.

use std::collections::HashMap;

use pulsar::proto::MessageIdData;

use crate::entry::MAX_BATCH;

/// A message's position is its entry's number times this, plus its index in the entry.
const STRIDE: u64 = MAX_BATCH as u64;

#[derive(Default)]
pub(crate) struct Unacked {
    /// The partition, and an id whose `ack_set` has a bit for each message of a batch that is not acked.
    entries: HashMap<u64, (usize, MessageIdData)>,
    next: u64,
}

impl Unacked {
    /// Notes an entry of `count` messages, and gives the position of its first.
    ///
    /// `ack_set` is the broker's, and is empty unless a part of the batch was acked before.
    pub(crate) fn add(&mut self, partition: usize, id: &MessageIdData, count: usize, ack_set: &[i64]) -> u64 {
        let mut id = MessageIdData { ledger_id: id.ledger_id, entry_id: id.entry_id, ..Default::default() };
        if count > 1 {
            id.batch_size = Some(count as i32);
            id.ack_set = vec![0; count.div_ceil(64)];
            for index in (0..count).filter(|&index| is_due(ack_set, count, index)) {
                id.ack_set[index / 64] |= 1 << (index % 64);
            }
        }
        self.next += 1;
        self.entries.insert(self.next, (partition, id));
        self.next * STRIDE
    }

    /// Gives the entry to ack, if this was its last message.
    pub(crate) fn ack(&mut self, position: u64) -> Option<(usize, MessageIdData)> {
        let (number, index) = (position / STRIDE, (position % STRIDE) as usize);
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
    pub(crate) fn drain_partial(&mut self) -> impl Iterator<Item = (usize, MessageIdData)> {
        self.entries.drain().map(|(_, entry)| entry).filter(|(_, id)| {
            let due: u32 = id.ack_set.iter().map(|word| word.count_ones()).sum();
            due > 0 && due < id.batch_size().unsigned_abs()
        })
    }

    /// How many entries of one partition are held.
    pub(crate) fn count(&self, partition: usize) -> u64 {
        self.entries.values().filter(|(of, _)| *of == partition).count() as u64
    }
}

/// Whether the broker's `ack_set` leaves a message of an entry to be delivered.
pub(crate) fn is_due(ack_set: &[i64], count: usize, index: usize) -> bool {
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
    fn only_batches_acked_in_part_are_reported_at_the_end() {
        let mut unacked = Unacked::default();
        unacked.add(0, &id(), 1, &[]);
        unacked.add(0, &id(), 4, &[]);
        let redelivered = unacked.add(0, &id(), 4, &[0b1110]);
        assert_eq!(unacked.ack(redelivered + 2), None);
        assert_eq!(unacked.drain_partial().map(|(_, id)| id.ack_set).collect::<Vec<_>>(), [[0b1010]]);
    }
}
