//! Subscribing and browsing. A consumer is a handle on one [`Member`] of a group, which it finds by its lease.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Consumer, Error, ErrorKind, GroupSpec, Inbound, Result, Token, adapter::WindowFallback, async_trait,
};
use tokio::{task::JoinHandle, time::timeout};

use crate::{
    connection::{Clock, Connection, Link, Member, SharedTopic},
    hold,
};

pub(crate) fn subscribe(connection: &Arc<Connection>, spec: &GroupSpec) -> Result<MemoryConsumer> {
    let topic = connection.find_or_create_topic(spec.topic())?;
    let link = Link::new(connection.config.like.stores_offsets());
    {
        let mut state = topic.lock();
        state.release_due(&connection.clock);
        state.declare_group(spec)?.join(Member::new(link.clone(), spec.window()));
    }
    let max_hold = connection.config.like.max_hold().filter(|_| spec.group().is_some());
    let hold_check = max_hold.map(|limit| {
        tokio::spawn(hold::enforce(limit, connection.clone(), spec.clone(), topic.clone(), link.clone()))
    });
    let fallback = Some(WindowFallback::new(spec));
    Ok(MemoryConsumer { topic, link, clock: connection.clock, fallback, hold_check })
}

/// The consumer gets all that the group has now, and nothing later.
pub(crate) fn browse(connection: &Connection, spec: &GroupSpec) -> Result<MemoryConsumer> {
    let topic = connection.find_topic(spec.topic()).ok_or_else(|| spec.not_found())?;
    let link = Link::new(false);
    {
        let mut state = topic.lock();
        state.release_due(&connection.clock);
        let group = state.find_group(spec).ok_or_else(|| spec.not_found())?;
        if group.has_members() {
            return Err(spec.busy());
        }
        group.join(Member::new(link.clone(), usize::MAX));
        if let Some(member) = group.member(&link.lease) {
            member.set_window(0);
        }
    }
    Ok(MemoryConsumer { topic, link, clock: connection.clock, fallback: None, hold_check: None })
}

pub(crate) struct MemoryConsumer {
    topic: Arc<SharedTopic>,
    link: Arc<Link>,
    clock: Clock,
    /// A browser has no window.
    fallback: Option<WindowFallback>,
    hold_check: Option<JoinHandle<()>>,
}

#[async_trait]
impl Consumer for MemoryConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        if let Some(fallback) = &self.fallback {
            fallback.apply(self);
        }
        let Link { lease, wake, received, removed_for } = &*self.link;
        loop {
            let next_due_ms = {
                let mut state = self.topic.lock_uncounted();
                state.release_due(&self.clock);
                let Some(member) = state.member(lease) else {
                    let group_is_gone = || Error::new(ErrorKind::Unavailable, "the group was removed");
                    return Err(removed_for.get().cloned().unwrap_or_else(group_is_gone));
                };
                if member.has_messages() || self.is_browsing() {
                    let messages = member.receive(max);
                    let mut received = received.lock();
                    drop(state);
                    return Ok(messages.into_iter().map(|stored| received.add(stored, lease)).collect());
                }
                state.next_due_ms()
            };
            match next_due_ms {
                Some(due_ms) => {
                    let wait = Duration::from_millis(due_ms.saturating_sub(self.clock.now_ms()));
                    _ = timeout(wait, wake.notified()).await;
                }
                None => wake.notified().await,
            }
        }
    }

    fn ack(&self, token: Token) {
        if token.lease().id() != self.link.lease.id() {
            return;
        }
        let mut received = self.link.received.lock();
        received.ack(token.position());
        if std::mem::take(&mut received.is_ack_awaited) {
            self.link.wake.notify_one();
            self.topic.has_room.notify_waiters();
        }
        // The group may be idle now, and then nothing else would count this ack and drop the spent messages.
        if received.is_empty() {
            drop(received);
            self.topic.lock_uncounted().count_acks_of(&self.link.lease);
        }
    }

    fn set_window(&self, messages: usize) {
        if let Some(fallback) = &self.fallback {
            fallback.note_window();
            self.topic.lock_uncounted().set_window(&self.link.lease, messages);
        }
    }

    async fn close(&self) -> Result<()> {
        self.leave();
        Ok(())
    }
}

impl MemoryConsumer {
    fn is_browsing(&self) -> bool {
        self.fallback.is_none()
    }

    fn leave(&self) {
        if let Some(check) = &self.hold_check {
            check.abort();
        }
        self.topic.lock().leave(&self.link.lease);
        self.topic.has_room.notify_waiters();
    }
}

impl Drop for MemoryConsumer {
    fn drop(&mut self) {
        self.leave();
    }
}
