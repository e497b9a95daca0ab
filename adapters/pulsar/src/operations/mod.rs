//! Listing, looking at and moving groups.
//!
//! In the binary protocol only a consumer may ask about a subscription. So without `admin_url`, a listing and a peek attach
//! as its one exclusive consumer, which the broker refuses while the group has members. A seek always does.

mod inspect;
mod peek;
mod stats;

use std::{collections::HashSet, sync::Arc};

use anymq_core::{
    Error, ErrorKind, Figures, GroupSpec, Listing, Look, Operations, Position, Purpose, QueueMessage, Result,
    Scope, Topic, adapter::OptionalExt, async_trait,
};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use pulsar::SubType;

use self::inspect::{Inspector, REQUESTS_AT_ONCE};
use crate::{admin, connection::Cluster, protocol::lookup};

pub(crate) struct Operator {
    cluster: Arc<Cluster>,
    inspector: Inspector,
}

impl Operator {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self { inspector: Inspector::new(cluster.clone()), cluster }
    }

    /// Adds the subscriptions that have no marker, since other clients made them.
    async fn add_subscriptions(&self, listing: &mut Listing, scope: &Scope) -> Result<()> {
        let config = &self.cluster.config;
        let Some(api) = &config.admin_api else { return Ok(()) };
        let is_wanted = |topic: &&Topic| topic.is_users() && scope.contains(topic);
        let topics: Vec<_> =
            listing.topics.iter().filter(is_wanted).collect::<HashSet<_>>().into_iter().collect();
        let names: Vec<_> = topics.iter().map(|topic| config.names.topic(topic)).collect();
        let asking: Vec<_> = names.iter().map(|name| stats::of_topic(api, name, false)).collect();
        let answers: Vec<_> = stream::iter(asking).buffered(REQUESTS_AT_ONCE).try_collect().await?;
        for (topic, partitions) in topics.into_iter().zip(answers) {
            let subscriptions =
                partitions.into_values().take(1).flat_map(|partition| partition.subscriptions);
            for (name, _) in subscriptions.filter(|(_, stats)| stats.durable) {
                match name
                    .strip_prefix(&config.subscription_prefix)
                    .and_then(|own| config.names.group_named(topic, own))
                {
                    Some(spec) => listing.groups.push(spec),
                    None if scope.topic().is_some() => listing.foreign_groups.push(name),
                    None => {}
                }
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Operations for Operator {
    async fn list(&self, scope: &Scope) -> Result<Listing> {
        let names = &self.cluster.config.names;
        let service = self.cluster.service().await?;
        let mut listing = Listing::default();
        for namespace in names.namespaces() {
            for name in lookup::topics(&service, namespace).await? {
                listing
                    .topics
                    .extend(names.topic_named(&name).filter(|topic| !topic.as_str().starts_with("__")));
                listing.groups.extend(names.group_of_marker(&name));
            }
        }
        listing.groups.extend(names.joined_groups());
        self.add_subscriptions(&mut listing, scope).await?;
        Ok(listing)
    }

    async fn inspect(&self, groups: &[GroupSpec], purpose: Purpose) -> Result<Vec<Option<Figures>>> {
        self.inspector.inspect(groups, purpose).await
    }

    async fn peek(&self, group: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
        peek::peek(&self.cluster, group, count).await
    }

    async fn seek(&self, group: &GroupSpec, to: Position) -> Result<()> {
        let (consumer, _) =
            admin::attach_existing(&self.cluster, group, SubType::Exclusive, admin::BUSY_WAIT).await?;
        try_join_all(consumer.partitions().iter().map(|partition| partition.seek(to))).await?;
        Ok(())
    }

    async fn finish_removal(&self, topic: &Topic) -> Result<()> {
        let config = &self.cluster.config;
        let Some(api) = &config.admin_api else {
            let text = "Pulsar deletes a topic only through its admin API, or by its policy for inactive topics; set \
                        `backends.pulsar.admin_url`, such as \"http://localhost:8080\"";
            return Err(Error::new(ErrorKind::Config, text));
        };
        let name = config.names.topic(topic);
        let is_plain = stats::of_topic(api, &name, false).await?.contains_key(&name);
        api.delete(&stats::path(&name, (!is_plain).then_some("partitions"))).await.optional().map(drop)
    }

    fn side_effect(&self, look: Look) -> Option<&'static str> {
        (look == Look::Count).then_some(if self.cluster.config.admin_api.is_some() {
            "without an answer from Pulsar's admin API, a group is counted by joining it, which moves some keys for a \
             moment; check `backends.pulsar.admin_url`"
        } else {
            "without Pulsar's admin API, only a member can count a group's backlog. `status` joins for that, which moves some keys \
             for a moment; set `backends.pulsar.admin_url`, such as \"http://localhost:8080\", to look without joining"
        })
    }
}
