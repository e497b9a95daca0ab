//! Hides which of sqlx's drivers is in use, so that the rest of the crate needs none of their bounds.

use anymq::{Result, async_trait};
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use sqlx::{AssertSqlSafe, Executor, Pool};

use super::{dialect::Dialect, error, statement::Statement};

/// A database that this crate can use: `sqlx::Postgres`, `sqlx::MySql` or `sqlx::Sqlite`, each with its Cargo feature.
pub trait Database: Driver {}

impl<DB: Driver> Database for DB {}

/// A statement without arguments is not prepared. PostgreSQL would keep a plan that it made while the table was empty.
pub trait Driver: sqlx::Database {
    const DIALECT: Dialect;

    /// Gives the number of rows that it has affected.
    fn execute<'a>(
        connection: &'a mut Self::Connection,
        statement: Statement<'a>,
    ) -> BoxFuture<'a, Result<u64>>;

    fn fetch<'a>(
        connection: &'a mut Self::Connection,
        statement: Statement<'a>,
    ) -> BoxStream<'a, Result<Box<dyn Row>>>;
}

pub trait Row: Send {
    /// NULL reads as 0.
    fn number(&self, column: usize) -> Result<i64>;

    /// The bytes of a text, which SQLite does not check for UTF-8. NULL reads as empty.
    fn bytes(&self, column: usize) -> Result<&[u8]>;

    fn text(&self, column: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(column)?).into_owned())
    }
}

macro_rules! driver {
    ($database:ty, $row:ty, $dialect:ident, text as $text:ty) => {
        impl Driver for $database {
            const DIALECT: Dialect = Dialect::$dialect;

            fn execute<'a>(connection: &'a mut Self::Connection, statement: Statement<'a>) -> BoxFuture<'a, Result<u64>> {
                let executing = driver!(@run connection.execute(statement));
                Box::pin(async { executing.await.map(|done| done.rows_affected()).map_err(error::explain) })
            }

            fn fetch<'a>(
                connection: &'a mut Self::Connection,
                statement: Statement<'a>,
            ) -> BoxStream<'a, Result<Box<dyn Row>>> {
                let rows = driver!(@run connection.fetch(statement));
                rows.map_ok(|row| Box::new(row) as Box<dyn Row>).map_err(error::explain).boxed()
            }
        }

        impl Row for $row {
            fn number(&self, column: usize) -> Result<i64> {
                let number: Option<i64> = sqlx::Row::try_get_unchecked(self, column).map_err(error::explain)?;
                Ok(number.unwrap_or_default())
            }

            fn bytes(&self, column: usize) -> Result<&[u8]> {
                let text: Option<&$text> = sqlx::Row::try_get_unchecked(self, column).map_err(error::explain)?;
                Ok(text.map(AsRef::as_ref).unwrap_or_default())
            }
        }
    };
    (@run $connection:ident . $method:ident ($statement:ident)) => {{
        let Statement { sql, arguments } = $statement.in_dialect(Self::DIALECT);
        if arguments.is_empty() {
            $connection.$method(sqlx::raw_sql(AssertSqlSafe(sql)))
        } else {
            let query = sqlx::query(AssertSqlSafe(sql));
            $connection.$method(arguments.into_iter().fold(query, |query, argument| query.bind(argument)))
        }
    }};
}

#[cfg(feature = "postgres")]
driver!(sqlx::Postgres, sqlx::postgres::PgRow, Postgres, text as str);
#[cfg(feature = "mysql")]
driver!(sqlx::MySql, sqlx::mysql::MySqlRow, MySql, text as [u8]);
#[cfg(feature = "sqlite")]
driver!(sqlx::Sqlite, sqlx::sqlite::SqliteRow, Sqlite, text as [u8]);

/// A pool of any driver. Outside `execute_atomically` each statement commits by itself, so a process that is frozen holds no lock.
#[async_trait]
pub(crate) trait AnyPool: Send + Sync {
    fn dialect(&self) -> Dialect;

    async fn execute(&self, statement: Statement<'_>) -> Result<u64>;

    /// Runs a script in a transaction that starts with the SQL in `begin`.
    async fn execute_atomically(&self, begin: &'static str, script: Statement<'_>) -> Result<()>;

    /// Passes on each row, until `take` says that it wants no more.
    async fn fetch_while(
        &self,
        statement: Statement<'_>,
        take: &mut (dyn FnMut(Box<dyn Row>) -> Result<bool> + Send),
    ) -> Result<()>;

    async fn fetch(&self, statement: Statement<'_>) -> Result<Vec<Box<dyn Row>>> {
        let mut rows = Vec::new();
        let mut take = |row| {
            rows.push(row);
            Ok(true)
        };
        self.fetch_while(statement, &mut take).await?;
        Ok(rows)
    }

    async fn close(&self);
}

#[async_trait]
impl<DB: Driver> AnyPool for Pool<DB> {
    fn dialect(&self) -> Dialect {
        DB::DIALECT
    }

    async fn execute(&self, statement: Statement<'_>) -> Result<u64> {
        let mut connection = self.acquire().await.map_err(error::explain)?;
        DB::execute(&mut connection, statement).await
    }

    async fn execute_atomically(&self, begin: &'static str, script: Statement<'_>) -> Result<()> {
        let mut transaction = self.begin_with(begin).await.map_err(error::explain)?;
        DB::execute(&mut transaction, script).await?;
        transaction.commit().await.map_err(error::explain)
    }

    async fn fetch_while(
        &self,
        statement: Statement<'_>,
        take: &mut (dyn FnMut(Box<dyn Row>) -> Result<bool> + Send),
    ) -> Result<()> {
        let mut connection = self.acquire().await.map_err(error::explain)?;
        let mut rows = DB::fetch(&mut connection, statement);
        while let Some(row) = rows.try_next().await?
            && take(row)?
        {}
        Ok(())
    }

    async fn close(&self) {
        Pool::close(self).await;
    }
}
