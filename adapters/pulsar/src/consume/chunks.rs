//! Joining the entries of a message that another producer has sent in chunks.

use std::collections::{BTreeMap, HashMap};

use anymq_core::adapter::compression::MAX_DECOMPRESSED_BYTES;
use pulsar::{
    Payload,
    proto::{MessageIdData, MessageMetadata},
};

/// After so many checks without a further chunk, a message is given up. Its producer has died, or a part has expired.
const PATIENCE_IN_CHECKS: u32 = 30;

/// Beyond this, all unfinished messages are given up.
const MAX_HELD_BYTES: usize = 2 * MAX_DECOMPRESSED_BYTES;

/// An entry that is held unacked.
pub(super) struct Chunk {
    pub(super) partition: usize,
    pub(super) id: MessageIdData,
    pub(super) payload: Payload,
    /// That of its token.
    pub(super) position: u64,
}

#[derive(Default)]
pub(super) struct Chunks {
    /// By partition, and by the id that the producer has given the message.
    unfinished: HashMap<(usize, String), Unfinished>,
}

#[derive(Default)]
struct Unfinished {
    /// By their numbers. A producer that has sent one again has stored it twice.
    chunks: BTreeMap<i32, Vec<Chunk>>,
    idle_checks: u32,
}

/// Whether an entry is a chunk of a message that can be joined. Encrypted chunks are each encrypted alone.
pub(super) fn is_joinable(metadata: &MessageMetadata) -> bool {
    metadata.num_chunks_from_msg() > 1
        && (0..metadata.num_chunks_from_msg()).contains(&metadata.chunk_id())
        && usize::try_from(metadata.total_chunk_msg_size()).is_ok_and(|size| size <= MAX_DECOMPRESSED_BYTES)
        && metadata.encryption_keys.is_empty()
}

impl Chunks {
    pub(super) fn is_empty(&self) -> bool {
        self.unfinished.is_empty()
    }

    /// Once a message is complete, this gives it as one entry, with the positions of its other chunks.
    pub(super) fn add(&mut self, chunk: Chunk) -> Option<(Chunk, Vec<u64>)> {
        let metadata = &chunk.payload.metadata;
        let (key, count) =
            ((chunk.partition, metadata.uuid().to_owned()), metadata.num_chunks_from_msg() as usize);
        let unfinished = self.unfinished.entry(key.clone()).or_default();
        unfinished.idle_checks = 0;
        unfinished.chunks.entry(metadata.chunk_id()).or_default().push(chunk);
        if unfinished.chunks.len() < count {
            return None;
        }
        let mut chunks = self.unfinished.remove(&key)?.chunks.into_values().flatten();
        let mut whole = chunks.next()?;
        let mut last_number = whole.payload.metadata.chunk_id();
        let mut others = Vec::new();
        for Chunk { payload, position, .. } in chunks {
            others.push(position);
            if std::mem::replace(&mut last_number, payload.metadata.chunk_id()) != last_number {
                whole.payload.data.extend(payload.data);
            }
        }
        whole.payload.metadata.num_chunks_from_msg = None;
        Some((whole, others))
    }

    /// Notes one more check at which nothing had come, and gives the chunks of the messages that are given up.
    pub(super) fn take_abandoned(&mut self) -> Vec<Chunk> {
        self.unfinished.values_mut().for_each(|unfinished| unfinished.idle_checks += 1);
        self.take_where(|unfinished| unfinished.idle_checks >= PATIENCE_IN_CHECKS)
    }

    pub(super) fn is_overfull(&self) -> bool {
        let chunks = self.unfinished.values().flat_map(|unfinished| unfinished.chunks.values().flatten());
        chunks.map(|chunk| chunk.payload.data.len()).sum::<usize>() > MAX_HELD_BYTES
    }

    pub(super) fn take_all(&mut self) -> Vec<Chunk> {
        self.take_where(|_| true)
    }

    fn take_where(&mut self, is_taken: impl Fn(&Unfinished) -> bool) -> Vec<Chunk> {
        let taken = self.unfinished.extract_if(|_, unfinished| is_taken(unfinished));
        taken.flat_map(|(_, unfinished)| unfinished.chunks.into_values().flatten()).collect()
    }

    pub(super) fn forget(&mut self, partition: usize) {
        self.unfinished.retain(|(held_on, _), _| *held_on != partition);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chunk(message: &str, number: i32, position: u64) -> Chunk {
        let metadata = MessageMetadata {
            uuid: Some(message.into()),
            chunk_id: Some(number),
            num_chunks_from_msg: Some(3),
            ..Default::default()
        };
        let payload = Payload { metadata, data: format!("{message}{number}").into() };
        Chunk { partition: 0, id: MessageIdData::default(), payload, position }
    }

    #[test]
    fn chunks_are_joined_whatever_their_order_and_repeats_and_an_unfinished_message_is_given_up() {
        let mut chunks = Chunks::default();
        for early in [chunk("a", 2, 1), chunk("b", 0, 2), chunk("a", 0, 3), chunk("a", 0, 4)] {
            assert!(chunks.add(early).is_none());
        }
        let (whole, others) = chunks.add(chunk("a", 1, 5)).unwrap();
        assert_eq!((&whole.payload.data[..], whole.position, others), (&b"a0a1a2"[..], 3, vec![4, 5, 1]));

        assert!((1..PATIENCE_IN_CHECKS).all(|_| chunks.take_abandoned().is_empty()));
        assert_eq!(chunks.take_abandoned()[0].position, 2);
        assert!(chunks.is_empty());
    }
}
