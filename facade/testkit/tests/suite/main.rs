//! The suite on backends that need no broker.

mod broken;
mod log_like;
mod memory;
