//! Listing, looking at and emptying groups. AMQP can count one queue, and only the management API can list them.

mod inspect;
mod peek;

use std::sync::Arc;

use anymq_core::{
    Figures, GroupSpec, Listing, Look, Operations, Position, Purpose, QueueMessage, Result, Scope,
    adapter::joined_groups, async_trait,
};
use serde::Deserialize;

use crate::{
    admin::{AdminChannel, management},
    connection::Client,
    error, names,
};

pub(crate) struct Operator(pub(crate) Arc<Client>);

#[async_trait]
impl Operations for Operator {
    async fn list(&self, scope: &Scope) -> Result<Listing> {
        #[derive(Deserialize)]
        struct Queue {
            name: String,
        }
        let config = &self.0.config;
        let mut groups = joined_groups(&config.topics, |table| &table.queues);
        let mut listing = Listing::default();
        match &config.admin_api {
            Some(api) => {
                let query = format!("disable_stats=true&columns=name&name={}", scope.prefix());
                let queues: Vec<Queue> = management::queues(api, &config.vhost, &query).await?;
                groups.extend(queues.iter().filter_map(|queue| names::group_of(&queue.name)));
            }
            None => {
                let gap = "RabbitMQ lists its queues only through its management API, so just the groups that the configuration \
                           names are known; set `backends.amqp.admin_url`, such as \"http://localhost:15672\"";
                listing.gap = Some(gap.into());
            }
        }
        // The broker keeps nothing for a topic but its groups' queues.
        listing.topics = groups.iter().map(|spec| spec.topic().clone()).collect();
        listing.groups = groups.into_iter().filter(|spec| spec.topic().is_users()).collect();
        Ok(listing)
    }

    async fn inspect(&self, groups: &[GroupSpec], _: Purpose) -> Result<Vec<Option<Figures>>> {
        inspect::inspect(&self.0, groups).await
    }

    async fn peek(&self, group: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
        peek::peek(&self.0, group, count).await
    }

    async fn seek(&self, group: &GroupSpec, _: Position) -> Result<()> {
        let mut admin = AdminChannel::open(&self.0).await?;
        let queue = admin.group_queue(group).await?;
        if queue.consumer_count() > 0 {
            return Err(group.busy());
        }
        admin
            .channel()
            .await?
            .queue_purge(queue.name().clone(), Default::default())
            .await
            .map_err(error::failed)?;
        Ok(())
    }

    fn side_effect(&self, look: Look) -> Option<&'static str> {
        (look == Look::Peek).then_some(
            "RabbitMQ shows a message only by delivering it and taking it back. That marks it as redelivered, and counts \
             towards the delivery limit of a quorum queue that is not anymq's own. What members hold is not shown",
        )
    }
}
