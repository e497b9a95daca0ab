//! Making the tables, and checking that they are the ones that this version knows.

use anymq::{ErrorKind, Result};
use futures::TryStreamExt;

use crate::sql::{AnyPool, Database, Dialect, Statement, error::check_version};

const VERSION: &str = "SELECT version FROM anymq_format";

const OUTBOX_TABLES: [&str; 3] = [
    "SELECT id, topic, message, uuid, created_at_ms FROM anymq_outbox WHERE 1 = 0",
    "SELECT id, key_hash, error, retry_at_ms FROM anymq_outbox_parked WHERE 1 = 0",
    "SELECT holder, expires_at_ms FROM anymq_outbox_lease WHERE 1 = 0",
];
/// Each needs a right of a relay, and changes nothing.
const RELAY_WRITES: [&str; 5] = [
    "DELETE FROM anymq_outbox WHERE 1 = 0",
    "INSERT INTO anymq_outbox_parked (outbox_id, topic, message, uuid, created_at_ms, key_hash, retry_at_ms)
     SELECT id, topic, message, uuid, created_at_ms, 0, 0 FROM anymq_outbox WHERE 1 = 0",
    "UPDATE anymq_outbox_parked SET error = error WHERE 1 = 0",
    "DELETE FROM anymq_outbox_parked WHERE 1 = 0",
    "UPDATE anymq_outbox_lease SET holder = holder WHERE 1 = 0",
];
const DEDUP_TABLE: &str = "SELECT message_id, expires_at_ms FROM anymq_dedup WHERE 1 = 0";

/// Any number that no other program is likely to lock. These are the letters `anymq`.
const INIT_LOCK: i64 = 0x61_6e79_6d71;

pub(crate) async fn check_outbox(pool: &dyn AnyPool) -> Result<()> {
    let rows = pool.fetch(Statement::new(VERSION)).await?;
    check_version(rows.first().map(|row| row.number(0)).transpose()?)?;
    for probe in OUTBOX_TABLES {
        pool.execute(Statement::new(probe)).await?;
    }
    Ok(())
}

pub(crate) async fn check_for_relay(pool: &dyn AnyPool) -> Result<()> {
    check_outbox(pool).await?;
    for probe in RELAY_WRITES {
        pool.execute(Statement::new(probe)).await?;
    }
    Ok(())
}

/// Checks only the version, from within a transaction.
pub(crate) async fn check_version_in<DB: Database>(connection: &mut DB::Connection) -> Result<()> {
    let rows: Vec<_> = DB::fetch(connection, Statement::new(VERSION)).try_collect().await?;
    check_version(rows.first().map(|row| row.number(0)).transpose()?)
}

/// Where nothing is missing, it needs no right to create.
pub(super) async fn init(pool: &dyn AnyPool) -> Result<()> {
    let checking = async {
        check_outbox(pool).await?;
        pool.execute(Statement::new(DEDUP_TABLE)).await.map(drop)
    };
    match checking.await {
        Err(missing) if missing.kind() == ErrorKind::NotFound => {}
        outcome => return outcome,
    }
    let schema = pool.dialect().schema();
    // Other processes may be making the tables too.
    match pool.dialect() {
        // `IF NOT EXISTS` fails when two run it at once.
        Dialect::Postgres => {
            let script = format!("SELECT pg_advisory_xact_lock({INIT_LOCK});\n{schema}");
            pool.execute_atomically("BEGIN", Statement::new(script)).await?;
        }
        // A statement fails when the schema changes twice while it is compiled.
        Dialect::Sqlite => pool.execute_atomically("BEGIN IMMEDIATE", Statement::new(schema)).await?,
        Dialect::MySql => _ = pool.execute(Statement::new(schema)).await?,
    }
    check_outbox(pool).await
}
