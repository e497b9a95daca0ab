//! Finding the reply inboxes whose owners are gone. A live owner writes heartbeats, in `consume::heartbeat`.

use std::time::Duration;

use anymq_core::{
    GroupSpec, Result, Topic,
    adapter::heartbeat::{self, Probe},
    async_trait,
};
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
};

use super::topics;
use crate::{
    connection::{Connection, GroupClient, TopicGroup},
    protocol::threads,
};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn stale(connection: &Connection) -> Result<Vec<Topic>> {
    let config = &connection.config;
    let names = topics::list(connection)?;
    let inboxes: Vec<_> =
        names.iter().filter_map(|name| Topic::reply_to(name).ok()).filter(Topic::is_anymq_inbox).collect();
    let Some(first) = inboxes.first() else { return Ok(inboxes) };
    let client =
        GroupClient::for_queries(config, TopicGroup::of(config, &GroupSpec::broadcast(first.clone())))?;
    // One request for all topics spares the client one for each.
    client.explain(client.consumer.fetch_metadata(None, config.timeout))?;
    threads::block_on_with_timer(heartbeat::stale(&InboxProbe(&client.consumer), inboxes))
}

/// Its methods block, which holds up nothing but [`stale`].
struct InboxProbe<'a, C: ConsumerContext>(&'a BaseConsumer<C>);

impl<C: ConsumerContext> InboxProbe<'_, C> {
    /// The offset for a time in milliseconds, or for [`Offset::End`]. `None` if the inbox cannot be read, as when it is
    /// being deleted.
    fn offset_at(&self, inbox: &Topic, time: Offset) -> Option<Offset> {
        let mut question = TopicPartitionList::new();
        question.add_partition_offset(inbox.as_str(), 0, time).ok()?;
        let answer = self.0.offsets_for_times(question, PROBE_TIMEOUT).ok()?;
        answer.elements().first().filter(|entry| entry.error().is_ok()).map(|entry| entry.offset())
    }
}

#[async_trait]
impl<C: ConsumerContext> Probe for InboxProbe<'_, C> {
    async fn end(&self, inbox: &Topic) -> Result<Option<u64>> {
        match self.offset_at(inbox, Offset::End) {
            Some(Offset::Offset(end)) => Ok(end.try_into().ok()),
            _ => Ok(None),
        }
    }

    async fn end_if_silent(&self, inbox: &Topic, since_ms: u64) -> Result<Option<u64>> {
        match self.offset_at(inbox, Offset::Offset(since_ms as i64)) {
            // The broker has no record of that time or later.
            Some(Offset::End) => self.end(inbox).await,
            _ => Ok(None),
        }
    }
}
