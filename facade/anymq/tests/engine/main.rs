//! The engine's tests. They need no broker, and most run on a paused clock.

mod around;
mod batching;
mod behaviour;
mod busy_servers;
mod capabilities;
mod config;
mod crashes;
mod credentials;
mod direct_replies;
mod envelope;
mod error_fields;
mod failures;
mod formats;
mod handles;
mod like;
mod manual;
mod memory;
mod middleware;
mod node_loss;
mod notes;
mod outages;
mod pacing;
mod prune;
mod quiet_calls;
mod schedules;
mod scripted;
mod sharing;
mod stalls;
mod state;
mod support;
mod test_mq;
mod topic_handle;
#[cfg(feature = "tower")]
mod tower;
mod typed;
mod window;
