//! Request/reply and streamed replies, in openJiuwen's wire format, the same on every backend.
//!
//! A caller publishes a [`DmqMessage`] to the server's topic and names its inbox in it. The server's replies go to
//! that inbox. Cancellations, stream credits and nested requests go to the topic's control topic, which every server
//! reads however busy it is.

mod agent;
mod assembler;
mod call;
mod caller;
mod chunks;
mod client;
mod envelope;
mod inbox;
mod json_text;
mod local;
mod request;
mod serve;
mod server;
mod session;

use std::time::Duration;

pub use agent::Agent;
pub(crate) use caller::Caller;
pub use chunks::Chunks;
pub use client::{Invoke, MqRemoteClient, OpenStream};
pub use envelope::{DmqKind, DmqMessage};
pub use local::{InvokeQueueMessage, StreamQueueMessage};
pub use request::Request;
use serde::{Deserialize, Serialize};
pub use serve::{Serve, Server};

/// An amount of a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Amount {
    chunks: u64,
    bytes: u64,
}

impl Amount {
    fn add_chunk(&mut self, bytes: usize) {
        self.chunks += 1;
        self.bytes += bytes as u64;
    }

    /// Whether this is `window` or more ahead of `other`, in chunks or in bytes.
    fn leads(self, other: Self, window: Self) -> bool {
        self.chunks.saturating_sub(other.chunks) >= window.chunks
            || self.bytes.saturating_sub(other.bytes) >= window.bytes
    }
}

/// How far a server may run ahead of the reader of a stream, who has `buffer` bytes for what is unread.
fn window(buffer: usize) -> Amount {
    let share = buffer / 4;
    Amount {
        chunks: (share / assembler::CHUNK_OVERHEAD).clamp(1, 2048) as u64,
        bytes: share.clamp(1, 4 << 20) as u64,
    }
}

/// How often the reader of a stream repeats its credit. That mends a lost one, and shows that the reader lives.
const CREDIT_EVERY: Duration = Duration::from_secs(2);

/// After this long without a credit, a server takes the reader for dead.
const CREDIT_SILENCE: Duration = Duration::from_secs(60);

/// One server in a chain of calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Hop {
    topic: String,
    /// Each server draws a number at its start.
    server: u64,
}

/// Calls that come back to one topic more often than this are taken for endless recursion.
const MAX_DEPTH: usize = 32;

tokio::task_local! {
    /// The servers of the calls that led to the handler which runs in this task, its own last.
    static CALLED_VIA: Vec<Hop>;
}
