//! The fault harness: a [`Workload`] runs while a [`Round`] breaks things, and the [`History`] is checked afterwards.
//!
//! What the harness cannot do, such as start a broker or get a service back, is a panic that says what it waited for.

mod fault;
mod history;
mod journal;
mod member;
mod round;
mod usage;
mod workload;

use std::time::Duration;

pub use self::{
    fault::Fault,
    history::{History, Id, Verdict, Violation},
    member::Member,
    round::{Report, Round},
    workload::Workload,
};

/// How long anything may take to come true. It is far above what a busy machine needs.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Whether `condition` came true within `patience`.
async fn within(patience: Duration, mut condition: impl AsyncFnMut() -> bool) -> bool {
    let polling = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(patience, polling).await.is_ok()
}

async fn until(what: &str, condition: impl AsyncFnMut() -> bool) {
    assert!(within(PATIENCE, condition).await, "waited in vain for {what}");
}
