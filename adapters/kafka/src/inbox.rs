//! Heartbeats in reply inboxes, by which a live one is told from one whose owner is gone.

use std::{sync::Arc, thread, time::Duration};

use anymq_core::{Error, ErrorKind, GroupSpec, QueueMessage, Result, Topic, now_ms};
use futures::executor::block_on;
use rdkafka::{Message, Offset, TopicPartitionList, consumer::Consumer, message::BorrowedMessage};

use crate::{admin, connection::Connection, ledger::Ledger, mapping, member::Member, publisher};

/// A heartbeat is a record without a value that has this id. A stored format.
const HEARTBEAT: &str = "anymq..heartbeat";

const INTERVAL: Duration = Duration::from_secs(3);

/// An inbox with no record this young is suspect.
const SILENCE: Duration = Duration::from_secs(30);

/// A suspect is stale if it also gets no record in this time, whatever any clock says.
const WATCH: Duration = Duration::from_secs(8);

pub(crate) fn is_heartbeat(record: &BorrowedMessage<'_>) -> bool {
    record.payload().is_none()
        && mapping::headers(record).any(|(name, value)| name == "anymq-id" && value == HEARTBEAT.as_bytes())
}

/// Writes heartbeats until the ledger is closed. Fails if the inbox was deleted, so that it is made again.
pub(crate) fn keep_alive(connection: &Arc<Connection>, inbox: &Topic, ledger: &Ledger) -> Result<()> {
    let heartbeat = [QueueMessage::default().with_message_id(HEARTBEAT)];
    loop {
        let receipts = block_on(publisher::send(connection, inbox, &heartbeat));
        if receipts.into_iter().filter_map(Result::err).any(|error| error.kind() == ErrorKind::NotFound) {
            return Err(Error::new(ErrorKind::Unavailable, format!("the inbox '{inbox}' was deleted")));
        }
        if !ledger.rest(INTERVAL) {
            return Ok(());
        }
    }
}

pub(crate) fn stale(connection: &Connection) -> Result<Vec<Topic>> {
    let names = admin::topics(connection)?;
    let inboxes = names.iter().filter_map(|name| Topic::reply_to(name).ok()).filter(Topic::is_anymq_inbox);
    let inboxes: Vec<_> = inboxes.collect();
    let Some(first) = inboxes.first() else { return Ok(inboxes) };
    let member = Member::of(&connection.config, &GroupSpec::broadcast(first.clone()))?;
    // One request for them all, which spares the client one for each.
    member.explain(member.client.fetch_metadata(None, connection.config.timeout))?;

    // What cannot be read, as when it is being deleted, is not known to be stale.
    let offset = |inbox: &Topic, at: Offset| {
        let mut question = TopicPartitionList::new();
        question.add_partition_offset(inbox.as_str(), 0, at).ok()?;
        let answer = member.client.offsets_for_times(question, Duration::from_secs(2)).ok()?;
        answer.elements().first().filter(|entry| entry.error().is_ok()).map(|entry| entry.offset())
    };
    let recently = Offset::Offset(now_ms() as i64 - SILENCE.as_millis() as i64);
    let silent = inboxes.into_iter().filter(|inbox| offset(inbox, recently) == Some(Offset::End));
    let suspects: Vec<_> = silent.filter_map(|inbox| Some((offset(&inbox, Offset::End)?, inbox))).collect();
    if !suspects.is_empty() {
        thread::sleep(WATCH);
    }
    let unmoved = suspects.into_iter().filter(|(end, inbox)| offset(inbox, Offset::End) == Some(*end));
    Ok(unmoved.map(|(_, inbox)| inbox).collect())
}
