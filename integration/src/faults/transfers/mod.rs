//! Money moves between accounts through the outbox, a broker and `Dedup`, while each part of that is killed.
//!
//! `ledger` has the tables and the final audit, `clerk` the three kinds of process, and `round` the faults.

mod clerk;
mod ledger;
mod round;

pub use self::{
    clerk::Clerk,
    ledger::Audit,
    round::{TransferFault, TransferRound},
};
