//! The members of one connection: their acks, their heartbeats, and waking them.

use std::{collections::HashMap, mem, sync::Arc};

use anymq_core::Lease;
use parking_lot::Mutex;
use rusqlite::Connection;
use tokio::sync::Notify;

/// What the thread shares with a consumer.
#[derive(Default)]
pub(crate) struct Member {
    /// It is revoked when the member's row is gone.
    pub(crate) lease: Lease,
    /// Notified then, and when its group has a message that is due and that nobody holds.
    pub(crate) wake: Notify,
}

pub(crate) struct Members {
    pub(crate) connection_id: i64,
    joined: Mutex<HashMap<i64, Arc<Member>>>,
    pending: Mutex<Pending>,
}

/// What consumers have noted without waiting. It goes into the next transaction, and stays until one has succeeded.
#[derive(Default)]
pub(super) struct Pending {
    /// A message and a group.
    acks: Vec<(i64, i64)>,
    leavers: Vec<i64>,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.acks.is_empty() && self.leavers.is_empty()
    }

    pub(super) fn store(&self, db: &Connection) -> rusqlite::Result<()> {
        let mut finish = db.prepare_cached("DELETE FROM deliveries WHERE message_id = ? AND group_id = ?")?;
        for &ack in &self.acks {
            finish.execute(ack)?;
        }
        for &member_id in &self.leavers {
            db.prepare_cached("DELETE FROM members WHERE id = ?")?.execute([member_id])?;
        }
        Ok(())
    }
}

impl Members {
    pub(super) fn new() -> Self {
        Self { connection_id: fastrand::i64(1..), joined: Mutex::default(), pending: Mutex::default() }
    }

    /// Call this once the member's row is committed.
    pub(crate) fn add(&self, member_id: i64, member: Arc<Member>) {
        self.joined.lock().insert(member_id, member);
    }

    pub(crate) fn ack(&self, message_id: i64, group_id: i64) {
        self.pending.lock().acks.push((message_id, group_id));
    }

    pub(crate) fn leave(&self, member_id: i64) {
        self.joined.lock().remove(&member_id);
        self.pending.lock().leavers.push(member_id);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.joined.lock().is_empty()
    }

    pub(super) fn take_pending(&self) -> Pending {
        mem::take(&mut self.pending.lock())
    }

    pub(super) fn put_back(&self, failed: Pending) {
        let mut pending = self.pending.lock();
        pending.acks.extend(failed.acks);
        pending.leavers.extend(failed.leavers);
    }

    /// Shows the other processes that these members live, and tells those that have been removed.
    pub(super) fn beat(&self, db: &Connection, now: i64) -> rusqlite::Result<()> {
        let mut missing = self.joined.lock().clone();
        let mut beat =
            db.prepare_cached("UPDATE members SET seen_at = ? WHERE connection_id = ? RETURNING id")?;
        for member_id in beat.query_map([now, self.connection_id], |row| row.get::<_, i64>(0))? {
            missing.remove(&member_id?);
        }
        for member in missing.values() {
            member.lease.revoke();
            member.wake.notify_one();
        }
        Ok(())
    }

    pub(super) fn wake(&self, member_id: i64) {
        if let Some(member) = self.joined.lock().get(&member_id) {
            member.wake.notify_one();
        }
    }
}
