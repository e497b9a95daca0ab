//! What a member of a group asks of one master: joining, leaving, and locks and claims on queues.

use std::sync::Arc;

use anymq_core::Result;
use cheetah_string::CheetahString;

use super::{claims, fetcher::Fetcher};
use crate::{
    error, names,
    protocol::{ALL_TAGS, Broker, GroupClient, Queue},
};

pub(super) struct Membership {
    pub(super) fetcher: Arc<Fetcher>,
    /// The client id under which the brokers list this member.
    pub(super) id: String,
    pub(super) master: Broker,
    /// The topic's name on the broker.
    pub(super) topic: CheetahString,
    /// The readable queues on this master, of the topic and of a joined group's retry topic.
    pub(super) queues: Vec<Queue>,
}

impl Membership {
    /// Joins the group, or renews the membership.
    pub(super) async fn register(&self) -> Result<()> {
        let Fetcher { connection, spec, filter, .. } = &*self.fetcher;
        let retries = connection.config.foreign_group(spec).map(|group| names::retry_topic(&group));
        let mut topics = vec![(self.topic.as_str(), filter.as_str())];
        topics.extend(retries.as_deref().map(|retries| (retries, ALL_TAGS)));
        self.client().register(&self.id, &topics).await
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.release(&self.id, &self.queues).await?;
        self.client().unregister(&self.id).await
    }

    /// The ids of all members, sorted. It fails if this member is not among them.
    pub(super) async fn members(&self) -> Result<Vec<String>> {
        let mut ids = self.client().members().await?;
        if !ids.contains(&self.id) {
            let group = &self.fetcher.group;
            return Err(error::unavailable(format!(
                "RocketMQ dropped this member of group '{group}'; if that repeats, unset the broker's `rejectPullConsumerEnable`"
            )));
        }
        ids.sort();
        // A member that has come back on a new socket is listed twice, until the broker drops the old one.
        ids.dedup();
        Ok(ids)
    }

    /// Takes or renews the locks on these queues. Gives the queues that nobody else holds.
    pub(super) async fn lock(&self, holder: &str, queues: &[Queue]) -> Result<Vec<Queue>> {
        if queues.is_empty() {
            return Ok(Vec::new());
        }
        self.client().lock(holder, queues).await
    }

    /// Releases the locks and the claims of `holder`, which is this member or one that has left.
    pub(super) async fn release(&self, holder: &str, queues: &[Queue]) -> Result<()> {
        self.unlock(holder, &[queues, &claims::of(holder, queues)].concat()).await
    }

    /// Those of `queues` that another of `members` claims.
    pub(super) async fn claimed_by_others(&self, members: &[String], queues: &[Queue]) -> Result<Vec<Queue>> {
        let others = || members.iter().filter(|member| **member != self.id);
        let asked: Vec<_> = others().flat_map(|member| claims::of(member, queues)).collect();
        let free = self.lock(claims::ASKER, &asked).await?;
        self.unlock(claims::ASKER, &free).await?;
        let is_claimed =
            |queue: &&Queue| others().any(|member| !free.contains(&claims::claim(member, queue)));
        Ok(queues.iter().filter(is_claimed).cloned().collect())
    }

    async fn unlock(&self, holder: &str, queues: &[Queue]) -> Result<()> {
        if queues.is_empty() {
            return Ok(());
        }
        self.client().unlock(holder, queues).await
    }

    fn client(&self) -> GroupClient<'_> {
        GroupClient::new(&self.fetcher.sockets, &self.master, &self.fetcher.group)
    }
}
