//! Rows as messages, and how many of them are read at once.

use anymq::{Error, ErrorKind, Mq, Prepared, QueueMessage, Result};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use crate::sql::Row;

/// The columns that [`Entry::read`] takes.
pub(super) const COLUMNS: &str = "id, topic, message, uuid, created_at_ms";

pub(super) const MAX_PAGE_ROWS: usize = 1000;

/// A page ends with the row that takes it over this size.
pub(super) const MAX_PAGE_BYTES: usize = 4 << 20;

/// One row.
pub(super) struct Entry {
    pub(super) id: i64,
    pub(super) topic: String,
    /// Stands for its topic and key. A row without a key has one of its own. It is part of the stored format.
    pub(super) key_hash: i64,
    pub(super) created_at_ms: u64,
    pub(super) bytes: usize,
    pub(super) message: Result<Prepared>,
}

impl Entry {
    pub(super) fn read(mq: &Mq, row: &dyn Row) -> Result<Self> {
        let (topic, json, uuid) = (row.text(1)?, row.bytes(2)?, row.text(3)?);
        let created_at_ms = row.number(4)?.try_into().unwrap_or(0);
        let parsed = serde_json::from_slice::<QueueMessage>(json);
        let key_hash = match &parsed {
            Ok(message) => hash(&topic, message.key(), &uuid),
            Err(_) => hash(&topic, key_alone(json).as_deref(), &uuid),
        };
        let message = parsed.map_err(not_a_message).and_then(|message| {
            let message =
                if message.message_id().is_empty() { message.with_message_id(uuid) } else { message };
            mq.restore_prepared(&topic, message, created_at_ms)
        });
        Ok(Self { id: row.number(0)?, topic, key_hash, created_at_ms, bytes: json.len(), message })
    }
}

fn not_a_message(error: serde_json::Error) -> Error {
    let text = format!(
        "`message` is not a message in its JSON form, such as {{\"key\":\"A1\",\"payload\":1}}: {error}"
    );
    Error::new(ErrorKind::Decode, text)
}

/// The key of a message that is wrong in some other way.
fn key_alone(json: &[u8]) -> Option<String> {
    #[derive(Deserialize)]
    struct Keyed {
        key: String,
    }
    serde_json::from_slice::<Keyed>(json).ok().map(|keyed| keyed.key)
}

fn hash(topic: &str, key: Option<&str>, uuid: &str) -> i64 {
    let digest = match key {
        Some(key) => Sha256::new().chain_update(topic).chain_update([0]).chain_update(key).finalize(),
        None => Sha256::digest(uuid),
    };
    digest.iter().take(7).fold(0, |number, &byte| number << 8 | i64::from(byte))
}

/// Rows in the order of their ids.
#[derive(Default)]
pub(super) struct Page {
    pub(super) entries: Vec<Entry>,
    pub(super) bytes: usize,
    /// Whether more rows may come behind it.
    pub(super) is_full: bool,
}

impl Page {
    pub(super) fn last_id(&self) -> i64 {
        self.entries.last().map_or(i64::MIN, |entry| entry.id)
    }
}

/// The `LIMIT` of the next read. The database sends every row up to it, also those for which a page has no room.
pub(super) struct PageSize {
    rows: usize,
}

impl PageSize {
    const FIRST: usize = 32;

    pub(super) fn new() -> Self {
        Self { rows: Self::FIRST }
    }

    pub(super) fn rows(&self) -> usize {
        self.rows
    }

    pub(super) fn adapt_to(&mut self, page: &Page) {
        if page.is_full {
            let fitting = page.entries.len() * MAX_PAGE_BYTES / page.bytes.max(1);
            self.rows = fitting.min(4 * self.rows).clamp(1, MAX_PAGE_ROWS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_of_a_key_is_frozen() {
        assert_eq!(hash("order.created", Some("A1025"), "any"), 0x4fd0fb96233338);
        assert_ne!(hash("t", None, "one"), hash("t", None, "other"));
    }
}
