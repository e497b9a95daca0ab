//! The tables, as an operator sees them.

mod connect;
pub(crate) mod format;

use std::{fmt, sync::Arc, time::Duration};

use anymq::{Error, ErrorKind, Result};
use sqlx::Pool;

use self::connect::{MissingFile, connect};
use crate::sql::{AnyPool, Database, Dialect, Statement, list};

/// anymq's tables in one database. It needs no broker. Clones are cheap.
#[derive(Clone)]
pub struct Store {
    pub(crate) pool: Arc<dyn AnyPool>,
}

impl<DB: Database> From<Pool<DB>> for Store {
    fn from(pool: Pool<DB>) -> Self {
        Self::new(pool)
    }
}

impl Store {
    /// The tables that this pool reaches.
    pub fn new<DB: Database>(pool: Pool<DB>) -> Self {
        Self { pool: Arc::new(pool) }
    }

    /// Opens a small pool of its own, by a URL of sqlx: `postgres://`, `mysql://` or `sqlite:`.
    pub async fn connect(url: &str) -> Result<Self> {
        Ok(Self { pool: connect(url, MissingFile::Refuse).await? })
    }

    /// Connects, and does what [`init`](Self::init) does. A SQLite file is made if it is missing.
    pub async fn create(url: &str) -> Result<Self> {
        let store = Self { pool: connect(url, MissingFile::Create).await? };
        store.init().await?;
        Ok(store)
    }

    /// The SQL of [`init`](Self::init), for a program's own migrations. Only the URL's scheme is read, so `postgres` will do.
    pub fn schema(url: &str) -> Result<&'static str> {
        Ok(Dialect::of_url(url.trim())?.schema())
    }

    /// Makes those tables of the outbox and of [`Dedup`](crate::Dedup) that are missing. Every instance may call it as it starts.
    pub async fn init(&self) -> Result<()> {
        format::init(&*self.pool).await
    }

    /// Counts the outbox's rows, which takes time in proportion to them.
    pub async fn status(&self) -> Result<OutboxStatus> {
        format::check_outbox(&*self.pool).await?;
        let now = self.pool.dialect().now_ms();
        let query = format!(
            "SELECT (SELECT count(*) FROM anymq_outbox),
                    (SELECT {now} - created_at_ms FROM anymq_outbox ORDER BY id LIMIT 1),
                    (SELECT count(error) FROM anymq_outbox_parked),
                    (SELECT count(*) - count(error) FROM anymq_outbox_parked),
                    (SELECT holder FROM anymq_outbox_lease WHERE expires_at_ms > {now})"
        );
        let rows = self.pool.fetch(Statement::new(query)).await?;
        let row =
            rows.first().ok_or_else(|| Error::new(ErrorKind::Backend, "the database gave no counts"))?;
        let count = |column| row.number(column).map(|number| u64::try_from(number).unwrap_or(0));
        let waiting = count(0)?;
        Ok(OutboxStatus {
            waiting,
            oldest: (waiting > 0).then_some(Duration::from_millis(count(1)?)),
            parked: count(2)?,
            held: count(3)?,
            relay: Some(row.text(4)?).filter(|holder| !holder.is_empty()),
        })
    }

    /// Up to `limit` parked rows whose ids are above `after_id`, oldest first. The first page comes after 0.
    pub async fn parked(&self, after_id: i64, limit: u32) -> Result<Vec<ParkedRow>> {
        format::check_outbox(&*self.pool).await?;
        let query = format!(
            "SELECT id, topic, message, error, created_at_ms FROM anymq_outbox_parked
             WHERE error IS NOT NULL AND id > {after_id} ORDER BY id LIMIT {limit}"
        );
        let mut parked = Vec::new();
        for row in self.pool.fetch(Statement::new(query)).await? {
            parked.push(ParkedRow {
                id: row.number(0)?,
                topic: row.text(1)?,
                message: row.text(2)?,
                error: row.text(3)?,
                created_at_ms: row.number(4)?.try_into().unwrap_or(0),
            });
        }
        Ok(parked)
    }

    /// Has the relay try these parked rows again within about a second, and gives their number. One that fails is parked again.
    ///
    /// If any id is not that of a parked row, the result is `NotFound` and nothing is changed.
    pub async fn retry(&self, ids: &[i64]) -> Result<u64> {
        self.change(RETRY, ids).await
    }

    /// The same for every parked row.
    pub async fn retry_all(&self) -> Result<u64> {
        self.change_all(RETRY).await
    }

    /// Deletes these parked rows for good, and gives their number. The rows that they held up are then published.
    ///
    /// If any id is not that of a parked row, the result is `NotFound` and nothing is changed.
    pub async fn discard(&self, ids: &[i64]) -> Result<u64> {
        self.change(DISCARD, ids).await
    }

    /// The same for every parked row.
    pub async fn discard_all(&self) -> Result<u64> {
        self.change_all(DISCARD).await
    }

    /// Closes the pool, also for its other users.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    async fn change_all(&self, statement: &str) -> Result<u64> {
        format::check_outbox(&*self.pool).await?;
        self.pool.execute(Statement::new(statement)).await
    }

    async fn change(&self, statement: &str, ids: &[i64]) -> Result<u64> {
        format::check_outbox(&*self.pool).await?;
        if ids.is_empty() {
            return Ok(0);
        }
        let chosen = list(ids.iter().copied());
        let query = format!("SELECT id FROM anymq_outbox_parked WHERE error IS NOT NULL AND id IN {chosen}");
        let rows = self.pool.fetch(Statement::new(query)).await?;
        let found = rows.iter().map(|row| row.number(0)).collect::<Result<Vec<_>>>()?;
        if let Some(missing) = ids.iter().find(|id| !found.contains(id)) {
            let text = format!("no parked row has the id {missing}; `anymq outbox parked` lists them");
            return Err(Error::new(ErrorKind::NotFound, text));
        }
        self.pool.execute(Statement::new(format!("{statement} AND id IN {chosen}"))).await
    }
}

const RETRY: &str = "UPDATE anymq_outbox_parked SET retry_at_ms = 0 WHERE error IS NOT NULL";
const DISCARD: &str = "DELETE FROM anymq_outbox_parked WHERE error IS NOT NULL";

/// A pool's own `Debug` may show its options.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.pool.dialect()).finish()
    }
}

/// What an outbox holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutboxStatus {
    /// Committed rows that wait for the relay.
    pub waiting: u64,
    /// The age of the first of them.
    pub oldest: Option<Duration>,
    /// Rows that cannot be published.
    pub parked: u64,
    /// Rows that wait behind a parked one of their key.
    pub held: u64,
    /// The relay that has the lease. It begins with that relay's [`Mq::instance`](anymq::Mq::instance).
    pub relay: Option<String>,
}

/// A row that cannot be published.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedRow {
    /// Its id in `anymq_outbox_parked`.
    pub id: i64,
    /// The topic, as it was written.
    pub topic: String,
    /// The message, as it was written.
    pub message: String,
    /// Why it cannot be published.
    pub error: String,
    /// When it was written, in milliseconds since 1970.
    pub created_at_ms: u64,
}
