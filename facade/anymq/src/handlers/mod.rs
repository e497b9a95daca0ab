//! Handlers that take state or a decoded payload, and tower's services. Each is turned into a plain handler, so the parts below
//! know nothing of them.

mod codec;
mod options;
mod stateful_serve;
mod stateful_subscribe;
#[cfg(feature = "tower")]
mod tower;
mod typed;
mod typed_subscribe;
mod typed_topic;

#[cfg(feature = "protobuf")]
pub use codec::Protobuf;
pub use codec::{Codec, CodecError, Json};
pub use stateful_serve::StatefulServe;
pub use stateful_subscribe::{StatefulSubscribe, StatefulTypedSubscribe};
#[cfg(feature = "tower")]
pub use tower::tower_handler;
pub use typed::Typed;
pub use typed_subscribe::TypedSubscribe;
pub use typed_topic::TypedTopic;
