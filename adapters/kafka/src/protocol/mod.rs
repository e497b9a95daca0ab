//! What it takes to use librdkafka from async code. Each file here makes up for something that the `rdkafka` crate
//! lacks, or does slowly. All of this crate's `unsafe` is in them.

pub(crate) mod commits;
pub(crate) mod events;
pub(crate) mod fetched;
pub(crate) mod ffi;
pub(crate) mod producing;
pub(crate) mod record;
pub(crate) mod record_queue;
pub(crate) mod threads;
