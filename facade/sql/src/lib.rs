//! Publish if and only if the database commits, and take effect once.
//!
//! - An [`Outbox`] writes a message in the program's own sqlx transaction, and its [`Relay`] publishes what has committed.
//! - [`Dedup`] gives a handler a transaction in which the message's id is recorded.
//! - A [`Store`] makes the tables of both, and looks after the rows that cannot be published.
//!
//! `docs/outbox.md` has an example, and says what "once" covers.
//!
//! # Cargo features
//!
//! `postgres`, `mysql` (also for MariaDB) and `sqlite` each add a database. `tls` turns on sqlx's rustls with the system's roots.

#![cfg_attr(not(any(feature = "postgres", feature = "mysql", feature = "sqlite")), allow(unused))]

mod dedup;
mod outbox;
mod relay;
mod sql;
mod store;

pub use dedup::{Dedup, DedupHandler};
pub use outbox::{Outbox, OutboxRow};
pub use relay::{Relay, RelayBuilder};
pub use sql::Database;
pub use store::{OutboxStatus, ParkedRow, Store};

/// The samples of the manual's page are compiled as doctests.
#[cfg(all(doctest, feature = "postgres"))]
#[doc = include_str!("../../../docs/outbox.md")]
struct Samples;
