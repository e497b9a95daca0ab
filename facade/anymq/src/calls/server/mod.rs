//! The serving end. From top to bottom:
//!
//! 1. `serve`: the options and the handle that a program holds.
//! 2. `receive`: reads the request topic and the control topic, and drains.
//! 3. `intake`: has `admission` check a request, and puts it in a `queue` for a permit to run. `lending` passes what waits there
//!    to idle servers.
//! 4. `execute`: runs it unless it is overdue or a duplicate, and acks it. `table` knows the calls by their ids.
//! 5. `session`: one run of the handler, whose replies the `replier` writes.
//!
//! `state` is what they share. A request travels as an `incoming`, with the `unacked` that holds its place. It runs in the
//! `spare` task, or else in a new one.
//!
//! # Invariants
//!
//! - Nothing that arrives, however broken, stays unacked or harms another call.
//! - A server holds at most its prefetch of unacked requests, and half of `limits.prefetch_bytes` in all. It runs at most
//!   `concurrency` at each depth of nesting, and as many streams beside its plain calls.
//! - Requests are acked or lent in the order in which they came. A broker that stores offsets would deliver one again that was acked
//!   ahead of its turn.
//! - On one server an id runs once at a time, and not again once it is answered or cancelled, as far back as `table` remembers.
//! - A request is acked just before its handler starts, and so runs at most once. An idempotent server acks only when the
//!   call is over, and runs it again if its reply cannot be sent.
//! - What comes on the control topic never waits behind requests, and is read until the drain has ended.

mod admission;
mod execute;
mod incoming;
mod intake;
mod lending;
mod queue;
mod receive;
mod replier;
mod request;
mod serve;
mod session;
mod spare;
mod state;
mod table;
mod unacked;

pub use request::Request;
pub use serve::{Serve, Server};
