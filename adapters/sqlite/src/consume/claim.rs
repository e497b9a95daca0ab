//! Taking messages from a group's queue. Each query reads only the front of an index, however long the queue is.

use std::rc::Rc;

use rusqlite::{Connection, types::Value};

use super::membership::load;
use crate::{
    mapping::{Record, now},
    queue::{Queue, SLOTS},
};

/// How many delayed messages one claim moves into their lanes at most.
const RELEASE_LIMIT: i64 = 1000;

pub(super) struct Claim {
    pub(super) queue: Queue,
    pub(super) member_id: i64,
    pub(super) most_messages: usize,
    pub(super) most_bytes: usize,
}

impl Claim {
    /// The messages that the member holds from now on. None if it is no member any more.
    pub(super) fn run(&self, db: &Connection) -> rusqlite::Result<Option<Vec<(i64, Record)>>> {
        let group_id = self.queue.group_id;
        let members: Vec<i64> = db
            .prepare_cached("SELECT id FROM members WHERE group_id = ? AND NOT is_browsing ORDER BY id")?
            .query_map([group_id], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let Some(rank) = members.iter().position(|&id| id == self.member_id) else { return Ok(None) };

        self.release_due(db)?;
        let ids = if self.queue.is_ordered {
            self.oldest_in(db, self.own_slots(db, rank, members.len())?)?
        } else {
            self.most_urgent(db)?
        };
        let records = load(db, &ids, self.most_bytes)?;
        let mut hold =
            db.prepare_cached("UPDATE deliveries SET member_id = ? WHERE message_id = ? AND group_id = ?")?;
        for (message_id, _) in &records {
            hold.execute([self.member_id, *message_id, group_id])?;
        }
        Ok(Some(records))
    }

    fn release_due(&self, db: &Connection) -> rusqlite::Result<()> {
        let group_id = self.queue.group_id;
        let due: Vec<i64> = db
            .prepare_cached(
                "SELECT message_id FROM deliveries
                 WHERE group_id = ? AND member_id = 0 AND due_at BETWEEN 1 AND ? ORDER BY due_at LIMIT ?",
            )?
            .query_map([group_id, now(), RELEASE_LIMIT], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for message_id in due {
            db.prepare_cached("UPDATE deliveries SET due_at = 0 WHERE message_id = ? AND group_id = ?")?
                .execute([message_id, group_id])?;
        }
        Ok(())
    }

    fn most_urgent(&self, db: &Connection) -> rusqlite::Result<Vec<i64>> {
        db.prepare_cached(
            "SELECT message_id FROM deliveries
             WHERE group_id = ? AND member_id = 0 AND due_at = 0 ORDER BY lane, message_id LIMIT ?",
        )?
        .query_map([self.queue.group_id, self.most_messages as i64], |row| row.get(0))?
        .collect()
    }

    /// The slots are dealt out among the members. When one changes hands, it waits until the last owner holds nothing of it.
    fn own_slots(&self, db: &Connection, rank: usize, members: usize) -> rusqlite::Result<Vec<Value>> {
        // With `<>`, SQLite would read the whole backlog. These are two short ranges of the index.
        let held_by_others: Vec<i64> = db
            .prepare_cached(
                "SELECT lane FROM deliveries WHERE group_id = ?1 AND member_id > 0 AND member_id < ?2
                 UNION SELECT lane FROM deliveries WHERE group_id = ?1 AND member_id > ?2",
            )?
            .query_map([self.queue.group_id, self.member_id], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let dealt = (0..SLOTS).skip(rank).step_by(members);
        Ok(dealt.filter(|slot| !held_by_others.contains(slot)).map(Value::from).collect())
    }

    fn oldest_in(&self, db: &Connection, slots: Vec<Value>) -> rusqlite::Result<Vec<i64>> {
        db.prepare_cached(
            "SELECT message_id FROM deliveries INDEXED BY queues
             WHERE group_id = ? AND member_id = 0 AND due_at = 0 AND lane IN rarray(?) ORDER BY message_id LIMIT ?",
        )?
        .query_map((self.queue.group_id, Rc::new(slots), self.most_messages as i64), |row| row.get(0))?
        .collect()
    }
}
