//! The wire format of all calls. It is openJiuwen's, with anymq's additions under one key.

mod fields;
mod message;
mod partial;
mod raw;
mod read;
mod write;

pub use fields::DmqKind;
pub(super) use fields::{Envelope, Extension};
pub use message::DmqMessage;
pub(super) use partial::PartialEnvelope;
pub(crate) use read::from_json;
