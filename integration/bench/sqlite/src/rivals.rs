//! honker with its batches, and bare SQLite.

use std::time::Instant;

use anyhow::{Result, ensure};
use honker::{Database, EnqueueOpts, QueueOpts};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::Load;

/// As many as anymq has in flight, and as its default prefetch.
const PUBLISH_BATCH: usize = 1000;
const CLAIM_BATCH: i64 = 500;

/// Messages a second: published, and then consumed and acked.
pub fn honker(load: Load, folder: &TempDir) -> Result<[f64; 2]> {
    let db = Database::open(folder.path().join("honker.db"))?;
    db.with_conn(|db| db.pragma_update(None, "synchronous", load.synchronous))?;
    let (queue, payload) = (db.queue("t", QueueOpts::default()), load.payload());

    let began = Instant::now();
    for _ in 0..load.messages / PUBLISH_BATCH {
        let transaction = db.transaction()?;
        for _ in 0..PUBLISH_BATCH {
            queue.enqueue_tx(&transaction, &payload, EnqueueOpts::default())?;
        }
        transaction.commit()?;
    }
    let published = load.rate(began.elapsed());

    let began = Instant::now();
    let mut acked = 0;
    while acked < load.messages as i64 {
        let ids: Vec<_> = queue.claim_batch("worker", CLAIM_BATCH)?.iter().map(|job| job.id).collect();
        ensure!(!ids.is_empty(), "honker has run out of messages after {acked}");
        acked += queue.ack_batch(&ids, "worker")?;
    }
    Ok([published, load.rate(began.elapsed())])
}

/// Commits a second, each of one row in a table without an index.
pub fn bare_inserts(load: Load, folder: &TempDir) -> Result<f64> {
    let db = Connection::open(folder.path().join("bare.db"))?;
    db.execute_batch("PRAGMA journal_mode = WAL; CREATE TABLE messages (payload BLOB)")?;
    db.pragma_update(None, "synchronous", load.synchronous)?;
    let (mut insert, payload) = (db.prepare("INSERT INTO messages VALUES (?)")?, load.payload());
    // A sync costs more while the log grows than once it is reused.
    for _ in 0..load.messages {
        insert.execute([payload.as_bytes()])?;
    }
    let began = Instant::now();
    for _ in 0..load.messages {
        insert.execute([payload.as_bytes()])?;
    }
    Ok(load.rate(began.elapsed()))
}
