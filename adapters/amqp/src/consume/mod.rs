//! Reading a queue, as a member of its group or as a browser. Both get an `AmqpConsumer` over a `Source` of their own.
//!
//! A delivery is `pushed` to a member or `fetched` by a browser, and goes through the `intake` into the `buffer`, where
//! the `consumer` receives it.

mod ack_sender;
mod acks;
mod browse;
mod buffer;
mod consumer;
mod fetched;
mod intake;
mod own_queue;
mod prefetch;
mod pushed;
mod quorum;
mod returned;
mod source;
mod subscribe;
mod upkeep;

pub(crate) use self::{browse::browse, subscribe::subscribe};
