//! The crash limit: finding the message that kills one process after another, with no memory but the broker's.
//!
//! A crash cannot be recorded when it happens, so each member writes ahead what it is about to risk. Its last record stands
//! for its crash, unless it has said that it left. The cost rises only with the evidence:
//!
//! | A member that finds | Writes a record |
//! |---|---|
//! | Only members that have left | When it starts, and when it stops |
//! | A member that has not left, and may be dead | Also before it takes in messages that are older than itself |
//! | That such a member held a message which it now receives | Also before and after each attempt at that, which runs alone |
//!
//! `record` is the format and what follows from it, `log` reads and writes it, and `guard` applies it to one member.

mod guard;
mod log;
mod record;

pub(super) use guard::{Admission, CrashGuard, Turn};
