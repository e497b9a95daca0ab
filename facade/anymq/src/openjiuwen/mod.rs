//! What openJiuwen's agents expect beyond the wire format that all calls share. The rest of the engine does not import it.

mod agent;
mod local;
mod nesting;

pub use agent::Agent;
pub use local::{InvokeQueueMessage, StreamQueueMessage};
