//! The Apache RocketMQ backend of anymq. It needs RocketMQ 5.x.
//!
//! It sends the broker's requests through the connections of `rocketmq-client-rust`, and leaves that crate's producer
//! and consumers aside: they hide a dead broker, close slowly, and let two members read one queue in a rebalance.

#![recursion_limit = "256"]

mod admin;
mod broadcast;
mod browse;
mod client;
mod compression;
mod config;
mod connection;
mod consumer;
mod error;
mod feed;
mod groups;
mod inbox;
mod mapping;
mod member;
mod names;
mod publisher;
mod queue;
mod request;
mod topics;

use std::sync::Arc;

use anymq_core::{
    Backend, Capabilities, Consumer, Feature, GroupSpec, MessageQueue, Outbound, Receipts, Resource, Result,
    Settings, Support, Topic, async_trait,
};

use crate::{config::Config, connection::Connection, publisher::Publisher};

/// Apache RocketMQ, chosen by `backend = "rocketmq"`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RocketMqBackend;

#[async_trait]
impl Backend for RocketMqBackend {
    fn name(&self) -> &str {
        "rocketmq"
    }

    async fn connect(&self, settings: &Settings) -> Result<Arc<dyn MessageQueue>> {
        let connection = Arc::new(Connection::new(Config::read(settings)?)?);
        if let Err(error) = admin::greet(&connection, settings).await {
            connection.close().await;
            return Err(error);
        }
        Ok(Arc::new(RocketMqQueue { connection, publisher: Publisher::default() }))
    }
}

struct RocketMqQueue {
    connection: Arc<Connection>,
    publisher: Publisher,
}

#[async_trait]
impl MessageQueue for RocketMqQueue {
    fn capabilities(&self) -> Capabilities {
        Capabilities::default()
            .with(Feature::Durability, Support::Native)
            .with(Feature::Delay, Support::Native)
            .with(Feature::Replay, Support::Native)
            .with(Feature::TagFilter, Support::Native)
            .with_publish_window(4)
    }

    async fn publish(&self, batch: Outbound) -> Receipts {
        self.publisher.publish(&self.connection, &batch).await
    }

    async fn subscribe(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(match group.group() {
            Some(_) => member::join(&self.connection, group).await?,
            None => broadcast::listen(&self.connection, group).await?,
        }))
    }

    async fn declare(&self, what: &Resource) -> Result<()> {
        match what {
            Resource::Topic(topic) => topics::open(&self.connection, topic).await.map(drop),
            Resource::Group(group) => groups::declare(&self.connection, group).await.map(drop),
            _ => Err(what.unsupported()),
        }
    }

    async fn remove(&self, what: &Resource) -> Result<()> {
        admin::remove(&self.connection, what).await
    }

    async fn browse(&self, group: &GroupSpec) -> Result<Box<dyn Consumer>> {
        Ok(Box::new(browse::open(&self.connection, group).await?))
    }

    async fn backlog(&self, group: &GroupSpec) -> Result<u64> {
        let waiting = groups::waiting(&self.connection, group).await?;
        Ok(waiting.iter().map(|(_, offsets)| offsets.end - offsets.start).sum())
    }

    async fn stale_inboxes(&self) -> Result<Vec<Topic>> {
        inbox::stale(&self.connection).await
    }

    async fn ping(&self) -> Result<()> {
        admin::ping(&self.connection).await.map(drop)
    }

    async fn close(&self) -> Result<()> {
        self.connection.close().await;
        Ok(())
    }
}
