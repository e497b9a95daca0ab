//! One member of a group, and the messages that it holds.

use std::{
    collections::VecDeque,
    sync::{Arc, OnceLock},
};

use anymq_core::{Error, Lease};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{
    received::{Received, StoredMessage},
    spent::Spent,
};

/// What a member shares with its consumer.
pub(crate) struct Link {
    pub(crate) lease: Lease,
    /// Notified when the member gets a message, has room again or is removed, and when a delayed message is due sooner than
    /// any before.
    pub(crate) wake: Notify,
    pub(crate) received: Mutex<Received>,
    /// Why the member was removed from a group that still exists.
    pub(crate) removed_for: OnceLock<Error>,
}

impl Link {
    pub(crate) fn new(stores_offsets: bool) -> Arc<Self> {
        let received = Mutex::new(Received::new(stores_offsets));
        Arc::new(Self { lease: Lease::new(), wake: Notify::new(), received, removed_for: OnceLock::new() })
    }
}

/// Dropping a member revokes its lease, and wakes its consumer to find that out.
pub(crate) struct Member {
    link: Arc<Link>,
    /// The most messages that it is assigned at once.
    window: usize,
    /// The messages that were assigned to it, and that the consumer has not received yet.
    unreceived: VecDeque<StoredMessage>,
    /// How many the consumer has received, less the acks that were counted.
    received: usize,
}

impl Member {
    pub(crate) fn new(link: Arc<Link>, window: usize) -> Self {
        Self { link, window, unreceived: VecDeque::new(), received: 0 }
    }

    /// How many messages it holds, with those whose acks were not counted yet.
    pub(super) fn held(&self) -> usize {
        self.unreceived.len() + self.received
    }

    pub(super) fn unacked(&self) -> Vec<StoredMessage> {
        self.link.received.lock().unacked().chain(&self.unreceived).cloned().collect()
    }

    pub(crate) fn has_messages(&self) -> bool {
        !self.unreceived.is_empty()
    }

    /// The caller must lock [`Link::received`] before it unlocks the topic, and add them there.
    pub(crate) fn receive(&mut self, max: usize) -> Vec<StoredMessage> {
        let count = max.min(self.unreceived.len());
        self.received += count;
        self.unreceived.drain(..count).collect()
    }

    pub(crate) fn set_window(&mut self, window: usize) {
        self.window = window;
    }

    pub(super) fn has_lease(&self, lease: &Lease) -> bool {
        self.link.lease.id() == lease.id()
    }

    pub(super) fn has_room(&self) -> bool {
        self.held() < self.window
    }

    pub(super) fn wake(&self) {
        self.link.wake.notify_one();
    }

    pub(super) fn assign(&mut self, stored: StoredMessage) {
        self.unreceived.push_back(stored);
        // A consumer waits only when it has nothing to receive.
        if self.unreceived.len() == 1 {
            self.wake();
        }
    }

    /// Gives the number of acks since the last count. If the member still has no room, its next ack wakes its consumer.
    pub(super) fn count_acks(&mut self, spent: &mut Spent) -> usize {
        let mut received = self.link.received.lock();
        spent.take_from(&mut received.spent);
        let acks = self.received - received.unacked().len();
        self.received -= acks;
        received.is_ack_awaited |= !self.has_room();
        acks
    }

    /// Has its next ack wake the publishers that wait.
    pub(super) fn await_ack(&self) {
        self.link.received.lock().is_ack_awaited = true;
    }

    /// The messages that come again when it leaves, oldest first.
    pub(super) fn into_uncommitted(mut self) -> Vec<StoredMessage> {
        let mut uncommitted = self.link.received.lock().take_uncommitted();
        uncommitted.extend(self.unreceived.drain(..));
        uncommitted.sort_unstable_by_key(|stored| stored.sequence);
        uncommitted
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.link.lease.revoke();
        self.wake();
    }
}
