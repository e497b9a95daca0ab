//! Publishing: a message is stored once, and gets a place in the queue of each group.

use anymq_core::{Outbound, Receipts, Settings, Topic, TopicKind};
use rusqlite::Connection;

use crate::{
    admin,
    connection::{Commit, Database},
    error::Outcome,
    mapping::{Record, now},
    queue::{Placement, Queue},
};

/// A batch is stored whole or not at all.
pub(crate) async fn publish(database: &Database, batch: Outbound) -> Receipts {
    let now = now();
    let rows: Vec<_> = batch
        .messages()
        .iter()
        .map(|message| (Record::encode(message), Placement::of(message, now)))
        .collect();
    let commit = match batch.topic().kind() {
        // Their readers do not outlive a power cut either.
        TopicKind::Inbox | TopicKind::Control => Commit::Unsynced,
        _ => Commit::Synced,
    };
    let (config, topic) = (database.config.clone(), batch.topic().clone());
    let outcome = database.write(commit, move |db| store(db, &topic, &rows, &config.settings)).await;
    vec![outcome; batch.messages().len()]
}

fn store(db: &Connection, topic: &Topic, rows: &[(Record, Placement)], settings: &Settings) -> Outcome<()> {
    let topic_id = match topic.kind() {
        TopicKind::Inbox => admin::find_topic(db, topic)?.ok_or_else(|| topic.gone())?,
        _ => admin::declare_topic(db, topic, settings)?,
    };
    let queues: Vec<_> = db
        .prepare_cached("SELECT * FROM groups WHERE topic_id = ?")?
        .query_map([topic_id], Queue::from_row)?
        .collect::<rusqlite::Result<_>>()?;
    let is_retained = topic.is_users();
    if queues.is_empty() && !is_retained {
        return Ok(());
    }

    let mut insert = db.prepare_cached("INSERT INTO messages (headers, payload) VALUES (?, ?)")?;
    let mut retain = db.prepare_cached(
        "INSERT INTO history (message_id, topic_id, stored_at, due_at, priority, slot) VALUES (?, ?, ?, ?, ?, ?)",
    )?;
    let now = now();
    for (record, placement) in rows {
        let message_id = insert.insert((&record.headers, record.payload.as_deref()))?;
        if is_retained {
            retain.execute((
                message_id,
                topic_id,
                now,
                placement.due_at,
                placement.priority,
                placement.slot,
            ))?;
        }
        for queue in &queues {
            queue.push(db, message_id, placement)?;
        }
    }
    Ok(())
}
