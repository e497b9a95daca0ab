//! Listing, looking at and moving groups.

use std::sync::Arc;

use anymq_core::{
    Figures, GroupSpec, Listing, Operations, Position, Purpose, QueueMessage, Result, Scope, Topic,
    async_trait,
};

use crate::connection::{Connection, GroupState};

pub(crate) struct Operator(pub(crate) Arc<Connection>);

impl Operator {
    /// `look` also gets the topic's count of messages. None if there is no such group.
    fn with_group<T>(&self, spec: &GroupSpec, look: impl FnOnce(&mut GroupState, u64) -> T) -> Option<T> {
        let topic = self.0.find_topic(spec.topic())?;
        let mut state = topic.lock();
        state.release_due(&self.0.clock);
        let appended = state.appended;
        Some(look(state.find_group(spec)?, appended))
    }
}

#[async_trait]
impl Operations for Operator {
    async fn list(&self, _: &Scope) -> Result<Listing> {
        let mut listing = Listing::default();
        for (name, shared) in self.0.topics().iter() {
            let Some(topic) = Topic::parse(name) else { continue };
            if topic.is_users() {
                let names: Vec<_> =
                    shared.lock().groups.iter().filter_map(|group| group.name.clone()).collect();
                listing.groups.extend(names.into_iter().map(|name| GroupSpec::durable(topic.clone(), name)));
            }
            listing.topics.push(topic);
        }
        Ok(listing)
    }

    async fn inspect(&self, groups: &[GroupSpec], _: Purpose) -> Result<Vec<Option<Figures>>> {
        let figures = |group: &mut GroupState, appended| {
            let mut figures = Figures::default();
            figures.backlog = Some(group.backlog() as u64);
            figures.unacked = Some(group.unacked_count() as u64);
            figures.members = Some(group.member_count() as u64);
            figures.published = Some(appended);
            figures.oldest_ms = group.oldest(1).first().and_then(QueueMessage::timestamp_ms);
            figures
        };
        Ok(groups.iter().map(|spec| self.with_group(spec, figures)).collect())
    }

    async fn peek(&self, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
        self.with_group(spec, |group, _| group.oldest(count)).ok_or_else(|| spec.not_found())
    }

    async fn seek(&self, spec: &GroupSpec, to: Position) -> Result<()> {
        let topic = self.0.find_topic(spec.topic()).ok_or_else(|| spec.not_found())?;
        let mut state = topic.lock();
        state.release_due(&self.0.clock);
        state.seek(spec, to)?;
        topic.has_room.notify_waiters();
        Ok(())
    }
}
