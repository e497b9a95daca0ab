//! The relay: one of many holds the lease, and moves committed rows to the broker.
//!
//! | File | Job |
//! |---|---|
//! | `builder` | The options, and the handle that the program holds |
//! | `task` | Competes for the lease, and leads while it has it |
//! | `leader` | Reads, publishes and deletes, page after page |
//! | `send` | Publishes one page, and says what became of each row |
//! | `tables`, `page` | The SQL for that, and the rows that it gives |
//! | `lease`, `pace`, `report` | The lease; when to look again; health, logs and metrics |
//!
//! # Invariants
//!
//! - There is no cursor. A page is the lowest ids that are there, so a row that commits late is not missed.
//! - A row is deleted only after the broker has confirmed it, or once it has a copy in `anymq_outbox_parked`. Nothing moves
//!   back. So a relay that has lost the lease without knowing can repeat messages, and do no other harm.
//! - While a key has rows in `anymq_outbox_parked`, its later rows go there too.
//! - No statement is part of a longer transaction.

mod builder;
mod leader;
mod lease;
mod pace;
mod page;
mod report;
mod send;
mod tables;
mod task;

pub use builder::{Relay, RelayBuilder};
