//! Publishing, which waits while a group is full.

use anymq_core::{Error, ErrorKind, Outbound, QueueMessage, Receipts, Topic, TopicKind};
use tokio::time::timeout_at;

use crate::MemoryQueue;

/// Takes a message without a delay for a topic that exists and has room.
pub(crate) fn try_publish(queue: &MemoryQueue, topic: &Topic, message: &QueueMessage) -> bool {
    let topics = queue.broker.topics.read();
    let Some(topic) = topics.get(topic.as_str()).filter(|_| message.deliver_at_ms().is_none()) else {
        return false;
    };
    let mut state = topic.lock();
    state.release_due(|| queue.clock.now_ms());
    let has_room = state.groups.iter().all(|group| group.len() < queue.config.capacity);
    if has_room {
        state.append(message.clone());
    }
    has_room
}

pub(crate) async fn publish(queue: &MemoryQueue, batch: Outbound) -> Receipts {
    let name = batch.topic().clone();
    let opened = match name.kind() {
        TopicKind::Inbox => queue
            .find(&name)
            .ok_or_else(|| Error::new(ErrorKind::NotFound, format!("the inbox '{name}' is gone"))),
        _ => queue.open(&name),
    };
    let topic = match opened {
        Ok(topic) => topic,
        Err(error) => return batch.fail(&error),
    };
    let capacity = if batch.passes_cap() { usize::MAX } else { queue.config.capacity };
    let (deadline, total) = (batch.deadline(), batch.messages().len());
    let mut receipts = Vec::with_capacity(total);
    let mut rest = batch.into_messages().into_iter().peekable();
    loop {
        let (room, full) = {
            let mut state = topic.lock();
            state.release_due(|| queue.clock.now_ms());
            let full = loop {
                let Some(next) = rest.peek() else { return receipts };
                let due = next.deliver_at_ms().filter(|&due| due > queue.clock.now_ms());
                if let Some(full) = state.groups.iter().find(|group| due.is_none() && group.len() >= capacity)
                {
                    break full.name.clone();
                }
                match (rest.next(), due) {
                    (Some(message), Some(due)) => state.delay(due, message),
                    (message, _) => message.into_iter().for_each(|message| state.append(message)),
                }
                receipts.push(Ok(()));
            };
            state.publisher_waits = true;
            (topic.room.notified(), full)
        };
        if timeout_at(deadline, room).await.is_err() {
            let who = full.map_or("a broadcast subscriber".into(), |group| format!("group '{group}'"));
            let text = format!(
                "{who} of topic '{name}' holds {capacity} messages and took no more in time; \
                 consume them, or raise `backends.memory.capacity`"
            );
            receipts.resize(total, Err(Error::new(ErrorKind::QueueFull, text)));
            return receipts;
        }
    }
}
