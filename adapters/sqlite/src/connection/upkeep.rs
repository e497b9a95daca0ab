//! What a broker does by itself, and here every connection does: giving up silent members, and dropping old messages.

use std::time::{Duration, Instant};

use rusqlite::Connection;

use super::members::Members;
use crate::mapping::now;

pub(super) const INTERVAL: Duration = Duration::from_millis(500);

/// How long a member may be silent. Nobody waits for a broadcast subscriber's messages, so it gets longer.
const MEMBER_TIMEOUT_MS: i64 = 4000;
const BROADCAST_TIMEOUT_MS: i64 = 30_000;

/// A connection that is new, whose write has failed, or that has not written for this long, gives nobody up for this long. The
/// others may have been kept from writing, by a stopped process, a full disk or a sleeping machine.
const GRACE_MS: i64 = 1500;

/// How many messages one transaction drops at most, so that it does not keep the others waiting.
const SWEEP_LIMIT: usize = 5000;

/// SQLite starts its log anew only at a moment when all of it is copied, which busy processes may never leave.
const LONGEST_LOG_PAGES: i64 = 16_000;
/// Forcing that holds up all writers, and fails while somebody reads an old state.
const FORCED_CHECKPOINT_PAUSE: Duration = Duration::from_secs(10);

pub(super) struct Upkeep {
    retention_ms: i64,
    next_round: Instant,
    last_beat_at: i64,
    grace_until: Instant,
    next_forced_checkpoint: Instant,
}

impl Upkeep {
    pub(super) fn new(retention: Duration) -> Self {
        let start = Instant::now();
        Self {
            retention_ms: retention.as_millis() as i64,
            next_round: start,
            last_beat_at: 0,
            grace_until: start,
            next_forced_checkpoint: start,
        }
    }

    pub(super) fn is_due(&self) -> bool {
        self.next_round <= Instant::now()
    }

    pub(super) fn begin_grace(&mut self) {
        self.grace_until = Instant::now() + Duration::from_millis(GRACE_MS as u64);
    }

    /// Call this in a write transaction.
    pub(super) fn run(&mut self, db: &Connection, members: &Members) -> rusqlite::Result<()> {
        let now = now();
        members.beat(db, now)?;
        if (now - self.last_beat_at).abs() > GRACE_MS {
            self.begin_grace();
        }
        self.last_beat_at = now;
        if self.grace_until <= Instant::now() {
            remove_silent_members(db, now)?;
        }
        let is_behind = drop_history(db, now, self.retention_ms)? == SWEEP_LIMIT;
        self.next_round = Instant::now() + if is_behind { Duration::ZERO } else { INTERVAL };
        Ok(())
    }

    /// Call this outside a transaction.
    pub(super) fn shorten_log(&mut self, db: &Connection) -> rusqlite::Result<()> {
        let pages: i64 = db.query_row("PRAGMA wal_checkpoint(NOOP)", [], |row| row.get(1))?;
        if pages > LONGEST_LOG_PAGES && self.next_forced_checkpoint <= Instant::now() {
            let was_blocked: bool = db.query_row("PRAGMA wal_checkpoint(RESTART)", [], |row| row.get(0))?;
            if was_blocked {
                self.next_forced_checkpoint = Instant::now() + FORCED_CHECKPOINT_PAUSE;
            }
        }
        Ok(())
    }
}

/// A heartbeat can lie ahead, if the clock has been set back since.
fn remove_silent_members(db: &Connection, now: i64) -> rusqlite::Result<usize> {
    db.prepare_cached(
        "DELETE FROM members
         WHERE abs(?1 - seen_at) > (SELECT iif(name IS NULL, ?2, ?3) FROM groups WHERE id = members.group_id)",
    )?
    .execute([now, BROADCAST_TIMEOUT_MS, MEMBER_TIMEOUT_MS])
}

/// A message that some group has not acked stays until it has. Gives how many have left the history.
fn drop_history(db: &Connection, now: i64, retention_ms: i64) -> rusqlite::Result<usize> {
    let mut oldest =
        db.prepare_cached("SELECT message_id, stored_at FROM history ORDER BY message_id LIMIT ?")?;
    let mut expired = Vec::new();
    for row in oldest.query_map([SWEEP_LIMIT as i64], |row| <(i64, i64)>::try_from(row))? {
        let (message_id, stored_at) = row?;
        // One row from a clock that was far ahead must not keep all later ones.
        if (now - stored_at).abs() <= retention_ms {
            break;
        }
        expired.push(message_id);
    }
    let (Some(first), Some(last)) = (expired.first(), expired.last()) else { return Ok(0) };
    // A broadcast subscriber that is so far behind would fill the disk. It subscribes again, and reports a loss.
    db.prepare_cached(
        "DELETE FROM groups WHERE name IS NULL AND id IN
         (SELECT group_id FROM deliveries WHERE message_id BETWEEN ? AND ? AND member_id = 0 AND due_at = 0)",
    )?
    .execute([first, last])?;
    db.prepare_cached("DELETE FROM history WHERE message_id <= ?")?.execute([last])
}
