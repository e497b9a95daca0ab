//! The receiving side of a backend.

use async_trait::async_trait;

use super::lease::Token;
use crate::{error::Result, message::QueueMessage};

/// One member of a group.
///
/// There is no nack, since Kafka and RocketMQ cannot honour one: the engine retries in place, and closing gives back
/// whatever was not acked. Dropping a consumer must give it back too, without blocking.
#[async_trait]
pub trait Consumer: Send + Sync + 'static {
    /// Waits for at least one message and gives at most `max`, those of one key in stored order.
    ///
    /// Only one call runs at a time, and it is dropped only to close. The engine stops calling while it holds
    /// [`GroupSpec::prefetch`](crate::GroupSpec::prefetch) messages, for any length of time: the consumer then keeps
    /// its membership, keeps sending acks, and buffers a bounded amount. A message that cannot be fully mapped is still
    /// delivered.
    ///
    /// After an error the engine closes this consumer. If the error is temporary or `Auth`, it subscribes again. A group
    /// that was removed meanwhile gives `Unavailable`, and so is made anew. What the broker has dropped unread goes to
    /// [`GroupSpec::report_loss`](crate::GroupSpec::report_loss).
    ///
    /// Two errors ask for a fresh start of a group's member. Go on sending acks after either, until the engine closes this
    /// consumer and subscribes again.
    ///
    /// - `QueueFull`: the broker has pushed more than [`buffer_bytes`](crate::GroupSpec::buffer_bytes), and the rest was
    ///   dropped unacked. Give it after the messages that were kept. The engine at least halves the prefetch, and unless the
    ///   group is ordered, it waits only a few seconds for running attempts.
    /// - `Overloaded`: buffered messages have waited so long that the broker is about to take them back. The engine lets
    ///   running attempts end.
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>>;

    /// Finishes one message. Acks come in any order and from any thread, also while `receive` waits.
    ///
    /// It must not block. The ack should reach the broker within a second, and must never cover a message that was not
    /// acked.
    fn ack(&self, token: Token);

    /// Says how many unacked messages the engine wants now, those that it holds included. It follows the handlers' pace and
    /// the size of the messages. Zero is a pause.
    ///
    /// A broker that pushes messages should soon push no more than about twice that, so that other members get the rest,
    /// and must soon push at least that many. It must not block, and is called often.
    ///
    /// The engine calls it before the first `receive`. If that call has not come, the consumer is behind a wrapper that does
    /// not pass it on, and must go by the [prefetch](crate::GroupSpec::prefetch).
    fn set_window(&self, messages: usize) {
        _ = messages;
    }

    /// Why this member has for some seconds been unable to join its group or to store its position, with what to change.
    /// A backend without [sparse acks](crate::Capabilities::sparse_acks) is asked every second. It must not block.
    fn stall(&self) -> Option<String> {
        None
    }

    /// Gets every ack to the broker, gives back the rest, and leaves the group. It never deletes the group.
    ///
    /// An error means that some acks may not have arrived.
    async fn close(&self) -> Result<()>;
}

/// A message as it was received, with the token that acks it.
#[derive(Debug)]
pub struct Inbound {
    message: QueueMessage,
    token: Token,
}

impl Inbound {
    /// Pairs a message with its token.
    pub fn new(message: QueueMessage, token: Token) -> Self {
        Self { message, token }
    }

    /// The message.
    pub fn message(&self) -> &QueueMessage {
        &self.message
    }

    /// The message and its token.
    pub fn into_parts(self) -> (QueueMessage, Token) {
        (self.message, self.token)
    }
}
