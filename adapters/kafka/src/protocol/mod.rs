//! What it takes to use librdkafka from async code. The protocol itself is librdkafka's work.

pub(crate) mod commits;
pub(crate) mod fetched;
pub(crate) mod ffi;
pub(crate) mod record;
pub(crate) mod threads;
