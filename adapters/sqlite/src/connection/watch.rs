//! Noticing messages for this connection's members. SQLite cannot tell of another process's commit, so this polls.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::members::Members;
use crate::mapping::now;

const BUSY_INTERVAL: Duration = Duration::from_millis(1);
const IDLE_INTERVAL: Duration = Duration::from_millis(16);
/// How long after the last message the short interval holds.
const BUSY_SPAN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Watch {
    /// The first number changes with other connections' commits, and the second with this one's.
    version: (i64, u64),
    next_due_at: Option<i64>,
    last_message: Option<Instant>,
}

impl Watch {
    pub(super) fn interval(&self) -> Duration {
        if self.last_message.is_some_and(|at| at.elapsed() < BUSY_SPAN) {
            BUSY_INTERVAL
        } else {
            IDLE_INTERVAL
        }
    }

    /// Wakes the members whose group has a message that is due and that nobody holds.
    pub(super) fn poll(&mut self, db: &Connection, members: &Members) -> rusqlite::Result<()> {
        let data_version = db.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        let version = (data_version, db.total_changes());
        let now = now();
        if version == self.version && self.next_due_at.is_none_or(|due_at| due_at > now) {
            return Ok(());
        }
        let mut soonest = db.prepare_cached(
            "SELECT id, (SELECT min(due_at) FROM deliveries WHERE group_id = members.group_id AND member_id = 0)
             FROM members WHERE connection_id = ? AND NOT is_browsing",
        )?;
        let mut later = Vec::new();
        for row in soonest.query_map([members.connection_id], |row| <(i64, Option<i64>)>::try_from(row))? {
            match row? {
                (_, None) => {}
                (_, Some(due_at)) if due_at > now => later.push(due_at),
                (member_id, Some(_)) => {
                    members.wake(member_id);
                    self.last_message = Some(Instant::now());
                }
            }
        }
        self.next_due_at = later.into_iter().min();
        self.version = version;
        Ok(())
    }
}
