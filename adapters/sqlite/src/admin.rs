//! Declaring and removing topics and groups, and counting a backlog.

use anymq_core::{Access, Group, GroupSpec, Resource, Result, Settings, Start, Topic, TopicKind};
use rusqlite::{Connection, OptionalExtension};

use crate::{
    connection::{Commit, Database},
    error::Outcome,
    mapping::now,
    queue::{Placement, Queue},
};

pub(crate) async fn declare(database: &Database, what: &Resource) -> Result<()> {
    let (config, what) = (database.config.clone(), what.clone());
    let declare = move |db: &Connection| match &what {
        Resource::Topic(topic) => declare_topic(db, topic, &config.settings).map(drop),
        Resource::Group(spec) => declare_group(db, spec, &config.settings).map(drop),
        _ => Err(what.unsupported().into()),
    };
    database.write(Commit::Synced, declare).await
}

pub(crate) async fn remove(database: &Database, what: &Resource) -> Result<()> {
    let what = what.clone();
    let remove = move |db: &Connection| match &what {
        Resource::Topic(topic) => remove_topic(db, topic),
        Resource::Group(spec) => remove_group(db, spec),
        _ => Err(what.unsupported().into()),
    };
    database.write(Commit::Synced, remove).await
}

pub(crate) async fn backlog(database: &Database, spec: &GroupSpec) -> Result<u64> {
    let spec = spec.clone();
    let count = move |db: &Connection| {
        let queue = find_group(db, &spec)?.ok_or_else(|| spec.not_found())?;
        let mut count = db.prepare_cached("SELECT count(*) FROM deliveries WHERE group_id = ?")?;
        Ok(count.query_row([queue.group_id], |row| row.get::<_, i64>(0))?.unsigned_abs())
    };
    database.read(count).await
}

pub(crate) async fn has_groups(database: &Database, topic: &Topic) -> Result<bool> {
    let topic = topic.clone();
    let query = "SELECT 1 FROM groups JOIN topics ON topics.id = topic_id WHERE topics.name = ?";
    database.read(move |db| Ok(db.prepare_cached(query)?.exists([topic.as_str()])?)).await
}

/// Whoever can open the file may do everything, so only what is not declared fails.
pub(crate) async fn check_access(database: &Database, access: &Access) -> Result<()> {
    let access = access.clone();
    let check = move |db: &Connection| match &access {
        Access::Consume(spec) if spec.group().is_some() => {
            find_group(db, spec)?.ok_or_else(|| spec.not_found())?;
            Ok(())
        }
        Access::Consume(spec) => check_topic(db, spec.topic()),
        Access::Publish(topic) => check_topic(db, topic),
        _ => Err(access.cannot_be_tried().into()),
    };
    database.read(check).await
}

fn check_topic(db: &Connection, topic: &Topic) -> Outcome<()> {
    if topic.is_users() && find_topic(db, topic)?.is_none() {
        return Err(Settings::missing_topic(topic.as_str()).into());
    }
    Ok(())
}

pub(crate) fn find_topic(db: &Connection, topic: &Topic) -> rusqlite::Result<Option<i64>> {
    db.prepare_cached("SELECT id FROM topics WHERE name = ?")?
        .query_row([topic.as_str()], |row| row.get(0))
        .optional()
}

/// The topic's id. A missing topic is created if the settings allow it.
pub(crate) fn declare_topic(db: &Connection, topic: &Topic, settings: &Settings) -> Outcome<i64> {
    if let Some(id) = find_topic(db, topic)? {
        return Ok(id);
    }
    if !settings.may_create(topic) {
        return Err(Settings::missing_topic(topic.as_str()).into());
    }
    let mut insert = db.prepare_cached("INSERT INTO topics (name, is_inbox) VALUES (?, ?)")?;
    Ok(insert.insert((topic.as_str(), topic.kind() == TopicKind::Inbox))?)
}

/// A broadcast is never found.
pub(crate) fn find_group(db: &Connection, spec: &GroupSpec) -> rusqlite::Result<Option<Queue>> {
    db.prepare_cached(
        "SELECT * FROM groups WHERE topic_id = (SELECT id FROM topics WHERE name = ?) AND name = ?",
    )?
    .query_row((spec.topic().as_str(), spec.group().map(Group::as_str)), Queue::from_row)
    .optional()
}

/// The group's queue. A missing group is created, and a broadcast gets a new one each time.
pub(crate) fn declare_group(db: &Connection, spec: &GroupSpec, settings: &Settings) -> Outcome<Queue> {
    match find_group(db, spec)? {
        Some(queue) if queue.is_ordered == spec.ordered() => return Ok(queue),
        Some(_) => return Err(spec.conflict().into()),
        None => {}
    }
    // A group's dead letters are declared after it, and outlast its topic.
    let was_deleted = match spec.dead_letters() {
        Some(letters) => spec.rejoining() || find_group(db, &letters)?.is_some(),
        None => false,
    };
    let topic_id = declare_topic(db, spec.topic(), settings)?;
    let name = spec.group().map(Group::as_str);
    let queue = db
        .prepare_cached("INSERT INTO groups (topic_id, name, is_ordered) VALUES (?, ?, ?) RETURNING *")?
        .query_row((topic_id, name, spec.ordered() && name.is_some()), Queue::from_row)?;
    if was_deleted {
        spec.report_deleted();
    }
    if was_deleted || spec.start() == Start::Earliest {
        replay(db, topic_id, queue, i64::MIN)?;
    }
    Ok(queue)
}

/// Queues the messages that were stored from a time on.
pub(crate) fn replay(db: &Connection, topic_id: i64, queue: Queue, since: i64) -> rusqlite::Result<()> {
    let mut history = db.prepare_cached(
        "SELECT message_id, iif(due_at > ?, due_at, 0), priority, slot FROM history WHERE topic_id = ? AND stored_at >= ?",
    )?;
    for row in history.query_map([now(), topic_id, since], |row| row.try_into())? {
        let (message_id, due_at, priority, slot) = row?;
        queue.push(db, message_id, &Placement { due_at, priority, slot })?;
    }
    Ok(())
}

/// Refuses a group that somebody reads.
pub(crate) fn check_unused(db: &Connection, spec: &GroupSpec, queue: Queue) -> Outcome<()> {
    if db.prepare_cached("SELECT 1 FROM members WHERE group_id = ?")?.exists([queue.group_id])? {
        return Err(spec.busy().into());
    }
    Ok(())
}

/// The schema's triggers remove all that belongs to it.
fn remove_topic(db: &Connection, topic: &Topic) -> Outcome<()> {
    db.prepare_cached("DELETE FROM topics WHERE name = ?")?.execute([topic.as_str()])?;
    Ok(())
}

fn remove_group(db: &Connection, spec: &GroupSpec) -> Outcome<()> {
    if let Some(queue) = find_group(db, spec)? {
        check_unused(db, spec, queue)?;
        db.prepare_cached("DELETE FROM groups WHERE id = ?")?.execute([queue.group_id])?;
    }
    Ok(())
}
