//! Calls that handlers make. Each carries the chain of servers that led to it, so that none waits for its own caller.

use std::sync::Arc;

use anymq_core::Topic;
use serde::{Deserialize, Serialize};

/// Calls that come back to one topic more often than this are taken for endless recursion.
pub(super) const MAX_DEPTH: usize = 32;

tokio::task_local! {
    /// The servers of the calls that led to the handler which runs in this task, its own last.
    pub(crate) static CALLED_VIA: Arc<[Hop]>;
}

/// One server in a chain of calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Hop {
    pub(super) topic: String,
    server: u64,
}

impl Hop {
    /// A server that is starting. It draws a number below 2^53, which any JSON reader keeps.
    pub(super) fn new(topic: &Topic) -> Self {
        Self { topic: topic.to_string(), server: uuid::Uuid::new_v4().as_u64_pair().1 % (1 << 53) }
    }
}
