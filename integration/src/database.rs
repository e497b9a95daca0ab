//! The running database servers, and plain SQL on any of sqlx's drivers.

use futures::{FutureExt, future::BoxFuture};
use sqlx::{AssertSqlSafe, ColumnIndex, Decode, Executor, Row};

/// One of the two database servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Server {
    /// PostgreSQL
    Postgres,
    /// MySQL or MariaDB
    Mysql,
}

impl Server {
    /// Its name for the launcher.
    pub fn name(self) -> &'static str {
        match self {
            Self::Postgres => "postgres",
            Self::Mysql => "mysql",
        }
    }

    /// `$ANYMQ_TEST_<NAME>_URL`, else that of the launcher's server.
    pub fn url(self) -> String {
        let port = if self == Self::Postgres { 25432 } else { 23306 };
        std::env::var(format!("ANYMQ_TEST_{}_URL", self.name().to_uppercase()))
            .unwrap_or_else(|_| self.url_at(port))
    }

    pub(crate) fn url_at(self, port: u16) -> String {
        match self {
            Self::Postgres => format!("postgres://postgres:anymq@127.0.0.1:{port}/postgres"),
            Self::Mysql => format!("mysql://root:anymq@127.0.0.1:{port}/anymq"),
        }
    }
}

/// A driver on which a generic test can run SQL.
pub trait Sql: anymq_sql::Database {
    /// Runs any statements, and gives the rows of those that select. They must hold only whole numbers.
    fn run(connection: &mut Self::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<Vec<Vec<i64>>>>;
}

impl<DB: anymq_sql::Database> Sql for DB
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
    for<'r> i64: Decode<'r, DB>,
    usize: ColumnIndex<DB::Row>,
{
    fn run(connection: &mut DB::Connection, sql: String) -> BoxFuture<'_, sqlx::Result<Vec<Vec<i64>>>> {
        let numbers = |row: &DB::Row| (0..row.len()).map(|column| row.try_get_unchecked(column)).collect();
        let fetching = connection.fetch_all(sqlx::raw_sql(AssertSqlSafe(sql)));
        fetching.map(move |rows| rows?.iter().map(numbers).collect()).boxed()
    }
}

/// The same on a connection of a pool.
pub async fn run<DB: Sql>(pool: &sqlx::Pool<DB>, sql: impl Into<String>) -> sqlx::Result<Vec<Vec<i64>>> {
    DB::run(&mut *pool.acquire().await?, sql.into()).await
}
