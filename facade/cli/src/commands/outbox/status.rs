//! `anymq outbox status`

use std::time::Duration;

use anstyle::{AnsiColor, Style};
use anymq_sql::Store;
use serde_json::json;

use super::parked;
use crate::{
    failure::Outcome,
    json, output,
    table::{Cell, Table},
};

/// How many of the parked rows are shown below the counts.
const SHOWN: u32 = 5;

pub(super) async fn show(store: &Store, as_json: bool) -> Outcome {
    let status = store.status().await?;
    if as_json {
        let line = json!({
            "waiting": status.waiting,
            "oldest_ms": status.oldest.map(|age| age.as_millis() as u64),
            "parked": status.parked,
            "held": status.held,
            "relay": status.relay,
        });
        return json::print(&line).await;
    }
    let oldest = status.oldest.map(|age| humantime::format_duration(Duration::from_secs(age.as_secs())));
    let style = if status.parked > 0 { AnsiColor::Red.on_default() } else { Style::new() };
    let mut table = Table::new(["WAITING", "OLDEST", "PARKED", "HELD", "RELAY"]);
    table.push([
        Cell::new(status.waiting),
        oldest.map_or(Cell::new("-"), Cell::new),
        Cell::styled(status.parked, style),
        Cell::new(status.held),
        Cell::new(status.relay.as_deref().unwrap_or("none")),
    ]);
    output::styled(table)?;
    if status.parked > 0 {
        let mut table = parked::table();
        store.parked(0, SHOWN).await?.iter().for_each(|row| table.push(parked::cells(row)));
        output::styled(format_args!("\n{table}"))?;
        output::note(
            "`anymq outbox parked` lists all parked rows; `retry` or `drop` them to free their keys",
        );
    }
    Ok(())
}
