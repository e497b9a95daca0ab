//! One message model for every broker.

mod fields;
mod headers;
mod json;
pub(crate) mod lifecycle;
mod origin;
mod queue_message;
mod size;

pub(crate) use fields::Fields;
pub use headers::{HeaderValue, Headers};
pub use lifecycle::MAX_DELAY;
pub use origin::Origin;
pub use queue_message::QueueMessage;
