//! The entries that one producer has sent, and that the broker has not answered yet.

use std::collections::VecDeque;

use anymq_core::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::error;

/// The broker's answer to one send, which is still to come.
pub(crate) struct PendingReceipt(oneshot::Receiver<Result<()>>);

impl PendingReceipt {
    pub(crate) async fn wait(self) -> Result<()> {
        self.0.await.unwrap_or_else(|_| Err(producer_closed()))
    }
}

pub(super) fn producer_closed() -> Error {
    error::unavailable("Pulsar closed the producer, as it does when a topic moves")
}

/// Dropping it fails every unconfirmed send with [`producer_closed`].
#[derive(Default)]
pub(super) struct Sends {
    next_sequence: u64,
    unconfirmed: VecDeque<Unconfirmed>,
}

struct Unconfirmed {
    sequence: u64,
    receipt: oneshot::Sender<Result<()>>,
    /// The entry's share of the connection's send window.
    _permit: Option<OwnedSemaphorePermit>,
}

impl Sends {
    /// Notes a new send, and gives its sequence number and its receipt.
    pub(super) fn add(&mut self, permit: Option<OwnedSemaphorePermit>) -> (u64, PendingReceipt) {
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        let (sender, receiver) = oneshot::channel();
        self.unconfirmed.push_back(Unconfirmed { sequence, receipt: sender, _permit: permit });
        (sequence, PendingReceipt(receiver))
    }

    /// Passes on the broker's answer to one send.
    pub(super) fn resolve(&mut self, sequence: u64, answer: Result<()>) {
        if let Some(index) = self.unconfirmed.iter().position(|send| send.sequence == sequence)
            && let Some(send) = self.unconfirmed.remove(index)
        {
            _ = send.receipt.send(answer);
        }
    }

    /// Fails every unconfirmed send. The broker has refused none of them, so it may have any.
    pub(super) fn fail(self, why: &Error) {
        for send in self.unconfirmed {
            _ = send.receipt.send(Err(why.clone().with_may_be_stored()));
        }
    }
}
