//! The engine's tests. They need no broker, and most run on a paused clock.

mod batching;
mod behaviour;
mod capabilities;
mod config;
mod crashes;
mod credentials;
mod envelope;
mod failures;
mod formats;
mod middleware;
mod node_loss;
mod notes;
mod outages;
mod pacing;
mod prune;
mod schedules;
mod scripted;
mod sharing;
mod stalls;
mod topic_handle;
mod window;
