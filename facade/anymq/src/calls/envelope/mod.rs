//! The wire format of all calls. It is openJiuwen's, with anymq's additions under one key.

mod codec;
mod message;
mod partial;

pub(super) use message::Extension;
pub(crate) use message::from_json;
pub use message::{DmqKind, DmqMessage};
pub(super) use partial::PartialEnvelope;
