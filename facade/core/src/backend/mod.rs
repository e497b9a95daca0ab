//! What a backend must do. Retry, dead letters, expiry, order, filters and calls are built on this, in `anymq`.

mod access;
mod capabilities;
mod consumer;
mod lease;
mod operations;
mod outbound;
mod spec;
mod transactions;

use std::{
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

pub use access::Access;
use async_trait::async_trait;
pub use capabilities::{Capabilities, Feature, Support};
pub use consumer::{Consumer, Inbound};
pub use lease::{AttemptGuard, Lease, Token};
pub use operations::{Figures, Listing, Look, Operations, Position, Purpose, Scope};
pub use outbound::{Confirmations, Outbound, Receipts};
pub use spec::{GroupSpec, Resource, Start};
use tokio::runtime::Handle;
pub use transactions::{Half, TransactionalProducer};

use crate::{
    error::{Error, ErrorKind, Result},
    message::QueueMessage,
    names::Topic,
    settings::Settings,
};

/// A kind of broker that `backend = "..."` can choose.
#[async_trait]
pub trait Backend: Send + Sync + 'static {
    /// The name in `backend = "..."` and `[backends.<name>]`, in lower case.
    fn name(&self) -> &str;

    /// Checks the settings, then reaches the broker.
    ///
    /// Fails with `Config` for a bad setting, `Auth` for refused credentials, and `Unavailable`, within
    /// [`Settings::connect_timeout`], for a broker that does not answer.
    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>>;
}

/// A connection to one broker.
///
/// Every method may be called concurrently, and any future may be dropped: the engine puts a deadline on each. No
/// method may block the thread. A lost connection gives `Unavailable`, and a later call connects again; the engine
/// does the waiting and retrying in between. Names and sizes were checked before they come here.
#[async_trait]
pub trait MessageQueue: Send + Sync + 'static {
    /// What this backend can do.
    fn capabilities(&self) -> Capabilities;

    /// Sends a batch, and gives one result per message, in order.
    ///
    /// - `Ok` means that the broker has confirmed the message. A topic without groups confirms and may drop it.
    /// - Messages of one key are stored in the order of the batch. Once one fails, no later one of its key should be sent.
    /// - A message whose `deliver_at_ms` lies ahead is held by the broker and blocks nothing behind it. It may arrive
    ///   up to a second or two early; the engine waits out the rest.
    /// - An inbox is never created. If it is gone, the result is [`Topic::gone`] or `Ok`, without a long wait.
    /// - Any other missing topic is created if [`Settings::may_create`] allows it, else the result is `NotFound`.
    /// - A message that was sent and got no answer fails as `Unavailable` or `Timeout`. With any other kind, mark it
    ///   with [`Error::with_may_be_stored`].
    /// - One that only some groups or replicas have taken fails as `Unavailable`, marked with
    ///   [`Error::with_stored_in_part`].
    /// - Where one partition can be slow while others answer, note each confirmation in [`Outbound::confirmations`].
    async fn publish(&self, batch: Outbound) -> Receipts;

    /// A short cut for a backend that can store and confirm a message without waiting. `false` means that it has done
    /// nothing, and the engine then calls [`publish`](Self::publish).
    fn try_publish(&self, topic: &Topic, message: &QueueMessage) -> bool {
        _ = (topic, message);
        false
    }

    /// Whether this inbox lives in this process and has just one reader. If a caller's and a server's backends both say so, the
    /// engine may hand the one reply of a call straight over, without publishing it. So a wrapper that must see every reply
    /// keeps the default. It must not block.
    fn is_private_inbox(&self, inbox: &Topic) -> bool {
        _ = inbox;
        false
    }

    /// Whether batches like this one should go to their topic one at a time, and so be larger, in place of a whole
    /// [window](Capabilities::publish_window) of them. The engine asks before it publishes a batch that it has gathered.
    /// The answer is a hint for speed, and orders nothing: other batches may still be in flight. It must not block.
    fn prefers_one_batch(&self, batch: &Outbound) -> bool {
        _ = batch;
        false
    }

    /// Which messages of a topic belong in one batch, such as those of one partition. The engine gathers concurrent
    /// publishes by this number, and the numbers in use share the [window](Capabilities::publish_window). `load` is as in
    /// [`Outbound::load`]. This too is a hint for speed: other batches may mix the numbers. It must not block.
    fn batch_key(&self, topic: &Topic, message: &QueueMessage, load: usize) -> usize {
        _ = (topic, message, load);
        0
    }

    /// Joins a group, first doing what [`declare`](Self::declare) does. The consumer gets every message that is
    /// published after this returns, unless another member does. Members must share the work: soon after they have
    /// joined, each gets a part of the messages that have no key.
    ///
    /// A spec without a group is a broadcast: this consumer gets its own copy, and nothing stays on the broker when it
    /// closes. On an inbox, that also creates the inbox and reads it from its first message. An inbox that was lost
    /// with its node, and cannot be made again under its name, is a `Conflict`; the engine then opens another.
    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>>;

    /// Creates a topic, or a group with its topic, unless it exists.
    ///
    /// A new group keeps every message that is published after this returns. An existing group keeps its position,
    /// and one whose `ordered` setting differs is a [`GroupSpec::conflict`].
    async fn declare(&self, what: &Resource) -> Result<()>;

    /// Deletes a group with its backlog, or a topic, as far as the broker lets a client. What is missing is no error.
    /// A group that has members is [`GroupSpec::busy`], and stays.
    async fn remove(&self, what: &Resource) -> Result<()>;

    /// Reads what a group without members has not acked, oldest first, up to the last message that is there now.
    ///
    /// The consumer gives empty batches from the end on, and does not stall while acks are withheld. What is acked
    /// leaves the group; the rest stays, in order. A missing group is `NotFound`, and is not created. One that has
    /// members, or a reader that would hide messages from this one, is [`GroupSpec::busy`].
    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>>;

    /// How many messages wait for a group. Those that members hold count too, if the broker tells of them. A missing
    /// group is `NotFound`, and is not created.
    async fn backlog(&self, group: &GroupSpec) -> Result<u64>;

    /// How many messages the broker holds for a topic until they are due, apart from those that a
    /// [`backlog`](Self::backlog) counts. None if the broker cannot tell. Nothing is created.
    async fn count_delayed(&self, topic: &Topic) -> Result<Option<u64>> {
        _ = topic;
        Ok(None)
    }

    /// Whether a control topic is worth subscribing to. It must be true while the topic has a subscriber, and may be true
    /// without one. An idle `Mq` asks about once a second, so it must be cheap and must create nothing.
    ///
    /// Only a backend that has [`Feature::WorkSharing`] is asked.
    async fn may_have_subscribers(&self, topic: &Topic) -> Result<bool> {
        _ = topic;
        Ok(true)
    }

    /// A runtime that no handler can block, if the backend has an [`IoThread`](crate::adapter::IoThread). The engine sends
    /// its own heartbeats from there.
    fn io_runtime(&self) -> Option<Handle> {
        None
    }

    /// Inboxes whose owners are gone. A broker that removes them by itself has none.
    async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        Ok(Vec::new())
    }

    /// How this set-up could lose confirmed messages, or stop, by the loss of one node, by a policy or by its version: one
    /// sentence for each way, with its mend. A broker that the backend cannot see into has none.
    async fn cluster_risks(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Finds out whether the user may do this. Nothing is created, stored or taken, and no member is disturbed.
    ///
    /// It fails with `Auth` for a right that is lacking, with `NotFound` for what is not declared, and with
    /// [`Access::cannot_be_tried`].
    async fn check_access(&self, access: &Access) -> Result<()> {
        Err(access.cannot_be_tried())
    }

    /// What an operator can do here. The engine sets [`Feature::Operations`] by whether there is any.
    fn operations(&self) -> Option<&dyn Operations> {
        None
    }

    /// Joins a group of transactional producers. Its name follows the rules for a topic's, and has the prefix.
    ///
    /// Only a backend that has [`Feature::Transactions`] is asked.
    async fn transactional_producer(&self, group: &str) -> Result<Box<dyn TransactionalProducer>> {
        _ = group;
        Err(Error::new(ErrorKind::Unsupported, "this backend has no transactional messages"))
    }

    /// Makes a round trip to the broker.
    async fn ping(&self) -> Result<()>;

    /// Flushes and disconnects. Consumers were closed before. It must end even when the broker is down.
    async fn close(&self) -> Result<()>;

    /// The time that delays and expiry are measured by, in milliseconds since 1970.
    fn now_ms(&self) -> u64 {
        now_ms()
    }
}

/// The system's time, in milliseconds since 1970.
pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
