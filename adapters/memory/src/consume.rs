//! Subscribing and browsing. A consumer is a handle on one [`Member`] of a group, which it finds by its lease.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Consumer, Error, ErrorKind, GroupSpec, Inbound, Lease, Result, Token, adapter::WindowFallback,
    async_trait,
};
use tokio::{sync::Notify, time::timeout};

use crate::connection::{Clock, Connection, Member, SharedTopic, TopicState};

pub(crate) fn subscribe(connection: &Connection, spec: &GroupSpec) -> Result<MemoryConsumer> {
    let topic = connection.find_or_create_topic(spec.topic())?;
    let lease = Lease::new();
    let wake = Arc::new(Notify::new());
    {
        let mut state = topic.lock();
        state.release_due(&connection.clock);
        let member = Member::new(lease.clone(), wake.clone(), spec.window());
        state.declare_group(spec)?.join(member.storing_offsets(connection.config.like.stores_offsets()));
    }
    Ok(MemoryConsumer {
        topic,
        lease,
        wake,
        clock: connection.clock,
        fallback: Some(WindowFallback::new(spec)),
    })
}

/// The consumer gets all that the group has now, and nothing later.
pub(crate) fn browse(connection: &Connection, spec: &GroupSpec) -> Result<MemoryConsumer> {
    let topic = connection.find_topic(spec.topic()).ok_or_else(|| spec.not_found())?;
    let lease = Lease::new();
    let wake = Arc::new(Notify::new());
    {
        let mut state = topic.lock();
        state.release_due(&connection.clock);
        let group = state.find_group(spec).ok_or_else(|| spec.not_found())?;
        if group.has_members() {
            return Err(spec.busy());
        }
        group.join(Member::new(lease.clone(), wake.clone(), usize::MAX));
        if let Some(member) = group.member(&lease) {
            member.set_window(0);
        }
    }
    Ok(MemoryConsumer { topic, lease, wake, clock: connection.clock, fallback: None })
}

pub(crate) struct MemoryConsumer {
    topic: Arc<SharedTopic>,
    lease: Lease,
    /// Notified when the member gets a message or is removed, and when a delayed message is due sooner than any before.
    wake: Arc<Notify>,
    clock: Clock,
    /// A browser has no window.
    fallback: Option<WindowFallback>,
}

#[async_trait]
impl Consumer for MemoryConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        if let Some(fallback) = &self.fallback {
            fallback.apply(self);
        }
        loop {
            let next_due_ms = {
                let mut state = self.topic.lock();
                state.release_due(&self.clock);
                let Some(member) = state.member(&self.lease) else {
                    return Err(Error::new(ErrorKind::Unavailable, "the group was removed"));
                };
                if member.has_messages() || self.is_browsing() {
                    return Ok(member.receive(max));
                }
                state.next_due_ms()
            };
            match next_due_ms {
                Some(due_ms) => {
                    let wait = Duration::from_millis(due_ms.saturating_sub(self.clock.now_ms()));
                    _ = timeout(wait, self.wake.notified()).await;
                }
                None => self.wake.notified().await,
            }
        }
    }

    fn ack(&self, token: Token) {
        let mut state = self.topic.lock();
        if state.ack(&token) {
            self.wake_publishers(&mut state);
        }
    }

    fn set_window(&self, messages: usize) {
        if let Some(fallback) = &self.fallback {
            fallback.note_window();
            self.topic.lock().set_window(&self.lease, messages);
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
        let mut state = self.topic.lock();
        state.leave(&self.lease);
        self.wake_publishers(&mut state);
    }

    fn wake_publishers(&self, state: &mut TopicState) {
        if state.has_waiting_publisher {
            state.has_waiting_publisher = false;
            self.topic.has_room.notify_waiters();
        }
    }
}

impl Drop for MemoryConsumer {
    fn drop(&mut self) {
        self.leave();
    }
}
