//! One member of a group, and the messages that it holds.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use anymq_core::{Inbound, Lease, QueueMessage};
use slab::Slab;
use tokio::sync::Notify;

/// A group's copy of a message.
#[derive(Clone)]
pub(super) struct StoredMessage {
    /// Its place in the order of its topic.
    pub(super) sequence: u64,
    pub(super) message: QueueMessage,
}

/// Dropping a member revokes its lease, and wakes its consumer to find that out.
pub(crate) struct Member {
    lease: Lease,
    wake: Arc<Notify>,
    /// The most messages that it is assigned at once.
    window: usize,
    /// Every message that was assigned to this member and is not acked. A token's position is a key in here.
    unacked: Slab<StoredMessage>,
    /// Those of them that the consumer has not received yet.
    unreceived: VecDeque<Inbound>,
    /// Whether its acks count only up to the first unacked message.
    stores_offsets: bool,
    /// If so, the acked messages behind that one, by sequence.
    acked_ahead: BTreeMap<u64, StoredMessage>,
}

impl Member {
    pub(crate) fn new(lease: Lease, wake: Arc<Notify>, window: usize) -> Self {
        Self {
            lease,
            wake,
            window,
            unacked: Slab::new(),
            unreceived: VecDeque::new(),
            stores_offsets: false,
            acked_ahead: BTreeMap::new(),
        }
    }

    pub(crate) fn storing_offsets(mut self, stores_offsets: bool) -> Self {
        self.stores_offsets = stores_offsets;
        self
    }

    pub(super) fn unacked(&self) -> impl ExactSizeIterator<Item = &StoredMessage> {
        self.unacked.iter().map(|(_, stored)| stored)
    }

    pub(crate) fn has_messages(&self) -> bool {
        !self.unreceived.is_empty()
    }

    pub(crate) fn receive(&mut self, max: usize) -> Vec<Inbound> {
        self.unreceived.drain(..max.min(self.unreceived.len())).collect()
    }

    pub(crate) fn set_window(&mut self, window: usize) {
        self.window = window;
    }

    pub(super) fn has_lease(&self, lease: &Lease) -> bool {
        self.lease.id() == lease.id()
    }

    pub(super) fn has_room(&self) -> bool {
        self.unacked.len() < self.window
    }

    pub(super) fn wake(&self) {
        self.wake.notify_one();
    }

    pub(super) fn assign(&mut self, stored: StoredMessage) {
        let key = self.unacked.insert(stored.clone());
        self.unreceived.push_back(Inbound::new(stored.message, self.lease.token(key as u64)));
        // A consumer waits only when it has nothing to receive.
        if self.unreceived.len() == 1 {
            self.wake();
        }
    }

    /// Says whether the member held that message.
    pub(super) fn ack(&mut self, position: u64) -> bool {
        let Some(acked) = self.unacked.try_remove(position as usize) else { return false };
        if self.stores_offsets {
            self.acked_ahead.insert(acked.sequence, acked);
            let offset = self.unacked().map(|stored| stored.sequence).min().unwrap_or(u64::MAX);
            self.acked_ahead = self.acked_ahead.split_off(&offset);
        }
        true
    }

    pub(super) fn acked_ahead_count(&self) -> usize {
        self.acked_ahead.len()
    }

    /// The messages that come again when it leaves, oldest first.
    pub(super) fn into_uncommitted(mut self) -> Vec<StoredMessage> {
        let acked_ahead = std::mem::take(&mut self.acked_ahead).into_values();
        let mut uncommitted: Vec<_> = self.unacked.drain().chain(acked_ahead).collect();
        uncommitted.sort_unstable_by_key(|stored| stored.sequence);
        uncommitted
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.lease.revoke();
        self.wake();
    }
}
