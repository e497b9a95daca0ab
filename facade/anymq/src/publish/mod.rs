//! A message's way from `publish` to the backend, from top to bottom:
//!
//! 1. `builder`: the [`Publish`] and [`PublishAll`] that a program awaits. `known_groups` checks their `to_group`.
//! 2. `publisher`: middleware, the id and the times, and the limits.
//! 3. `batcher`: gathers concurrent publishes into batches.
//! 4. `send`: hands a batch to the backend, and sends again what an outage failed.
//!
//! `prepared` takes step 2 and step 4 apart, for an outbox.

mod batcher;
mod builder;
mod declared_groups;
mod identity;
mod known_groups;
mod prepared;
mod publisher;
mod receipt;
mod send;

pub use builder::{Publish, PublishAll};
pub(crate) use identity::{Identity, new_id};
pub use prepared::Prepared;
pub(crate) use prepared::publish_prepared;
pub(crate) use publisher::{HANDLING, Publisher, WhenFull};
pub use receipt::{Published, Receipt};
