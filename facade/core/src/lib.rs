//! The message model and the backend contract of anymq.
//!
//! Programs depend on the `anymq` crate, which re-exports what they need from here. Depend on this crate to
//! write a backend: implement [`Backend`], [`MessageQueue`] and [`Consumer`], map messages with [`wire`], and
//! track positions in a log with [`OffsetTracker`].

#[cfg(any(test, feature = "arbitrary"))]
pub mod arbitrary;
mod backend;
#[doc(hidden)]
pub mod engine;
mod error;
mod json_text;
mod message;
mod names;
mod offsets;
mod pace;
#[cfg(feature = "internal-rustls")]
mod rustls_config;
pub mod settings;
mod turns;
pub mod wire;

pub use async_trait::async_trait;
pub use backend::{
    Backend, Capabilities, Consumer, Feature, GroupSpec, Inbound, Lease, MessageQueue, Outbound, Receipts,
    Resource, Start, Support, Token, now_ms,
};
pub use bytes::Bytes;
pub use error::{Error, ErrorKind, Result, codes};
pub use message::{HeaderValue, Headers, MAX_DELAY, Origin, QueueMessage};
pub use names::{Group, Topic, TopicKind};
pub use offsets::OffsetTracker;
pub use settings::Settings;
