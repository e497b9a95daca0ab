//! `anymq outbox parked`, `retry` and `drop`

use anymq_sql::{ParkedRow, Store};
use serde_json::json;

use crate::{
    consent::Consent,
    failure::{Failure, Outcome},
    json,
    output::{self, count},
    table::{Cell, Table},
};

const NOUN: &str = "parked row";

/// How many rows are read at once. Any of them may be huge.
const PAGE: u32 = 50;

pub(super) fn table() -> Table<4> {
    Table::new(["ID", "TOPIC", "MESSAGE", "ERROR"])
}

pub(super) fn cells(row: &ParkedRow) -> [Cell; 4] {
    [
        Cell::new(row.id),
        Cell::excerpt(row.topic.as_bytes(), 30),
        Cell::excerpt(row.message.as_bytes(), 30),
        Cell::excerpt(row.error.as_bytes(), 160),
    ]
}

async fn for_each(store: &Store, mut visit: impl AsyncFnMut(&ParkedRow) -> Outcome) -> Outcome {
    let mut after_id = 0;
    loop {
        let rows = store.parked(after_id, PAGE).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        after_id = last.id;
        for row in &rows {
            visit(row).await?;
        }
    }
}

pub(super) async fn list(store: &Store, as_json: bool) -> Outcome {
    if as_json {
        let print = async |row: &ParkedRow| {
            let line = json!({
                "id": row.id,
                "topic": row.topic,
                "message": row.message,
                "error": row.error,
                "created_at_ms": row.created_at_ms,
            });
            json::print(&line).await
        };
        return for_each(store, print).await;
    }
    let (mut table, mut total) = (table(), 0);
    let add = async |row: &ParkedRow| {
        table.push(cells(row));
        total += 1;
        Ok(())
    };
    for_each(store, add).await?;
    if total > 0 {
        output::styled(table)?;
    }
    output::note(count(total, NOUN));
    Ok(())
}

pub(super) async fn retry(store: &Store, ids: &[i64], as_json: bool) -> Outcome {
    let rows = if ids.is_empty() { store.retry_all().await? } else { store.retry(ids).await? };
    json::report_count(rows, NOUN, "retried", "will be tried again by the relay", as_json).await
}

/// It drops only the rows that it has counted for the question, and none that are parked meanwhile.
pub(super) async fn discard(store: &Store, ids: &[i64], consent: &Consent, as_json: bool) -> Outcome {
    let mut chosen = Vec::new();
    let choose = async |row: &ParkedRow| {
        if ids.is_empty() || ids.contains(&row.id) {
            chosen.push(row.id);
        }
        Ok(())
    };
    for_each(store, choose).await?;
    if let Some(missing) = ids.iter().find(|id| !chosen.contains(id)) {
        return Err(Failure::failed(format!(
            "no parked row has the id {missing}; `anymq outbox parked` lists them"
        )));
    }
    let total = chosen.len() as u64;
    if consent.dry_run {
        return json::report_count(total, NOUN, "would_drop", "would be dropped", as_json).await;
    }
    if total > 0 {
        consent.obtain(&format!("delete {} for good", count(total, NOUN))).await?;
    }
    let mut dropped = 0;
    for some in chosen.chunks(1000) {
        dropped += store.discard(some).await?;
    }
    json::report_count(dropped, NOUN, "dropped", "dropped", as_json).await
}
