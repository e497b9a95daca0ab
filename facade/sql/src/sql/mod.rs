//! One way to run a statement on any of the three databases.

mod dialect;
mod driver;
pub(crate) mod error;
mod statement;

pub(crate) use dialect::{Dialect, FORMAT_VERSION, is_among, list};
pub use driver::Database;
pub(crate) use driver::{AnyPool, Row};
pub(crate) use statement::Statement;
