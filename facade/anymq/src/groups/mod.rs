//! Looking after groups and topics without consuming from them.

pub(crate) mod backlog;
mod dead_letters;
pub(crate) mod declare;
mod info;
pub(crate) mod inspect;
pub(crate) mod listing;
mod migrate;
mod migrate_all;
pub(crate) mod remove;
mod status;
mod summary;
mod watch;

pub use dead_letters::DeadLetters;
pub use declare::Declare;
pub use info::{GroupId, GroupInfo};
pub use listing::Listed;
pub use migrate::{Migrate, Migrated};
pub use migrate_all::MigrateAll;
pub use status::GroupStatus;
pub use summary::{ErrorCount, ErrorSummary};
pub use watch::GroupWatch;
