//! The message model and the backend contract of anymq.
//!
//! Programs depend on the `anymq` crate, which re-exports what they need from here. Depend on this crate to
//! write a backend: implement [`Backend`], [`MessageQueue`] and [`Consumer`], map messages with [`wire`], and
//! take what else you need from the toolkit in [`adapter`].

pub mod adapter;
#[cfg(any(test, feature = "arbitrary"))]
pub mod arbitrary;
mod backend;
#[doc(hidden)]
pub mod engine;
mod error;
mod excerpt;
mod json_text;
mod message;
mod names;
pub mod settings;
pub mod wire;

pub use adapter::OffsetTracker;
pub use async_trait::async_trait;
pub use backend::{
    Access, AttemptGuard, Backend, Capabilities, Confirmations, Consumer, Feature, Figures, GroupSpec, Half,
    Inbound, Lease, Listing, Look, MessageQueue, Operations, Outbound, Position, Purpose, Receipts, Resource,
    Scope, Start, Support, Token, TransactionalProducer, now_ms,
};
pub use bytes::Bytes;
pub use error::{Error, ErrorKind, Result, codes};
pub use message::{HeaderValue, Headers, MAX_DELAY, Origin, QueueMessage};
pub use names::{Group, Topic, TopicKind};
pub use settings::Settings;
