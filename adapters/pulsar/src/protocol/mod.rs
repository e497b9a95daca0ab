//! Pulsar's binary protocol, as spoken with one broker. Only the commands' types come from the `pulsar` crate.
//!
//! The broker stores *entries*. An entry is one message or a batch of them, and is delivered as a whole. It is acked
//! as a whole too, except when a consumer closes.

pub(crate) mod batch;
mod command;
pub(crate) mod connection;
pub(crate) mod consumer;
pub(crate) mod entry;
mod frame;
pub(crate) mod lookup;
mod lossy_utf8;
mod newer_fields;
pub(crate) mod producer;
mod schema;
pub(crate) mod socket;
