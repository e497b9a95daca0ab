//! Subscribing and browsing.
//!
//! A `subscriber` has one `RocketMqConsumer` for each replica group, and a browser one for all. Each has a `Fetcher`, which
//! pulls messages, and its `Offsets`, which turn acks into commits.
//!
//! The three kinds differ only in the background work that decides which queues are read, and from where:
//!
//! - `member`: a member of a durable group reads its share of the queues. `membership` holds its requests, and
//!   `claims` tells a slow owner of a queue from a dead one.
//! - `broadcast`: a broadcast subscriber or an inbox reads every queue, and commits nothing.
//! - `browse`: a browser reads what waits for a group, oldest first, and then ends.

mod broadcast;
mod browse;
mod claims;
mod consumer;
mod fetcher;
mod member;
mod membership;
mod offsets;
mod room;
mod subscriber;

use std::sync::Arc;

use anymq_core::{Consumer, GroupSpec, Result};

use self::subscriber::Subscriber;
use crate::connection::Connection;

pub(crate) async fn subscribe(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<Box<dyn Consumer>> {
    Ok(Box::new(Subscriber::start(connection, spec).await?))
}

pub(crate) async fn browse(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<Box<dyn Consumer>> {
    Ok(Box::new(browse::open(connection, spec).await?))
}
