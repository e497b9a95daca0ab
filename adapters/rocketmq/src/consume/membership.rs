//! What a member of a group asks of the brokers that have its topic: joining, leaving, and locks on queues.

use std::sync::Arc;

use anymq_core::Result;
use futures::future::try_join_all;
use rocketmq_model::common::message::message_client_id_setter::MessageClientIDSetter;

use super::fetcher::Fetcher;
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
        self.unlock(&self.id, &self.route.readable).await?;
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

    /// Takes or renews the locks on these queues. Gives the queues that no other member holds.
    pub(super) async fn lock(&self, queues: &[Queue]) -> Result<Vec<Queue>> {
        Ok(self.on_each_broker(|client| client.lock(&self.id, queues)).await?.concat())
    }

    /// Releases the locks of `holder`, which is this member or one that has left.
    pub(super) async fn unlock(&self, holder: &str, queues: &[Queue]) -> Result<()> {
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
