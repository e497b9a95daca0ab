//! The engine's tests. They need no broker, and most run on a paused clock.

mod batching;
mod behaviour;
mod capabilities;
mod config;
mod envelope;
mod failures;
mod formats;
mod middleware;
mod outages;
mod pacing;
mod prune;
mod scripted;
mod stalls;
