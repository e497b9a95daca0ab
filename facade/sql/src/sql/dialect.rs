//! Where the SQL of the three databases differs.

use std::fmt::Write;

use anymq::{Error, ErrorKind, Result};

/// What the schemas write into `anymq_format`.
pub(crate) const FORMAT_VERSION: i64 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

impl Dialect {
    /// By the scheme of a URL, which may be all of it.
    pub(crate) fn of_url(url: &str) -> Result<Self> {
        match url.split(':').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Ok(Self::Postgres),
            "mysql" | "mariadb" => Ok(Self::MySql),
            "sqlite" => Ok(Self::Sqlite),
            _ => Err(Error::new(
                ErrorKind::Config,
                "the database's URL must begin with postgres://, mysql:// or sqlite:",
            )),
        }
    }

    pub(crate) fn schema(self) -> &'static str {
        match self {
            Self::Postgres => include_str!("postgres.sql"),
            Self::MySql => include_str!("mysql.sql"),
            Self::Sqlite => include_str!("sqlite.sql"),
        }
    }

    /// The database's own time, in milliseconds since 1970. It is constant within a statement, so it can use an index.
    pub(crate) fn now_ms(self) -> &'static str {
        match self {
            Self::Postgres => "floor(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
            Self::MySql => "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01 00:00:00', UTC_TIMESTAMP(3)) DIV 1000)",
            Self::Sqlite => "CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)",
        }
    }

    /// An `INSERT` that leaves out the rows whose unique key is taken. `rest` begins with the table.
    pub(crate) fn insert_new(self, rest: &str) -> String {
        match self {
            Self::Postgres => format!("INSERT INTO {rest} ON CONFLICT DO NOTHING"),
            Self::MySql => format!("INSERT IGNORE INTO {rest}"),
            Self::Sqlite => format!("INSERT OR IGNORE INTO {rest}"),
        }
    }

    /// The rows of a table that have these ids, under the alias `o`. It goes after `FROM`, and ends in a `WHERE` clause.
    ///
    /// With a plain list MySQL would scan a small table, whatever the hint, and so wait for the rows of every open transaction.
    pub(crate) fn rows_by_id(self, table: &str, ids: impl IntoIterator<Item = i64>) -> String {
        if self != Self::MySql {
            return format!("{table} AS o WHERE {}", is_among("o.id", ids));
        }
        let ids = Vec::from_iter(ids.into_iter().map(|id| format!("SELECT {id} AS id"))).join(" UNION ALL ");
        format!("({ids}) AS chosen STRAIGHT_JOIN {table} AS o FORCE INDEX (PRIMARY) WHERE o.id = chosen.id")
    }

    /// A `DELETE` of [those rows](Self::rows_by_id).
    pub(crate) fn delete_by_id(self, table: &str, ids: impl IntoIterator<Item = i64>) -> String {
        let target = if self == Self::MySql { "o " } else { "" };
        format!("DELETE {target}FROM {}", self.rows_by_id(table, ids))
    }

    /// What goes before a `SELECT` that must see only committed rows, whatever the isolation of the program's connections.
    pub(crate) fn read_committed(self) -> &'static str {
        if self == Self::MySql { "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; " } else { "" }
    }
}

/// `(1,2,3)`. There must be at least one.
pub(crate) fn list(numbers: impl IntoIterator<Item = i64>) -> String {
    let mut list = String::new();
    for number in numbers {
        _ = write!(list, "{}{number}", if list.is_empty() { '(' } else { ',' });
    }
    list + ")"
}

/// A condition that a column has one of these ids, of which there must be at least one.
///
/// PostgreSQL takes longer to plan a list of 1,000 than to delete their rows. A page's ids have few gaps, so ranges mostly do.
pub(crate) fn is_among(column: &str, ids: impl IntoIterator<Item = i64>) -> String {
    const MAX_RANGES: usize = 50;
    let mut ids = Vec::from_iter(ids);
    ids.sort_unstable();
    let runs = Vec::from_iter(ids.chunk_by(|id, next| id.checked_add(1) == Some(*next)));
    if runs.len() > MAX_RANGES {
        return format!("{column} IN {}", list(ids));
    }
    let ranges = runs.iter().map(|run| format!("{column} BETWEEN {} AND {}", run[0], run[run.len() - 1]));
    format!("({})", Vec::from_iter(ranges).join(" OR "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_never_covers_a_gap() {
        assert_eq!(is_among("id", [5, 1, 2, 3]), "(id BETWEEN 1 AND 3 OR id BETWEEN 5 AND 5)");
        assert!(is_among("id", (0..200).step_by(2)).starts_with("id IN (0,2,4,"));
    }
}
