//! Reading what waits for a group, without joining it.

use std::{collections::VecDeque, ops::Range, sync::Arc};

use anymq_core::{GroupSpec, Result};

use super::{
    consumer::{ConsumerKind, RocketMqConsumer},
    fetcher::Fetcher,
};
use crate::{
    admin::groups::{self, Unread},
    connection::Connection,
    protocol::{ALL_TAGS, Frame, GroupClient, Queue},
};

pub(super) async fn open(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<RocketMqConsumer> {
    let unread = groups::unread(connection, spec).await?;
    let (fetcher, receiver) = Fetcher::new(connection, spec);
    if let Some(Unread { queue, .. }) = unread.first() {
        let members = GroupClient::new(&connection.sockets, &queue.broker, &fetcher.group).members().await?;
        if !members.is_empty() {
            return Err(spec.busy());
        }
    }
    let mut cursors = Vec::new();
    for Unread { queue, start, end } in unread {
        let unread = start.position()..end;
        fetcher.offsets.assign_to_browser(&queue, start);
        cursors.push(Cursor { queue, unread, frames: VecDeque::new() });
    }
    let work = deliver_oldest_first(fetcher.clone(), cursors);
    Ok(RocketMqConsumer::start(fetcher, receiver, ConsumerKind::Browser, work))
}

/// Merges the queues by the time at which their messages were stored.
async fn deliver_oldest_first(fetcher: Arc<Fetcher>, mut cursors: Vec<Cursor>) -> Result<()> {
    loop {
        for cursor in &mut cursors {
            cursor.refill(&fetcher).await?;
        }
        cursors.retain(|cursor| !cursor.frames.is_empty());
        cursors.sort_by_key(Cursor::next_stored_at);
        let Some((oldest, others)) = cursors.split_first_mut() else { break };
        let count = if others.is_empty() { oldest.frames.len() } else { 1 };
        let frames: Vec<_> = oldest.frames.drain(..count).collect();
        let next = frames[count - 1].queue_offset as u64 + 1;
        fetcher.deliver_frames(&oldest.queue, &frames, next).await;
    }
    fetcher.end(Ok(())).await;
    Ok(())
}

/// How far one queue has been browsed.
struct Cursor {
    queue: Queue,
    /// The offsets that are still to be pulled.
    unread: Range<u64>,
    /// The messages that are pulled and not yet delivered.
    frames: VecDeque<Frame>,
}

impl Cursor {
    /// Pulls until there is a frame to deliver, or nothing is left.
    async fn refill(&mut self, fetcher: &Fetcher) -> Result<()> {
        while self.frames.is_empty() && !self.unread.is_empty() {
            let pulled =
                self.queue.pull(&fetcher.sockets, &fetcher.group, ALL_TAGS, self.unread.start).await?;
            let is_wanted = |frame: &Frame| self.unread.contains(&(frame.queue_offset as u64));
            self.frames = pulled.frames.into_iter().filter(is_wanted).collect();
            self.unread.start = if pulled.next > self.unread.start { pulled.next } else { self.unread.end };
        }
        Ok(())
    }

    /// When the next message was stored. Its place in the commit log orders those of one millisecond.
    fn next_stored_at(&self) -> Option<(i64, i64)> {
        self.frames.front().map(|frame| (frame.store_timestamp, frame.commit_log_offset))
    }
}
