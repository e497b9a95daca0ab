//! `anymq._native`: the engine's API as operations that Python can start, await or wait for. The Python package on top has the
//! public API, and `_native.pyi` describes this one.
//!
//! # Invariants
//!
//! - No thread of Rust's ever takes the GIL. It leaves results, attempts and log lines in a `mailbox`, which Python reads. So a busy
//!   interpreter stalls no heartbeat, and one that is ending is never called.
//! - All that belongs to the engine is `Owned` by the process that made it. After a fork it is neither used nor dropped.
//! - An operation's panic becomes an exception.

mod convert;
mod handler;
mod logs;
mod mailbox;
mod message;
mod mq;
mod operation;
mod reader;
mod runtime;
mod server;
mod subscription;

/// The native part of anymq.
#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        handler::{Attempt, Failure, Handler},
        logs::forward_logs,
        mailbox::Mailbox,
        message::{Message, Origin},
        mq::{Connection, DeadLetters, GroupStatus, connect},
        operation::{Context, Operation, Running},
        reader::Reader,
        server::{Request, Server},
        subscription::{Delivery, RetryPolicy, Subscription, SubscriptionStats},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
