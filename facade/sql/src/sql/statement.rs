//! SQL with its arguments.

use std::fmt::Write;

use super::dialect::Dialect;

/// Numbers are written into the SQL. All text is an argument, with a `?` in its place.
pub struct Statement<'a> {
    pub(super) sql: String,
    pub(super) arguments: Vec<&'a str>,
}

impl<'a> Statement<'a> {
    pub(crate) fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), arguments: Vec::new() }
    }

    pub(crate) fn bind(mut self, arguments: impl IntoIterator<Item = &'a str>) -> Self {
        self.arguments.extend(arguments);
        self
    }

    /// PostgreSQL numbers its placeholders.
    pub(super) fn in_dialect(self, dialect: Dialect) -> Self {
        if dialect != Dialect::Postgres || self.arguments.is_empty() {
            return self;
        }
        let mut sql = String::new();
        for (number, part) in self.sql.split('?').enumerate() {
            if number > 0 {
                _ = write!(sql, "${number}");
            }
            sql.push_str(part);
        }
        Self { sql, ..self }
    }
}
