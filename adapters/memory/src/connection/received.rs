//! The messages that one consumer has received and not acked.
//!
//! They have a lock of their own, so that acks do not contend with publishers for the topic's. The group learns of acks
//! when it next [counts them](super::GroupState::count_acks).

use std::collections::BTreeMap;

use anymq_core::{Inbound, Lease, QueueMessage};
use slab::Slab;

use super::spent::Spent;

/// A group's copy of a message.
#[derive(Clone)]
pub(crate) struct StoredMessage {
    /// Its place in the order of its topic.
    pub(super) sequence: u64,
    pub(super) message: QueueMessage,
}

pub(crate) struct Received {
    /// A token's position is a key in here.
    unacked: Slab<StoredMessage>,
    /// Whether acks count only up to the first unacked message.
    stores_offsets: bool,
    /// If so, the acked messages behind that one, by sequence.
    acked_ahead: BTreeMap<u64, StoredMessage>,
    /// Whether the consumer or a publisher may be waiting for the room that the next ack makes.
    pub(crate) is_ack_awaited: bool,
    /// The acked messages, until their acks are counted.
    pub(super) spent: Spent,
}

impl Received {
    pub(crate) fn new(stores_offsets: bool) -> Self {
        // A publisher may have begun to wait before this consumer came.
        Self {
            unacked: Slab::new(),
            stores_offsets,
            acked_ahead: BTreeMap::new(),
            is_ack_awaited: true,
            spent: Spent::default(),
        }
    }

    pub(super) fn unacked(&self) -> impl ExactSizeIterator<Item = &StoredMessage> {
        self.unacked.iter().map(|(_, stored)| stored)
    }

    pub(crate) fn unacked_sequences(&self) -> impl Iterator<Item = u64> {
        self.unacked().map(|stored| stored.sequence)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.unacked.is_empty()
    }

    /// Keeps a message until its ack, and gives what the consumer hands out.
    pub(crate) fn add(&mut self, stored: StoredMessage, lease: &Lease) -> Inbound {
        let message = stored.message.clone();
        Inbound::new(message, lease.token(self.unacked.insert(stored) as u64))
    }

    pub(crate) fn ack(&mut self, position: u64) {
        let Some(acked) = self.unacked.try_remove(position as usize) else { return };
        if self.stores_offsets {
            self.acked_ahead.insert(acked.sequence, acked);
            let offset = self.unacked_sequences().min().unwrap_or(u64::MAX);
            self.acked_ahead = self.acked_ahead.split_off(&offset);
        } else {
            self.spent.push(acked.message);
        }
    }

    /// Takes the messages that come again when the consumer leaves, in no order.
    pub(super) fn take_uncommitted(&mut self) -> Vec<StoredMessage> {
        let acked_ahead = std::mem::take(&mut self.acked_ahead).into_values();
        self.unacked.drain().chain(acked_ahead).collect()
    }
}
