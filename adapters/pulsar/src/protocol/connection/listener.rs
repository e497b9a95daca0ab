//! How a connection hands entries to a consumer.

use anymq_core::{Error, Lease, Result};
use pulsar::{
    Payload,
    proto::{CommandMessage, MessageIdData},
};
use tokio::sync::mpsc;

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
}

impl Delivery {
    pub(crate) fn position(&self) -> Position {
        Position::of(&self.id)
    }

    /// How many messages the entry claims to hold. The broker takes one permit for each.
    pub(crate) fn message_count(&self) -> u32 {
        self.payload.metadata.num_messages_in_batch().max(1).unsigned_abs()
    }
}

/// The entries of one or more partitions. An error says that the broker has lost or closed one of their consumers.
///
/// Permits bound the channel: the broker sends only what it was permitted to.
pub(crate) type Deliveries = mpsc::UnboundedReceiver<Result<Delivery>>;

/// The connection's end of one consumer.
pub(crate) struct Listener {
    pub(crate) partition: usize,
    pub(crate) deliveries: mpsc::UnboundedSender<Result<Delivery>>,
    pub(crate) lease: Lease,
}

impl Listener {
    pub(super) fn deliver(&self, command: CommandMessage, payload: Payload) {
        let CommandMessage { message_id: id, ack_set, .. } = command;
        _ = self.deliveries.send(Ok(Delivery { partition: self.partition, id, ack_set, payload }));
    }

    /// Tells the consumer that it has ended, and that the broker takes back what it has delivered.
    pub(super) fn fail(self, why: Error) {
        self.lease.revoke();
        _ = self.deliveries.send(Err(why));
    }
}
