//! One member of a group.

use std::{sync::Arc, time::Duration};

use anymq_core::{Consumer, Error, ErrorKind, GroupSpec, Inbound, Lease, Result, Token, async_trait};
use tokio::{sync::Notify, time::timeout};

use crate::{
    Clock,
    group::Member,
    topic::{SharedTopic, TopicState},
};

pub(crate) struct MemoryConsumer {
    topic: Arc<SharedTopic>,
    lease: Lease,
    wake: Arc<Notify>,
    clock: Clock,
    browsing: bool,
}

impl MemoryConsumer {
    pub(crate) fn join(topic: Arc<SharedTopic>, spec: &GroupSpec, clock: Clock) -> Result<Self> {
        let consumer = Self { topic, lease: Lease::new(), wake: Arc::default(), clock, browsing: false };
        let mut state = consumer.topic.lock();
        state.release_due(|| clock.now_ms());
        state.declare(spec)?.join(consumer.member(spec.prefetch()));
        drop(state);
        Ok(consumer)
    }

    /// Takes all that the group has now, and nothing later.
    pub(crate) fn browse(topic: Arc<SharedTopic>, spec: &GroupSpec, clock: Clock) -> Result<Self> {
        let consumer = Self { topic, lease: Lease::new(), wake: Arc::default(), clock, browsing: true };
        let mut state = consumer.topic.lock();
        let group = state.existing(spec)?;
        if group.has_members() {
            return Err(spec.busy());
        }
        group.join(consumer.member(usize::MAX));
        group.member(&consumer.lease).into_iter().for_each(Member::take_no_more);
        drop(state);
        Ok(consumer)
    }

    fn member(&self, prefetch: usize) -> Member {
        Member::new(self.lease.clone(), self.wake.clone(), prefetch)
    }

    fn made_room(&self, state: &mut TopicState) {
        if std::mem::take(&mut state.publisher_waits) {
            self.topic.room.notify_waiters();
        }
    }

    fn leave(&self) {
        let mut state = self.topic.lock();
        state.groups.iter_mut().for_each(|group| group.leave(&self.lease));
        state.groups.retain(|group| group.name.is_some() || group.has_members());
        self.made_room(&mut state);
    }
}

#[async_trait]
impl Consumer for MemoryConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        loop {
            let next_due = {
                let mut state = self.topic.lock();
                state.release_due(|| self.clock.now_ms());
                let member = state.groups.iter_mut().find_map(|group| group.member(&self.lease));
                let fresh = &mut member
                    .ok_or_else(|| Error::new(ErrorKind::Unavailable, "the group was removed"))?
                    .fresh;
                if !fresh.is_empty() || self.browsing {
                    return Ok(fresh.drain(..max.min(fresh.len())).collect());
                }
                state.next_due()
            };
            match next_due {
                Some(due) => {
                    let wait = Duration::from_millis(due.saturating_sub(self.clock.now_ms()));
                    _ = timeout(wait, self.wake.notified()).await;
                }
                None => self.wake.notified().await,
            }
        }
    }

    fn ack(&self, token: Token) {
        let mut state = self.topic.lock();
        if state.groups.iter_mut().any(|group| group.ack(token.lease(), token.position())) {
            self.made_room(&mut state);
        }
    }

    async fn close(&self) -> Result<()> {
        self.leave();
        Ok(())
    }
}

impl Drop for MemoryConsumer {
    fn drop(&mut self) {
        self.leave();
    }
}
