//! The relay's statements on `anymq_outbox` and `anymq_outbox_parked`.

use std::{fmt::Write, time::Duration};

use anymq::{Error, ErrorKind, Mq, Result};
use tokio::time::timeout;

use super::{
    lease::no_answer,
    page::{COLUMNS, Entry, MAX_PAGE_BYTES, Page},
    send::Stopped,
};
use crate::sql::{AnyPool, Row, Statement, is_among, list};

/// A statement on a connection that has gone silent would hold the lease for ever, since that is renewed on another.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);

/// The most characters of an error that a parked row keeps.
const MAX_ERROR_CHARS: usize = 1000;

#[derive(Clone, Copy)]
pub(super) enum Table {
    Outbox,
    Parked,
}

/// The rows of one key in `anymq_outbox_parked`.
pub(super) struct ParkedKey {
    pub(super) hash: i64,
    pub(super) rows: i64,
    /// How many of them have failed themselves. The others wait behind those.
    pub(super) failed: i64,
    pub(super) is_due: bool,
    /// Whether an operator has made it due.
    pub(super) is_requested: bool,
}

pub(super) struct Tables<'a> {
    pub(super) pool: &'a dyn AnyPool,
    pub(super) mq: &'a Mq,
}

impl Tables<'_> {
    /// The first rows of the outbox.
    pub(super) async fn read(&self, limit: usize) -> Result<Page> {
        self.read_page(&format!("{COLUMNS} FROM anymq_outbox"), limit, |row| Entry::read(self.mq, row)).await
    }

    /// The rows that come after a page that is still in the table. Use them only if it [has no late row](Self::has_late_row).
    pub(super) async fn read_behind(&self, page: &Page, limit: usize) -> Result<Page> {
        let source = format!("{COLUMNS} FROM anymq_outbox WHERE id > {}", page.last_id());
        self.read_page(&source, limit, |row| Entry::read(self.mq, row)).await
    }

    /// Whether a row has committed late among or before a page. One of its key may have been read behind that page.
    ///
    /// Ask after that read, to see every row that had committed before one of those was written.
    pub(super) async fn has_late_row(&self, page: &Page) -> Result<bool> {
        let is_known = is_among("id", page.entries.iter().map(|entry| entry.id));
        let late = self.select(&format!(
            "id FROM anymq_outbox WHERE id < {} AND NOT ({is_known}) ORDER BY id LIMIT 1",
            page.last_id()
        ));
        Ok(!patiently(self.pool.fetch(late)).await?.is_empty())
    }

    pub(super) async fn read_parked(&self, key_hashes: &[i64], limit: usize) -> Result<Page> {
        let keys = list(key_hashes.iter().copied());
        let source = format!("{COLUMNS}, key_hash FROM anymq_outbox_parked WHERE key_hash IN {keys}");
        // An operator may have changed the row's topic or key.
        self.read_page(&source, limit, |row| {
            Ok(Entry { key_hash: row.number(5)?, ..Entry::read(self.mq, row)? })
        })
        .await
    }

    pub(super) async fn parked_keys(&self) -> Result<Vec<ParkedKey>> {
        let now = self.pool.dialect().now_ms();
        let query = self.select(&format!(
            "key_hash, count(*), count(error), max(retry_at_ms), {now}
             FROM anymq_outbox_parked GROUP BY key_hash"
        ));
        let mut keys = Vec::new();
        let mut take = |row: Box<dyn Row>| {
            let (retry_at_ms, now_ms) = (row.number(3)?, row.number(4)?);
            keys.push(ParkedKey {
                hash: row.number(0)?,
                rows: row.number(1)?,
                failed: row.number(2)?,
                is_due: retry_at_ms <= now_ms,
                is_requested: retry_at_ms == 0,
            });
            Ok(true)
        };
        patiently(self.pool.fetch_while(query, &mut take)).await?;
        Ok(keys)
    }

    pub(super) async fn delete(&self, table: Table, ids: &[i64]) -> Result<()> {
        if ids.is_empty() {
            return Ok(());
        }
        let name = match table {
            Table::Outbox => "anymq_outbox",
            Table::Parked => "anymq_outbox_parked",
        };
        self.delete_some(self.pool.dialect().delete_by_id(name, ids.iter().copied())).await
    }

    /// Moves rows from the outbox to `anymq_outbox_parked`, unless `holder` has lost the lease. The next leader would not know that
    /// their keys are held.
    pub(super) async fn park(&self, rows: &[Stopped], holder: &str) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let dialect = self.pool.dialect();
        let ids = rows.iter().map(|row| row.id);
        let key_hash = by_id("o.id", rows.iter().map(|row| (row.id, row.key_hash.to_string())), "0");
        let failures = self.failures("o.id", rows);
        let copy = dialect.insert_new(&format!(
            "anymq_outbox_parked (outbox_id, topic, message, uuid, created_at_ms, key_hash, error, retry_at_ms)
             SELECT o.id, o.topic, o.message, o.uuid, o.created_at_ms, {key_hash}, {}, {} FROM {}
             AND EXISTS (SELECT 1 FROM anymq_outbox_lease WHERE holder = ?) ORDER BY o.id",
            failures.error,
            failures.retry_at_ms,
            dialect.rows_by_id("anymq_outbox", ids.clone()),
        ));
        self.execute(Statement::new(copy).bind(failures.arguments()).bind([holder])).await?;
        let delete = format!(
            "{} AND EXISTS (SELECT 1 FROM anymq_outbox_parked p WHERE p.outbox_id = o.id AND p.uuid = o.uuid)",
            dialect.delete_by_id("anymq_outbox", ids)
        );
        self.delete_some(delete).await
    }

    /// Notes why rows of `anymq_outbox_parked` stay there.
    pub(super) async fn park_again(&self, rows: &[Stopped]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let failures = self.failures("id", rows);
        let update = format!(
            "UPDATE anymq_outbox_parked SET error = {}, retry_at_ms = {} WHERE id IN {}",
            failures.error,
            failures.retry_at_ms,
            list(rows.iter().map(|row| row.id))
        );
        self.execute(Statement::new(update).bind(failures.arguments())).await
    }

    fn failures(&self, id: &str, rows: &[Stopped]) -> Failures {
        let failed: Vec<_> = rows.iter().filter_map(|row| Some((row.id, row.failure.as_ref()?))).collect();
        let retry_at = |wait: Option<Duration>| match wait {
            Some(wait) => format!("{} + {}", self.pool.dialect().now_ms(), wait.as_millis()),
            None => i64::MAX.to_string(),
        };
        // PostgreSQL's text cannot hold a NUL, which an error may quote from the row.
        let text = |error: &Error| format!("{:.MAX_ERROR_CHARS$}", error.message()).replace('\0', "\\0");
        Failures {
            error: by_id(id, failed.iter().map(|(id, _)| (*id, "?".into())), "NULL"),
            retry_at_ms: by_id(
                id,
                failed.iter().map(|(id, failure)| (*id, retry_at(failure.retry_after))),
                "0",
            ),
            texts: failed.iter().map(|(_, failure)| text(&failure.error)).collect(),
        }
    }

    async fn read_page(
        &self,
        source: &str,
        limit: usize,
        read: impl Fn(&dyn Row) -> Result<Entry> + Sync,
    ) -> Result<Page> {
        let mut page = Page::default();
        let mut take = |row: Box<dyn Row>| {
            let entry = read(&*row)?;
            page.bytes += entry.bytes;
            page.entries.push(entry);
            Ok(page.bytes < MAX_PAGE_BYTES)
        };
        patiently(
            self.pool.fetch_while(self.select(&format!("{source} ORDER BY id LIMIT {limit}")), &mut take),
        )
        .await?;
        page.is_full = page.entries.len() == limit || page.bytes >= MAX_PAGE_BYTES;
        Ok(page)
    }

    fn select(&self, rest: &str) -> Statement<'static> {
        Statement::new(format!("{}SELECT {rest}", self.pool.dialect().read_committed()))
    }

    /// Rows that stay would be published again without end.
    async fn delete_some(&self, delete: String) -> Result<()> {
        if patiently(self.pool.execute(Statement::new(delete))).await? > 0 {
            return Ok(());
        }
        let text = "the database has deleted none of the relay's rows; unless another relay or an operator was quicker, check \
                    the row-level security and the triggers of anymq's tables";
        Err(Error::new(ErrorKind::Conflict, text))
    }

    async fn execute(&self, statement: Statement<'_>) -> Result<()> {
        patiently(self.pool.execute(statement)).await.map(drop)
    }
}

/// The expressions for two columns of `anymq_outbox_parked`, and the arguments of the first.
struct Failures {
    error: String,
    retry_at_ms: String,
    texts: Vec<String>,
}

impl Failures {
    fn arguments(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(String::as_str)
    }
}

/// An expression that has another value for each row.
fn by_id(id: &str, values: impl Iterator<Item = (i64, String)>, otherwise: &str) -> String {
    let mut arms = String::new();
    for (row_id, value) in values {
        _ = write!(arms, " WHEN {row_id} THEN {value}");
    }
    if arms.is_empty() { otherwise.into() } else { format!("CASE {id}{arms} ELSE {otherwise} END") }
}

async fn patiently<T>(statement: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(STATEMENT_TIMEOUT, statement).await.unwrap_or_else(|_| Err(no_answer()))
}
