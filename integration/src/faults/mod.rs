//! The fault harness: a [`Workload`] runs while a [`Round`], a [`ClusterRound`] or a [`FileRound`] breaks things, and the
//! [`History`] is checked afterwards. A [`TransferRound`] has a load and checks of its own, for the outbox.
//!
//! What the harness cannot do, such as start a broker or get a service back, is a panic that says what it waited for.

mod client;
mod cluster_round;
mod extras;
mod failover;
mod fault;
mod file_round;
mod history;
mod journal;
mod member;
mod member_faults;
mod names;
mod round;
mod transfers;
mod usage;
mod wait;
mod workload;

pub use self::{
    cluster_round::{ClusterRound, NodeFault},
    failover::Failover,
    fault::Fault,
    file_round::{FileRound, ProcessFault},
    history::{History, Verdict, Violation},
    member::Member,
    names::Id,
    round::{Report, Round},
    transfers::{Audit, Clerk, TransferFault, TransferRound},
    wait::PATIENCE,
    workload::Workload,
};
