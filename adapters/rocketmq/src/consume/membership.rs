//! What a member of a group asks of the brokers that have its topic: joining, leaving, and locks and claims on queues.

use std::sync::Arc;

use anymq_core::Result;
use futures::future::try_join_all;
use rocketmq_model::common::message::message_client_id_setter::MessageClientIDSetter;

use super::{claims, fetcher::Fetcher};
use crate::{
    connection::TopicRoute,
    error,
    protocol::{Broker, GroupClient, Queue},
};

pub(super) struct Membership {
    pub(super) fetcher: Arc<Fetcher>,
    /// The client id under which the brokers list this member.
    pub(super) id: String,
    pub(super) route: TopicRoute,
}

impl Membership {
    pub(super) fn new(fetcher: Arc<Fetcher>, route: TopicRoute) -> Self {
        let client_name = fetcher.connection.config.settings.client_name();
        let id = format!("{client_name}@{}", MessageClientIDSetter::create_uniq_id());
        Self { fetcher, id, route }
    }

    /// Joins the group, or renews the membership.
    pub(super) async fn register(&self) -> Result<()> {
        let filter = &self.fetcher.filter;
        self.on_each_broker(|client| client.register(&self.id, &self.route.name, filter)).await.map(drop)
    }

    pub(super) async fn leave(&self) -> Result<()> {
        self.release(&self.id, &self.route.readable).await?;
        self.on_each_broker(|client| client.unregister(&self.id)).await.map(drop)
    }

    /// The ids of all members, sorted. It fails if this member is not among them.
    pub(super) async fn members(&self) -> Result<Vec<String>> {
        let mut ids = self.client(&self.route.brokers[0]).members().await?;
        if !ids.contains(&self.id) {
            let group = &self.fetcher.group;
            return Err(error::unavailable(format!("RocketMQ dropped this member of group '{group}'")));
        }
        ids.sort();
        Ok(ids)
    }

    /// Takes or renews the locks on these queues. Gives the queues that nobody else holds.
    pub(super) async fn lock(&self, holder: &str, queues: &[Queue]) -> Result<Vec<Queue>> {
        if queues.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.on_each_broker(|client| client.lock(holder, queues)).await?.concat())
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
        self.on_each_broker(|client| client.unlock(holder, queues)).await.map(drop)
    }

    async fn on_each_broker<'a, T, F>(&'a self, request: impl Fn(GroupClient<'a>) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        try_join_all(self.route.brokers.iter().map(|broker| request(self.client(broker)))).await
    }

    fn client<'a>(&'a self, broker: &'a Broker) -> GroupClient<'a> {
        GroupClient::new(&self.fetcher.sockets, broker, &self.fetcher.group)
    }
}
