//! The Pulsar adapter on a real broker, without the engine.

mod connections;
mod consuming;
mod derived;
mod foreign;
mod groups;
mod other_settings;
mod publishing;
mod security;
pub(crate) mod support;
mod topology;
mod window;
