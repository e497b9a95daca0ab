//! The queue of a broadcast subscriber, of an inbox, or of a browser's lock. It has one reader, and goes with it.

use std::{sync::Arc, time::Duration};

use anymq_core::Result;
use lapin::{
    Channel,
    options::QueueDeclareOptions,
    types::{FieldTable, ShortString},
};

use crate::{admin::queue_arguments, config::QueueType, connection::Connection, error};

/// How long a queue with [`Lifetime::InUse`] outlives its last use.
pub(super) const UNUSED_FOR: Duration = Duration::from_secs(30);

/// When the broker deletes the queue by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// When its consumer ends.
    Consumer,
    /// With the connection, so that its consumer can be replaced. It is deleted when it is dropped, too.
    Connection,
    /// Once nobody has used it for a while, or when it is dropped. It is a quorum queue, where the others are exclusive. An
    /// exclusive queue whose node has died stays bound until that node is back, and makes every publish to its topic fail.
    InUse,
}

impl Lifetime {
    fn declaration(self) -> (QueueDeclareOptions, FieldTable) {
        if self != Self::InUse {
            let options = QueueDeclareOptions {
                auto_delete: self == Self::Consumer,
                ..QueueDeclareOptions::exclusive()
            };
            return (options, queue_arguments(QueueType::Classic));
        }
        let mut arguments = queue_arguments(QueueType::Quorum);
        arguments.insert("x-expires".into(), (UNUSED_FOR.as_millis() as i32).into());
        arguments.insert("x-delivery-limit".into(), i32::MAX.into());
        (QueueDeclareOptions::durable(), arguments)
    }
}

pub(super) struct OwnQueue {
    connection: Arc<Connection>,
    /// A channel of its own, so that a deletion follows the declaration, whatever became of other requests.
    channel: Channel,
    name: ShortString,
    deletes_on_drop: bool,
}

impl OwnQueue {
    pub(super) async fn declare(
        connection: &Arc<Connection>,
        name: ShortString,
        lifetime: Lifetime,
    ) -> Result<Self> {
        let channel = connection.open_channel().await?;
        let deletes_on_drop = lifetime != Lifetime::Consumer;
        let queue = Self { connection: connection.clone(), channel, name, deletes_on_drop };
        let (options, arguments) = lifetime.declaration();
        queue
            .channel
            .queue_declare(queue.name.clone(), options, arguments)
            .await
            .map_err(error::interrupted)?;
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

impl Drop for OwnQueue {
    fn drop(&mut self) {
        if self.deletes_on_drop {
            let (channel, name) = (self.channel.clone(), self.name.clone());
            self.connection.io().spawn(async move { channel.queue_delete(name, Default::default()).await });
        }
    }
}
