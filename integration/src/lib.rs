//! Support for the tests that run anymq on real brokers.

mod broker;
pub mod cli;
pub mod peers;
pub mod private;

pub use broker::{Broker, unique};
