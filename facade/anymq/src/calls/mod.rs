//! Request/reply and streamed replies, the same on every backend.
//!
//! A caller publishes a [`DmqMessage`] to the server's topic and names its inbox in it. The server's replies go to
//! that inbox. Cancellations, stream credits and nested requests go to the topic's control topic, which every server
//! reads however busy it is.
//!
//! `client` and `server` are the two ends. They share `envelope`, the wire format; `flow`, the flow control of streams;
//! `chain`, for calls that handlers make; and `dialect`, for peers that expect more than the wire format.

mod chain;
pub(crate) mod client;
mod dialect;
mod envelope;
mod flow;
mod server;
mod waking;

pub(crate) use chain::{CALLED_VIA, Hop};
pub use client::{Chunks, Invoke, MqRemoteClient, OpenStream};
pub(crate) use dialect::{Dialect, Plain};
pub(crate) use envelope::from_json;
pub use envelope::{DmqKind, DmqMessage};
pub use server::{Request, Serve, Server};
