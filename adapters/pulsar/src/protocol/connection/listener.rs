//! How a connection hands entries to a consumer.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use anymq_core::{Error, Lease, Result};
use pulsar::{
    Payload,
    proto::{CommandMessage, MessageIdData, MessageMetadata},
};
use tokio::sync::mpsc;

use crate::error;

/// Where an entry is in its partition. A ledger is one segment of a partition's storage.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    pub(crate) ledger: u64,
    pub(crate) entry: u64,
}

impl Position {
    pub(crate) fn of(id: &MessageIdData) -> Self {
        Self { ledger: id.ledger_id, entry: id.entry_id }
    }

    /// The numbers as the broker means them: it gives the last entry of an empty ledger as -1.
    pub(crate) fn signed(self) -> (i64, i64) {
        (self.ledger as i64, self.entry as i64)
    }
}

/// An entry that the broker has sent to a consumer.
pub(crate) struct Delivery {
    /// The index of its partition in the topic.
    pub(crate) partition: usize,
    pub(crate) id: MessageIdData,
    /// A bit for each unacked message of a batch. It is empty unless a part of the batch was acked before.
    pub(crate) ack_set: Vec<i64>,
    pub(crate) payload: Payload,
    /// There was no room for it, so only its id and its count of messages are left.
    pub(crate) is_dropped: bool,
}

impl Delivery {
    pub(crate) fn position(&self) -> Position {
        Position::of(&self.id)
    }

    /// How many messages the entry claims to hold. The broker takes one permit for each.
    pub(crate) fn message_count(&self) -> u32 {
        self.payload.metadata.num_messages_in_batch().max(1).unsigned_abs()
    }

    /// About the memory that it takes.
    fn bytes(&self) -> usize {
        let properties = self.payload.metadata.properties.iter();
        self.payload.data.len() + properties.map(|entry| entry.key.len() + entry.value.len()).sum::<usize>()
    }
}

/// A channel for the entries of one or more partitions.
///
/// Permits bound it in messages. With `max_bytes`, the entry that would take it beyond that is dropped, and so is every later
/// one until [`Deliveries::stop_dropping`]. One entry always fits.
pub(crate) fn delivery_channel(max_bytes: Option<usize>) -> (DeliverySender, Deliveries) {
    let (sender, receiver) = mpsc::unbounded_channel();
    let load = Arc::<Load>::default();
    let max_bytes = max_bytes.unwrap_or(usize::MAX);
    (DeliverySender { sender, load: load.clone(), max_bytes }, Deliveries { receiver, load })
}

/// Only the I/O thread adds to it, so no two partitions race.
#[derive(Default)]
struct Load {
    bytes: AtomicUsize,
    is_dropping: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct DeliverySender {
    sender: mpsc::UnboundedSender<Result<Delivery, Lost>>,
    load: Arc<Load>,
    max_bytes: usize,
}

impl DeliverySender {
    fn send(&self, mut delivery: Delivery) {
        let before = self.load.bytes.load(Relaxed);
        if self.load.is_dropping.load(Relaxed) || (before > 0 && before + delivery.bytes() > self.max_bytes) {
            self.load.is_dropping.store(true, Relaxed);
            let metadata = MessageMetadata {
                num_messages_in_batch: delivery.payload.metadata.num_messages_in_batch,
                ..Default::default()
            };
            delivery.payload = Payload { metadata, data: Default::default() };
            delivery.is_dropped = true;
        }
        self.load.bytes.fetch_add(delivery.bytes(), Relaxed);
        _ = self.sender.send(Ok(delivery));
    }
}

/// The broker has lost or closed the consumer of one partition.
pub(crate) struct Lost {
    pub(crate) partition: usize,
    pub(crate) why: Error,
}

pub(crate) struct Deliveries {
    receiver: mpsc::UnboundedReceiver<Result<Delivery, Lost>>,
    load: Arc<Load>,
}

impl Deliveries {
    /// It loses nothing when dropped.
    pub(crate) async fn recv(&mut self) -> Result<Delivery, Lost> {
        let received =
            self.receiver.recv().await.unwrap_or_else(|| Err(Lost { partition: 0, why: error::closed() }));
        received.inspect(|delivery| self.release(delivery))
    }

    pub(crate) fn try_recv(&mut self) -> Option<Result<Delivery, Lost>> {
        Some(self.receiver.try_recv().ok()?.inspect(|delivery| self.release(delivery)))
    }

    /// Whether entries are being dropped, so that permits for more would be wasted.
    pub(crate) fn is_dropping(&self) -> bool {
        self.load.is_dropping.load(Relaxed)
    }

    pub(crate) fn stop_dropping(&self) {
        self.load.is_dropping.store(false, Relaxed);
    }

    fn release(&self, delivery: &Delivery) {
        self.load.bytes.fetch_sub(delivery.bytes(), Relaxed);
    }
}

/// The connection's end of one consumer.
pub(crate) struct Listener {
    pub(crate) partition: usize,
    pub(crate) deliveries: DeliverySender,
    pub(crate) lease: Lease,
}

impl Listener {
    pub(super) fn deliver(&self, command: CommandMessage, payload: Payload) {
        let CommandMessage { message_id: id, ack_set, .. } = command;
        self.deliveries.send(Delivery { partition: self.partition, id, ack_set, payload, is_dropped: false });
    }

    /// Tells the consumer that it has ended, and that the broker takes back what it has delivered.
    pub(super) fn fail(self, why: Error) {
        self.lease.revoke();
        _ = self.deliveries.sender.send(Err(Lost { partition: self.partition, why }));
    }
}
