//! What subscribers and browsers share: a row in `members`, reading messages, and acks.

use std::{sync::Arc, time::Instant};

use anymq_core::{Bytes, Error, ErrorKind, Inbound, Result, Token};
use rusqlite::Connection;

use crate::{
    connection::{Commit, Database, Member},
    error::Outcome,
    mapping::{Record, now},
    queue::Queue,
};

/// Dropping it leaves the group.
pub(super) struct Membership {
    pub(super) database: Database,
    pub(super) id: i64,
    pub(super) member: Arc<Member>,
}

impl Membership {
    /// Joins the group that `find` gives.
    pub(super) async fn join(
        database: &Database,
        is_browsing: bool,
        commit: Commit,
        find: impl FnOnce(&Connection) -> Outcome<Queue> + Send + 'static,
    ) -> Result<(Self, Queue)> {
        // It is made first, so that the row goes again if this future is dropped.
        let membership = Self { database: database.clone(), id: fastrand::i64(1..), member: Arc::default() };
        let (id, connection_id) = (membership.id, database.members.connection_id);
        let join = move |db: &Connection| {
            let queue = find(db)?;
            db.prepare_cached(
                "INSERT INTO members (id, group_id, connection_id, is_browsing, seen_at) VALUES (?, ?, ?, ?, ?)",
            )?
            .execute((id, queue.group_id, connection_id, is_browsing, now()))?;
            Ok(queue)
        };
        let queue = database.write(commit, join).await?;
        database.members.add(id, membership.member.clone());
        Ok((membership, queue))
    }

    pub(super) fn check(&self) -> Result<()> {
        if self.member.lease.is_revoked() {
            let text = "this member was removed, since it was silent for seconds, its topic was deleted, or it was a broadcast subscriber \
                behind the `retention`";
            return Err(Error::new(ErrorKind::Unavailable, text));
        }
        Ok(())
    }

    pub(super) fn hand_out(&self, records: Vec<(i64, Record)>) -> Vec<Inbound> {
        let lease = &self.member.lease;
        records
            .into_iter()
            .map(|(id, record)| Inbound::new(record.decode(), lease.token(id as u64)))
            .collect()
    }

    pub(super) fn ack(&self, token: &Token, queue: Queue) {
        self.database.members.ack(token.position() as i64, queue.group_id);
    }

    /// Any transaction stores the acks, and then that the member has left.
    pub(super) async fn close(&self) -> Result<()> {
        self.leave();
        let deadline = Instant::now() + self.database.config.settings.connect_timeout();
        loop {
            match self.database.write(Commit::Unsynced, |_| Ok(())).await {
                Err(error) if error.is_temporary() && Instant::now() < deadline => {}
                outcome => return outcome,
            }
        }
    }

    fn leave(&self) {
        self.member.lease.revoke();
        self.database.members.leave(self.id);
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.leave();
    }
}

/// Reads these messages in order, and stops after the one that fills `most_bytes`.
pub(super) fn load(db: &Connection, ids: &[i64], most_bytes: usize) -> rusqlite::Result<Vec<(i64, Record)>> {
    let mut select = db.prepare_cached("SELECT headers, payload FROM messages WHERE id = ?")?;
    let mut records = Vec::with_capacity(ids.len());
    let mut bytes = 0;
    for &id in ids {
        let (headers, payload): (String, Option<Vec<u8>>) = select.query_row([id], |row| row.try_into())?;
        let record = Record { headers, payload: payload.map(Bytes::from) };
        bytes += record.size();
        records.push((id, record));
        if bytes >= most_bytes {
            break;
        }
    }
    Ok(records)
}
