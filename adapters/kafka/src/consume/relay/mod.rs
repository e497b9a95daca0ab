//! Moves messages out of a delay topic as they come due. `crate::delay` describes the tiers in which they wait.
//!
//! Each connection that subscribes to a topic runs one relay for it, and all of a topic's relays share the work as one
//! group. A message is acked, and so committed, only after the broker has confirmed its next hop.

mod forward;
mod tier;
mod watcher;

pub(super) use self::watcher::Relay;
pub(crate) use self::watcher::Relays;
