//! Reading a queue, as a member of its group or as a browser. Both get an `AmqpConsumer` over a `Source` of their own.

mod ack_sender;
mod acks;
mod browse;
mod consumer;
mod quorum;
mod source;
mod subscribe;

pub(crate) use self::{browse::browse, subscribe::subscribe};
