//! Reading a group's queue in the order of publishing, delayed messages included. Only an ack changes it.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use anymq_core::{Consumer, GroupSpec, Inbound, Result, Token, async_trait};
use rusqlite::Connection;

use super::membership::{Membership, load};
use crate::{
    admin,
    connection::{Commit, Database},
    queue::Queue,
};

const BATCH_BYTES: usize = 8 << 20;

pub(crate) struct Browser {
    /// It keeps other browsers out, and the group from being removed.
    membership: Membership,
    queue: Queue,
    next_id: AtomicI64,
    last_id: i64,
}

impl Browser {
    pub(crate) async fn open(database: &Database, spec: &GroupSpec) -> Result<Self> {
        let spec = spec.clone();
        let find = move |db: &Connection| {
            let queue = admin::find_group(db, &spec)?.ok_or_else(|| spec.not_found())?;
            admin::check_unused(db, &spec, queue)?;
            Ok(queue)
        };
        let (membership, queue) = Membership::join(database, true, Commit::Unsynced, find).await?;
        let ends = move |db: &Connection| {
            let mut ends = db.prepare_cached(
                "SELECT ifnull(min(message_id), 1), ifnull(max(message_id), 0) FROM deliveries WHERE group_id = ?",
            )?;
            Ok(ends.query_row([queue.group_id], |row| <(i64, i64)>::try_from(row))?)
        };
        let (first_id, last_id) = database.read(ends).await?;
        Ok(Self { membership, queue, next_id: first_id.into(), last_id })
    }
}

#[async_trait]
impl Consumer for Browser {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        self.membership.check()?;
        let values = [self.next_id.load(Relaxed), self.last_id, self.queue.group_id, max as i64];
        let read = move |db: &Connection| {
            let snapshot = db.unchecked_transaction()?;
            // The plus keeps SQLite off the group's index, which it would have to sort for each batch.
            let ids: Vec<i64> = snapshot
                .prepare_cached(
                    "SELECT message_id FROM deliveries
                     WHERE message_id BETWEEN ? AND ? AND +group_id = ? ORDER BY message_id LIMIT ?",
                )?
                .query_map(values, |row| row.get(0))?
                .collect::<rusqlite::Result<_>>()?;
            Ok(load(&snapshot, &ids, BATCH_BYTES)?)
        };
        let records = self.membership.database.read(read).await?;
        if let Some((id, _)) = records.last() {
            self.next_id.store(id + 1, Relaxed);
        }
        Ok(self.membership.hand_out(records))
    }

    fn ack(&self, token: Token) {
        self.membership.ack(&token, self.queue);
    }

    async fn close(&self) -> Result<()> {
        self.membership.close().await
    }
}
