//! The RocketMQ adapter on a real broker: what is peculiar to it, and how it gets on with the Java client.

mod faults;
mod groups;
mod inboxes;
mod interop;
mod publishing;
mod security;
pub(crate) mod support;
mod topics;
mod transactions;
