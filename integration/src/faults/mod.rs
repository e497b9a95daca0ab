//! The fault harness: a [`Workload`] runs while a [`Round`] breaks things, and the [`History`] is checked afterwards.
//!
//! What the harness cannot do, such as start a broker or get a service back, is a panic that says what it waited for.

mod fault;
mod history;
mod journal;
mod member;
mod names;
mod round;
mod usage;
mod wait;
mod workload;

pub use self::{
    fault::Fault,
    history::{History, Verdict, Violation},
    member::Member,
    names::Id,
    round::{Report, Round},
    wait::PATIENCE,
    workload::Workload,
};
