//! Publishing, which waits while a group is full.

use std::collections::VecDeque;

use anymq_core::{Error, ErrorKind, Group, Outbound, QueueMessage, Receipts, Topic, TopicKind};
use tokio::time::{sleep_until, timeout_at};

use crate::{
    connection::{Clock, Connection, TopicState},
    recorder::{Fault, Recorder},
};

/// The fast path: it takes a message without a delay, for a topic that exists and has room.
pub(crate) fn try_publish(connection: &Connection, topic: &Topic, message: &QueueMessage) -> bool {
    if message.deliver_at_ms().is_some() || connection.recorder().is_some() {
        return false;
    }
    let topics = connection.topics();
    let Some(topic) = topics.get(topic.as_str()) else { return false };
    let mut state = topic.lock_uncounted();
    state.release_due(&connection.clock);
    if state.full_group(connection.config.capacity).is_some() {
        return false;
    }
    state.append(message.clone());
    let spent = state.take_spent();
    drop(state);
    drop(topics);
    drop(spent);
    true
}

pub(crate) async fn publish(connection: &Connection, batch: Outbound) -> Receipts {
    match connection.recorder() {
        Some(recorder) if batch.topic().is_users() => store_and_record(connection, recorder, batch).await,
        _ => store(connection, batch).await,
    }
}

async fn store_and_record(connection: &Connection, recorder: &Recorder, batch: Outbound) -> Receipts {
    let fault = recorder.take_fault(batch.topic());
    if let Some(Fault::Fail(kind)) = fault {
        if matches!(kind, ErrorKind::Unavailable | ErrorKind::Timeout) {
            sleep_until(batch.deadline()).await;
        }
        return batch.fail(&Error::new(kind, "the test has made this publish fail"));
    }
    let receipts = store(connection, batch.clone()).await;
    let confirmed = batch.messages().iter().zip(&receipts).filter(|(_, receipt)| receipt.is_ok());
    let confirmed: Vec<_> = confirmed.map(|(message, _)| message.clone()).collect();
    recorder.record(batch.topic(), confirmed.clone());
    if fault == Some(Fault::Duplicate) {
        let copies = Outbound::new(batch.topic().clone(), confirmed, batch.deadline());
        store(connection, copies.with_passes_cap(true)).await;
    }
    receipts
}

/// Stores the messages in order. If one finds no room by the deadline, it fails, and so do all after it.
async fn store(connection: &Connection, batch: Outbound) -> Receipts {
    let name = batch.topic().clone();
    let found = match name.kind() {
        TopicKind::Inbox => connection.find_topic(&name).ok_or_else(|| name.gone()),
        _ => connection.find_or_create_topic(&name),
    };
    let topic = match found {
        Ok(topic) => topic,
        Err(error) => return batch.fail(&error),
    };
    let capacity = if batch.passes_cap() { usize::MAX } else { connection.config.capacity };
    let deadline = batch.deadline();
    let total = batch.messages().len();
    let mut unsent = VecDeque::from(batch.into_messages());
    loop {
        let full_group;
        // The wait begins before the acks are counted, so that it misses none.
        let has_room = topic.has_room.notified();
        {
            let mut state = topic.lock_uncounted();
            state.await_ack();
            state.clear_spent();
            state.release_due(&connection.clock);
            store_until_full(&mut state, &mut unsent, capacity, &connection.clock);
            if unsent.is_empty() {
                return vec![Ok(()); total];
            }
            full_group = state.full_group(capacity).and_then(|group| group.name.clone());
        }
        if timeout_at(deadline, has_room).await.is_err() {
            let mut receipts = vec![Ok(()); total - unsent.len()];
            receipts.resize(total, Err(queue_full(&name, full_group, capacity)));
            return receipts;
        }
    }
}

/// A delayed message needs no room, since no group has it until it is due.
fn store_until_full(
    state: &mut TopicState,
    unsent: &mut VecDeque<QueueMessage>,
    capacity: usize,
    clock: &Clock,
) {
    while let Some(message) = unsent.pop_front() {
        if let Some(due_ms) = message.deliver_at_ms()
            && due_ms > clock.now_ms()
        {
            state.delay(due_ms, message);
        } else if state.full_group(capacity).is_none() {
            state.append(message);
        } else {
            unsent.push_front(message);
            return;
        }
    }
}

fn queue_full(topic: &Topic, group: Option<Group>, capacity: usize) -> Error {
    let who = match group {
        Some(group) => format!("group '{group}'"),
        None => "a broadcast subscriber".into(),
    };
    let text = format!(
        "{who} of topic '{topic}' holds {capacity} messages and took no more in time; \
         consume them, or raise `backends.memory.capacity`"
    );
    Error::new(ErrorKind::QueueFull, text)
}
