//! Finding the inboxes whose owners are gone. A live owner writes heartbeats into its inbox.

use anymq_core::{
    Result, Topic,
    adapter::{OptionalExt, heartbeat},
    async_trait,
};

use crate::{
    connection::Connection,
    names,
    protocol::{ALL_TAGS, Queue},
};

pub(crate) async fn stale_inboxes(connection: &Connection) -> Result<Vec<Topic>> {
    let topics = connection.name_servers.topics().await?;
    let inboxes = topics
        .iter()
        .filter_map(|name| names::inbox(name.strip_prefix(&connection.config.prefix)?))
        .collect();
    heartbeat::stale(&InboxProbe { connection }, inboxes).await
}

struct InboxProbe<'a> {
    connection: &'a Connection,
}

impl InboxProbe<'_> {
    /// An inbox has one queue.
    async fn queue(&self, inbox: &Topic) -> Result<Option<Queue>> {
        let route = self.connection.find_route(&self.connection.config.topic_name(inbox)).await?;
        Ok(route.and_then(|route| route.readable().into_iter().next()))
    }
}

#[async_trait]
impl heartbeat::Probe for InboxProbe<'_> {
    async fn end(&self, inbox: &Topic) -> Result<Option<u64>> {
        let Some(queue) = self.queue(inbox).await? else { return Ok(None) };
        queue.end_offset(&self.connection.sockets).await.map(Some)
    }

    async fn end_if_silent(&self, inbox: &Topic, since_ms: u64) -> Result<Option<u64>> {
        let Some(queue) = self.queue(inbox).await? else { return Ok(None) };
        let sockets = &self.connection.sockets;
        let end = queue.end_offset(sockets).await?;
        let pulled = queue.pull(sockets, names::BUILT_IN_GROUP, ALL_TAGS, end.saturating_sub(1)).await;
        let Some(last) = pulled.optional()? else { return Ok(None) };
        let is_silent = last.frames.iter().all(|frame| frame.store_timestamp < since_ms as i64);
        Ok(is_silent.then_some(end))
    }
}
