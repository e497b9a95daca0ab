//! Looking after groups and topics without consuming from them.

mod dead_letters;
mod declare;
mod migrate;
pub(crate) mod remove;
mod status;

pub use dead_letters::DeadLetters;
pub use declare::Declare;
pub use migrate::{Migrate, Migrated};
pub use status::GroupStatus;
