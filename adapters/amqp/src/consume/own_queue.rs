//! The queue of a broadcast subscriber, of an inbox, or of a browser's lock. Only its own connection can use it.

use std::sync::Arc;

use anymq_core::Result;
use lapin::{Channel, options::QueueDeclareOptions, types::ShortString};

use crate::{admin::queue_arguments, config::QueueType, connection::Connection, error};

/// When the broker deletes the queue by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// When its consumer ends.
    Consumer,
    /// With the connection, so that its consumer can be replaced. It is deleted when it is dropped, too.
    Connection,
}

pub(super) struct ExclusiveQueue {
    connection: Arc<Connection>,
    /// A channel of its own, so that a deletion follows the declaration, whatever became of other requests.
    channel: Channel,
    name: ShortString,
    deletes_on_drop: bool,
}

impl ExclusiveQueue {
    pub(super) async fn declare(
        connection: &Arc<Connection>,
        name: ShortString,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let channel = connection.open_channel().await?;
        let deletes_on_drop = lifetime == Lifetime::Connection;
        let queue = Self { connection: connection.clone(), channel, name, deletes_on_drop };
        let options =
            QueueDeclareOptions { auto_delete: !deletes_on_drop, ..QueueDeclareOptions::exclusive() };
        let declared =
            queue.channel.queue_declare(queue.name.clone(), options, queue_arguments(QueueType::Classic));
        declared.await.map_err(error::interrupted)?;
        Ok(queue)
    }

    pub(super) fn channel(&self) -> &Channel {
        &self.channel
    }

    /// The broker would delete it only a moment after its consumer, and its name may be wanted again at once.
    pub(super) async fn delete(mut self) {
        _ = self.channel.queue_delete(self.name.clone(), Default::default()).await;
        self.deletes_on_drop = false;
    }
}

impl Drop for ExclusiveQueue {
    fn drop(&mut self) {
        if self.deletes_on_drop {
            let (channel, name) = (self.channel.clone(), self.name.clone());
            self.connection.io().spawn(async move { channel.queue_delete(name, Default::default()).await });
        }
    }
}
