//! A message's place in a group's queue.
//!
//! A queue has lanes, each in the order of publishing. An unordered group has one for each priority. An ordered group has
//! one for each slot, and a key's hash picks the slot. A broadcast has only one.

use anymq_core::{QueueMessage, adapter::java_string_hash};
use rusqlite::{Connection, Row};

pub(crate) const SLOTS: i64 = 64;
const MAX_PRIORITY: i64 = 9;

/// What decides a message's place.
pub(crate) struct Placement {
    /// 0 if it is due at once.
    pub(crate) due_at: i64,
    pub(crate) priority: i64,
    /// None without a key.
    pub(crate) slot: Option<i64>,
}

impl Placement {
    pub(crate) fn of(message: &QueueMessage, now: i64) -> Self {
        let due_at = message.deliver_at_ms().map_or(0, |at| at.try_into().unwrap_or(i64::MAX));
        Self {
            due_at: if due_at > now { due_at } else { 0 },
            priority: MAX_PRIORITY.min(message.priority().into()),
            slot: message.key().map(|key| i64::from(java_string_hash(key)).rem_euclid(SLOTS)),
        }
    }
}

/// A row of `groups`.
#[derive(Clone, Copy)]
pub(crate) struct Queue {
    pub(crate) group_id: i64,
    pub(crate) is_ordered: bool,
    is_broadcast: bool,
}

impl Queue {
    /// Reads a row that has all columns of `groups`.
    pub(crate) fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            group_id: row.get("id")?,
            is_ordered: row.get("is_ordered")?,
            is_broadcast: row.get::<_, Option<String>>("name")?.is_none(),
        })
    }

    pub(crate) fn push(
        self,
        db: &Connection,
        message_id: i64,
        placement: &Placement,
    ) -> rusqlite::Result<()> {
        let lane = if self.is_broadcast {
            0
        } else if self.is_ordered {
            placement.slot.unwrap_or(message_id % SLOTS)
        } else {
            MAX_PRIORITY - placement.priority
        };
        db.prepare_cached(
            "INSERT INTO deliveries (message_id, group_id, member_id, due_at, lane) VALUES (?, ?, 0, ?, ?)",
        )?
        .execute([message_id, self.group_id, placement.due_at, lane])?;
        Ok(())
    }
}
