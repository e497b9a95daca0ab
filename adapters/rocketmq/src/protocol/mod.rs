//! RocketMQ's remoting protocol: sockets, and the requests that go over them. It takes topics and groups by their
//! names on the broker.
//!
//! | Layer | Files |
//! |---|---|
//! | Requests, by what they address | `name_servers`, `broker`, `group`, `queue`, `send`, `transaction` |
//! | One socket for each address, and which addresses to avoid | `pool`, `health` |
//! | A socket | `plain_socket` wraps the client crate's; `own_socket` is our own |
//! | What both kinds of socket use | `runtime`, `hook`, `request` |
//!
//! `frame` reads stored messages, `compression` the bodies that other producers have compressed, and `release` says what brokers
//! differ in.

mod broker;
pub(crate) mod compression;
mod frame;
mod group;
mod health;
mod hook;
mod name_servers;
mod own_socket;
mod plain_socket;
mod pool;
mod queue;
mod release;
mod request;
mod runtime;
pub(crate) mod send;
pub(crate) mod transaction;

pub(crate) use self::{
    broker::{Broker, QueueCounts, ping},
    frame::Frame,
    group::{GroupClient, GroupSettings, all_groups, groups_reading},
    hook::Check,
    name_servers::{NameServers, ReplicaGroup},
    pool::SocketPool,
    queue::{ALL_TAGS, Pulled, Queue},
    release::Release,
    request::{Request, Response},
    runtime::Runtime,
};
