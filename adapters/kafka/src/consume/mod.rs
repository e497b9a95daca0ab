//! Subscribing and browsing. Each consumer has a librdkafka client of its own.
//!
//! # What runs where
//!
//! | Thread | Does | In |
//! |---|---|---|
//! | The engine's task | Takes fetched records and notes acks. It never blocks | `consumer`, `records`, `offsets` |
//! | Reader, one per consumer | Owns the client: starts it, serves its errors and rebalances, lets running attempts end and commits before a partition is given up, commits at the end, and leaves the group | `reader`, `member`, `rebalance`, `topic_watch` |
//! | Committer, one per member or browser | Commits soon after each ack | `commit` |
//! | Heartbeat, one per reply inbox | Writes a record every few seconds | `heartbeat` |
//! | Watcher, one per connection | Starts a relay for each subscribed topic that has a delay topic | `relay::watcher` |
//! | Relay, one per such topic | Moves delayed messages on, with a client of its own | `relay::forward` |
//! | librdkafka's own | Fetch, and keep the group's session alive | |
//!
//! Commits and heartbeats have their own threads so that they go on while the program's runtime is blocked.
//!
//! # Invariants
//!
//! - A commit never passes an unacked record, and commits reach the broker in order (`commit`).
//! - A record is delivered under the assignment in which it was fetched, and an ack that comes after its partition was
//!   given up changes nothing (`offsets`).
//! - A member that is in touch with the broker gives a partition up only when none of its messages runs, or when its time
//!   is up (`rebalance`).
//! - The client is dropped on the thread that made it, since that blocks.
//! - Locks are taken in this order: that of `records` or of `commit`, then that of `offsets`.

mod commit;
mod consumer;
mod epochs;
mod heartbeat;
mod member;
mod offsets;
mod reader;
mod rebalance;
mod records;
mod relay;
mod stall;
mod topic_watch;

use std::sync::Arc;

use anymq_core::{Consumer, GroupSpec, Result, TopicKind};

pub(crate) use self::relay::Relays;
use self::{consumer::KafkaConsumer, reader::Mode};
use crate::connection::Connection;

pub(crate) async fn subscribe(
    connection: &Arc<Connection>,
    relays: &Arc<Relays>,
    spec: &GroupSpec,
) -> Result<Box<dyn Consumer>> {
    let mode = if spec.group().is_some() { Mode::Member } else { Mode::Broadcast };
    // Only a user's own topics and those of scheduled retries have delayed messages.
    let relays = (spec.topic().kind() == TopicKind::Plain).then_some(relays);
    Ok(Box::new(KafkaConsumer::open(connection, spec, mode, relays).await?))
}

pub(crate) async fn browse(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<Box<dyn Consumer>> {
    Ok(Box::new(KafkaConsumer::open(connection, spec, Mode::Browse, None).await?))
}
