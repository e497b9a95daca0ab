//! Listing, looking at and moving groups.

use std::{collections::HashMap, sync::Arc};

use anymq_core::{
    Bytes, Figures, Group, GroupSpec, Listing, Operations, Position, Purpose, QueueMessage, Result, Scope,
    Topic, async_trait,
};
use parking_lot::Mutex;
use rusqlite::Connection;

use crate::{
    admin::{check_unused, find_group, find_topic, replay},
    connection::{Commit, Database},
    error::Outcome,
    mapping::{Record, now},
    queue::Queue,
};

pub(crate) struct Operator {
    database: Database,
    published: Arc<Mutex<Published>>,
}

impl Operator {
    pub(crate) fn new(database: Database) -> Self {
        Self { database, published: Arc::default() }
    }
}

/// No table counts a topic's messages, so this adds up the history's new rows from one look to the next.
#[derive(Default)]
struct Published {
    last_message_id: Option<i64>,
    by_topic_id: HashMap<i64, u64>,
}

impl Published {
    fn catch_up(&mut self, db: &Connection) -> rusqlite::Result<()> {
        let last = db.query_row("SELECT ifnull(max(message_id), 0) FROM history", [], |row| row.get(0))?;
        let after = self.last_message_id.unwrap_or(last);
        let query = "SELECT topic_id, count(*) FROM history WHERE message_id > ? AND message_id <= ? GROUP BY topic_id";
        for row in db.prepare_cached(query)?.query_map([after, last], |row| <(i64, i64)>::try_from(row))? {
            let (topic_id, count) = row?;
            *self.by_topic_id.entry(topic_id).or_default() += count.unsigned_abs();
        }
        self.last_message_id = Some(after.max(last));
        Ok(())
    }
}

#[async_trait]
impl Operations for Operator {
    async fn list(&self, _: &Scope) -> Result<Listing> {
        let list = |db: &Connection| {
            let query =
                "SELECT topics.name, groups.name FROM topics LEFT JOIN groups ON topics.id = topic_id";
            let mut listing = Listing::default();
            for row in
                db.prepare_cached(query)?.query_map([], |row| <(String, Option<String>)>::try_from(row))?
            {
                let (topic, group) = row?;
                let Some(topic) = Topic::parse(&topic) else { continue };
                let group = group.and_then(|name| Group::new(&name).ok()).filter(|_| topic.is_users());
                listing.groups.extend(group.map(|group| GroupSpec::durable(topic.clone(), group)));
                listing.topics.push(topic);
            }
            Ok(listing)
        };
        self.database.read(list).await
    }

    async fn inspect(&self, groups: &[GroupSpec], purpose: Purpose) -> Result<Vec<Option<Figures>>> {
        let (groups, published) = (groups.to_vec(), self.published.clone());
        let inspect = move |db: &Connection| {
            let mut published = published.lock();
            let is_watched = purpose == Purpose::Watch;
            if is_watched {
                published.catch_up(db)?;
            }
            groups.iter().map(|spec| figures(db, spec, is_watched.then_some(&*published))).collect()
        };
        self.database.read(inspect).await
    }

    async fn peek(&self, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
        let spec = spec.clone();
        let peek =
            move |db: &Connection| oldest(db, find_group(db, &spec)?.ok_or_else(|| spec.not_found())?, count);
        self.database.read(peek).await
    }

    async fn seek(&self, spec: &GroupSpec, to: Position) -> Result<()> {
        let (spec, retention) = (spec.clone(), self.database.config.retention);
        let retained_since = now().saturating_sub(retention.as_millis().try_into().unwrap_or(i64::MAX));
        self.database.write(Commit::Synced, move |db| seek(db, &spec, to, retained_since)).await
    }
}

fn figures(db: &Connection, spec: &GroupSpec, published: Option<&Published>) -> Outcome<Option<Figures>> {
    let Some(queue) = find_group(db, spec)? else { return Ok(None) };
    let query = "SELECT count(*), count(*) FILTER (WHERE member_id > 0),
                     (SELECT count(*) FROM members WHERE group_id = ?1 AND NOT is_browsing)
                 FROM deliveries WHERE group_id = ?1";
    let (backlog, unacked, members): (i64, i64, i64) =
        db.prepare_cached(query)?.query_row([queue.group_id], |row| row.try_into())?;
    let mut figures = Figures::default();
    figures.backlog = Some(backlog.unsigned_abs());
    figures.unacked = Some(unacked.unsigned_abs());
    figures.members = Some(members.unsigned_abs());
    if let Some(published) = published.filter(|_| spec.topic().is_users()) {
        let topic_id = find_topic(db, spec.topic())?.unwrap_or_default();
        figures.published = Some(published.by_topic_id.get(&topic_id).copied().unwrap_or(0));
        figures.oldest_ms = oldest(db, queue, 1)?.first().and_then(QueueMessage::timestamp_ms);
    }
    Ok(Some(figures))
}

fn oldest(db: &Connection, queue: Queue, count: usize) -> Outcome<Vec<QueueMessage>> {
    let mut query = db.prepare_cached(
        "SELECT headers, payload FROM messages
         WHERE id IN (SELECT message_id FROM deliveries INDEXED BY queues WHERE group_id = ? ORDER BY message_id LIMIT ?)
         ORDER BY id",
    )?;
    let records = query.query_map([queue.group_id, count as i64], |row| {
        Ok(Record { headers: row.get(0)?, payload: row.get::<_, Option<Vec<u8>>>(1)?.map(Bytes::from) })
    })?;
    Ok(records.map(|record| record.map(Record::decode)).collect::<rusqlite::Result<_>>()?)
}

/// An unacked message outlives its history. It is dropped only if it is certain to be older than the new position.
fn seek(db: &Connection, spec: &GroupSpec, to: Position, retained_since: i64) -> Outcome<()> {
    let queue = find_group(db, spec)?.ok_or_else(|| spec.not_found())?;
    check_unused(db, spec, queue)?;
    let since = match to {
        Position::Earliest => i64::MIN,
        Position::Latest => i64::MAX,
        Position::At(time) => time.try_into().unwrap_or(i64::MAX),
    };
    db.prepare_cached(
        "DELETE FROM deliveries WHERE group_id = ?
         AND (? OR EXISTS (SELECT 1 FROM history WHERE history.message_id = deliveries.message_id))",
    )?
    .execute((queue.group_id, since >= retained_since))?;
    Ok(replay(db, find_topic(db, spec.topic())?.unwrap_or_default(), queue, since)?)
}
