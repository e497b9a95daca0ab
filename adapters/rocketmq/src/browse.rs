//! Reading what waits for a group, without joining it.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use anymq_core::{GroupSpec, Result};
use rocketmq_protocol::protocol::body::message_codec::DecodedMessageFrame;

use crate::{
    connection::Connection,
    consumer::{RocketMqConsumer, Role},
    feed::Feed,
    groups,
    queue::{ALL_TAGS, Queue},
};

struct Cursor {
    queue: Queue,
    unread: Range<u64>,
    frames: VecDeque<DecodedMessageFrame>,
}

impl Cursor {
    async fn fill(&mut self, feed: &Feed) -> Result<()> {
        while self.frames.is_empty() && !self.unread.is_empty() {
            let pulled = self.queue.pull(&feed.link, &feed.group, ALL_TAGS, self.unread.start, false).await?;
            let wanted = |frame: &DecodedMessageFrame| self.unread.contains(&(frame.queue_offset as u64));
            self.frames = pulled.frames.into_iter().filter(wanted).collect();
            self.unread.start = if pulled.next > self.unread.start { pulled.next } else { self.unread.end };
        }
        Ok(())
    }

    /// When the next message was stored.
    fn age(&self) -> Option<(i64, i64)> {
        self.frames.front().map(|frame| (frame.store_timestamp, frame.commit_log_offset))
    }
}

pub(crate) async fn open(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<RocketMqConsumer> {
    let waiting = groups::waiting(connection, spec).await?;
    let (feed, receiver) = Feed::new(connection, spec);
    if let Some((queue, _)) = waiting.first()
        && !groups::members(&connection.link, &queue.broker, &feed.group).await?.is_empty()
    {
        return Err(spec.busy());
    }
    let cursor = |(queue, unread): (Queue, Range<u64>)| {
        feed.assign(&queue, unread.start);
        Cursor { queue, unread, frames: VecDeque::new() }
    };
    let work = merge(feed.clone(), waiting.into_iter().map(cursor).collect());
    Ok(RocketMqConsumer::start(feed, receiver, Role::Passing, work))
}

/// Feeds the messages of all queues, oldest first.
async fn merge(feed: Arc<Feed>, mut cursors: Vec<Cursor>) -> Result<()> {
    loop {
        for cursor in &mut cursors {
            cursor.fill(&feed).await?;
        }
        cursors.retain(|cursor| !cursor.frames.is_empty());
        cursors.sort_by_key(Cursor::age);
        let Some((oldest, others)) = cursors.split_first_mut() else { break };
        let count = if others.is_empty() { oldest.frames.len() } else { 1 };
        let frames: Vec<_> = oldest.frames.drain(..count).collect();
        feed.offer(&oldest.queue, &frames, frames[count - 1].queue_offset as u64 + 1).await;
    }
    feed.end(Ok(())).await;
    Ok(())
}
