//! `anymq dlq list` and `summary`

use anymq::{ErrorCount, Mq, QueueMessage};
use indicatif::ProgressBar;
use serde_json::json;

use super::selection::Selection;
use crate::{
    failure::Outcome,
    json,
    output::{self, count},
    progress,
    table::{Cell, Table},
};

pub(super) async fn list(mq: &Mq, selection: &Selection) -> Outcome {
    let letters = selection.letters(mq);
    if selection.json {
        return letters.try_for_each(|letter| async move { json::print(&letter).await }).await;
    }
    let mut table = Table::new(["ID", "FAILED AT", "ATTEMPTS", "PAYLOAD", "ERROR"]);
    let counter = progress::counter("read");
    let add = |letter| {
        table.push(row(&letter));
        counter.inc(1);
        std::future::ready(Outcome::Ok(()))
    };
    letters.try_for_each(add).await?;
    let total = counter.position();
    drop(counter);
    if total > 0 {
        output::styled(table)?;
    }
    output::note(count(total, "dead letter"));
    Ok(())
}

fn row(letter: &QueueMessage) -> [Cell; 5] {
    let origin = letter.origin().cloned().unwrap_or_default();
    [
        Cell::new(letter.message_id()),
        Cell::new(output::time(origin.failed_at_ms())),
        Cell::new(origin.attempts()),
        Cell::excerpt(letter.body(), 20),
        Cell::excerpt(letter.error_msg().as_bytes(), 100),
    ]
}

pub(super) async fn summary(mq: &Mq, selection: &Selection) -> Outcome {
    let bar = progress_of(mq, selection).await;
    let summary = selection.letters(mq).summary(|| bar.inc(1)).await?;
    drop(bar);
    if summary.others() > 0 {
        output::warning(format!(
            "there are too many different errors, so {} with rare ones are left out",
            count(summary.others(), "letter")
        ));
    }
    if selection.json {
        let line = |error: &ErrorCount| json!({ "error_msg": error.error_msg(), "count": error.count(), "first_ms": error.first_ms(), "last_ms": error.last_ms() });
        return json::print_all(summary.errors().iter().map(line)).await;
    }
    let mut table = Table::new(["COUNT", "FIRST", "LAST", "ERROR"]);
    for error in summary.errors() {
        table.push([
            Cell::new(error.count()),
            Cell::new(output::time(error.first_ms())),
            Cell::new(output::time(error.last_ms())),
            Cell::excerpt(error.error_msg().as_bytes(), 200),
        ]);
    }
    if summary.total() > 0 {
        output::styled(table)?;
    }
    output::note(count(summary.total(), "dead letter"));
    Ok(())
}

/// A bar, if somebody sees it and the number of letters is known.
async fn progress_of(mq: &Mq, selection: &Selection) -> ProgressBar {
    let counter = progress::counter("counted");
    if counter.is_hidden() || !selection.is_all() {
        return counter;
    }
    let groups = mq.groups(Some(&selection.name.topic)).await.ok();
    let group = groups
        .iter()
        .flat_map(|groups| groups.items())
        .find(|group| group.id().group() == selection.name.group);
    match group.and_then(|group| group.dead_letters()) {
        Some(total) => progress::bar(total, "counted"),
        None => counter,
    }
}
