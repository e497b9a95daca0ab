//! Single requests about exchanges, queues and bindings.

use std::sync::Arc;

use anymq_core::{GroupSpec, Result, adapter::OptionalExt};
use lapin::{
    Channel, ExchangeKind, Queue,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{FieldTable, ShortString},
};

use crate::{
    config::Config,
    connection::{Client, Connection},
    error, names,
};

/// A channel for a few requests. Nothing else uses it, since the broker closes the channel of a request that it refuses.
pub(crate) struct AdminChannel<'a> {
    pub(super) config: &'a Config,
    pub(crate) connection: Arc<Connection>,
    channel: Channel,
}

impl<'a> AdminChannel<'a> {
    pub(crate) async fn open(client: &'a Client) -> Result<Self> {
        let connection = client.consuming.connection().await?;
        let channel = connection.open_channel().await?;
        Ok(Self { config: &client.config, connection, channel })
    }

    /// The channel, or a new one after a refusal.
    pub(crate) async fn channel(&mut self) -> Result<&Channel> {
        if !self.channel.status().connected() {
            self.channel = self.connection.open_channel().await?;
        }
        Ok(&self.channel)
    }

    pub(crate) async fn bind(
        &mut self,
        queue: ShortString,
        exchange: ShortString,
        key: ShortString,
    ) -> Result<()> {
        let channel = self.channel().await?;
        let bound = channel.queue_bind(queue, exchange, key, Default::default(), FieldTable::default()).await;
        bound.map_err(error::interrupted)
    }

    /// The queue of a group, with its counts. A missing one is `NotFound`.
    pub(crate) async fn group_queue(&mut self, spec: &GroupSpec) -> Result<Queue> {
        let group = spec.group().ok_or_else(|| spec.not_found())?;
        let queue = names::queue(self.config, spec.topic(), group)?;
        self.find_queue(&queue.name).await?.ok_or_else(|| spec.not_found())
    }

    pub(crate) async fn find_queue(&mut self, name: &ShortString) -> Result<Option<Queue>> {
        let options = QueueDeclareOptions::default().passive();
        let found = self.channel().await?.queue_declare(name.clone(), options, FieldTable::default()).await;
        found.map_err(error::failed).optional()
    }

    pub(super) async fn has_exchange(&mut self, name: &ShortString) -> Result<bool> {
        // A passive declaration ignores the type.
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        let channel = self.channel().await?;
        let found = channel
            .exchange_declare(name.clone(), ExchangeKind::Direct, options, FieldTable::default())
            .await;
        Ok(found.map_err(error::failed).optional()?.is_some())
    }
}
