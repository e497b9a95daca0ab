//! Single requests about exchanges, queues and bindings.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, GroupSpec, Result,
    adapter::{OptionalExt, run_to_completion},
};
use lapin::{
    Channel, ExchangeKind, Queue,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::constants::REPLY_SUCCESS,
    types::{FieldTable, ShortString},
};

use crate::{
    config::{Config, QueueType},
    connection::{Client, Connection},
    error::{self, Probed},
    names::{self, Route},
    protocol::values::{table, text},
};

/// How long the publishing connection gets to repeat a bind. It is silent if the broker has just begun to block it.
const REPEAT_TIMEOUT: Duration = Duration::from_secs(2);

/// A channel for a few requests. Nothing else uses it, since the broker closes the channel of a request that it refuses.
pub(crate) struct AdminChannel<'a> {
    pub(super) client: &'a Client,
    pub(super) config: &'a Config,
    pub(crate) connection: Arc<Connection>,
    channel: Channel,
}

impl<'a> AdminChannel<'a> {
    pub(crate) async fn open(client: &'a Client) -> Result<Self> {
        let connection = client.consuming.connection().await?;
        let channel = connection.open_channel().await?;
        Ok(Self { client, config: &client.config, connection, channel })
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

    pub(crate) async fn bind_exchange(
        &mut self,
        destination: ShortString,
        source: ShortString,
        key: ShortString,
        headers: FieldTable,
    ) -> Result<()> {
        let channel = self.channel().await?;
        channel
            .exchange_bind(destination, source, key, Default::default(), headers)
            .await
            .map_err(error::interrupted)
    }

    /// Waits until the node of the publishing connection has a binding too. Behind a load balancer that may be another node.
    pub(super) async fn repeat_bind(&self, queue: ShortString, route: Route) {
        let publishing = self.client.publishing.if_open();
        let Some(connection) =
            publishing.filter(|connection| self.config.may_be_cluster() && !connection.is_blocked())
        else {
            return;
        };
        let repeat = async {
            let channel = connection.open_channel().await?;
            AdminChannel { client: self.client, config: self.config, connection, channel }
                .bind(queue, route.exchange, route.key)
                .await
        };
        if !matches!(tokio::time::timeout(REPEAT_TIMEOUT, repeat).await, Ok(Ok(()))) {
            tracing::debug!("the node for publishing did not confirm a binding");
        }
    }

    /// The queue of a group, with its counts. A missing one is `NotFound`.
    pub(crate) async fn group_queue(&mut self, spec: &GroupSpec) -> Result<Queue> {
        let group = spec.group().ok_or_else(|| spec.not_found())?;
        let queue = names::queue(self.config, spec.topic(), group)?;
        self.count_queue(&queue.name).await?.ok_or_else(|| spec.not_found())
    }

    /// A queue with its counts. [Blank](is_blank) ones are asked for again once the leader has answered.
    pub(crate) async fn count_queue(&mut self, name: &ShortString) -> Result<Option<Queue>> {
        let found = self.find_queue(name).await?;
        if !found.as_ref().is_some_and(is_blank) || self.config.queue_type == QueueType::Classic {
            return Ok(found);
        }
        check_leader(self.client, name).await?;
        self.find_queue(name).await
    }

    pub(crate) async fn find_queue(&mut self, name: &ShortString) -> Result<Option<Queue>> {
        look_up_queue(self.channel().await?, name).await.map_err(error::failed).optional()
    }

    /// The type of a queue that the configuration names, if the broker tells it. A stream is refused.
    pub(crate) async fn named_queue_type(&mut self, name: &ShortString) -> Result<Option<QueueType>> {
        let channel = self.connection.open_channel().await?;
        let (queue, offset) = (name.clone(), table("x-stream-offset", text("next")));
        // lapin keeps a consumer for ever if nobody awaits the answer.
        let probe = async move {
            Ok(channel.basic_consume(queue, "anymq-probe".into(), Default::default(), offset).await)
        };
        match run_to_completion(probe).await?.err().as_ref().and_then(Probed::of) {
            Some(Probed::Queue(queue_type)) => Ok(Some(queue_type)),
            Some(Probed::Stream) => {
                let text = format!(
                    "the queue {:?} is a stream, which remembers no acks; bind a classic or quorum queue to its exchange, \
                     and name that in `queues`",
                    name.as_str()
                );
                Err(Error::new(ErrorKind::Unsupported, text))
            }
            None => Ok(None),
        }
    }
}

/// A passive declaration. The broker closes the channel if the queue is missing.
pub(crate) async fn look_up_queue(channel: &Channel, name: &ShortString) -> lapin::Result<Queue> {
    let options = QueueDeclareOptions::default().passive();
    channel.queue_declare(name.clone(), options, FieldTable::default()).await
}

/// Whether both counts are zero. The broker also gives that, and no error, for a quorum queue whose leader is missing or takes
/// more than 250 ms.
pub(crate) fn is_blank(queue: &Queue) -> bool {
    queue.message_count() == 0 && queue.consumer_count() == 0
}

/// What an error says of a quorum queue whose leader does not answer.
pub(crate) fn silent_leader(name: &ShortString) -> String {
    format!("the quorum queue {:?} does not answer; most of its nodes must run", name.as_str())
}

/// The broker closes the channel if it does not.
pub(crate) async fn exchange_exists(channel: &Channel, name: &ShortString) -> Result<bool> {
    // A passive declaration ignores the type.
    let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
    let found =
        channel.exchange_declare(name.clone(), ExchangeKind::Direct, options, FieldTable::default()).await;
    Ok(found.map_err(error::failed).optional()?.is_some())
}

/// Fails unless a quorum queue's leader answers a fetch. The broker closes the whole connection if it does not.
async fn check_leader(client: &Client, name: &ShortString) -> Result<()> {
    let connection = client.probing.connection().await?;
    let channel = connection.open_channel().await?;
    match channel.basic_get(name.clone(), Default::default()).await {
        // That gives back the message, if one has come meanwhile.
        Ok(_) => channel.close(REPLY_SUCCESS, "OK".into()).await.map_err(error::interrupted),
        // The leader itself refuses a fetch from a queue with a single active consumer.
        Err(refusal) if error::is_locked(&refusal) => Ok(()),
        Err(failure) => Err(error::interrupted(failure).context(silent_leader(name))),
    }
}
