//! One of the broker's consumers: a place in one subscription of one partition.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anymq_core::{Lease, Result};
use pulsar::{
    SubType,
    proto::{
        BaseCommand, CommandCloseConsumer, CommandConsumerStats, CommandFlow, CommandGetLastMessageId,
        CommandSubscribe, CommandUnsubscribe, KeySharedMeta, MessageIdData,
        command_subscribe::InitialPosition,
    },
};
use tokio::sync::mpsc;

use crate::{
    cluster::{Cluster, Role},
    connection::{Connection, Event, Listener},
    error,
    transport::command,
};

/// Which subscription to attach to, and how. It is created if it is missing.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub(crate) name: String,
    pub(crate) kind: SubType,
    pub(crate) durable: bool,
    pub(crate) from_earliest: bool,
    /// For a non-durable one: the ledger and the entry at or after which it starts.
    pub(crate) after: Option<(u64, u64)>,
    pub(crate) creates_topic: bool,
}

impl Subscription {
    pub(crate) fn durable(name: &str, kind: SubType) -> Self {
        Self {
            name: name.into(),
            kind,
            durable: true,
            from_earliest: false,
            after: None,
            creates_topic: true,
        }
    }

    /// One that nobody shares, and that goes with its consumer.
    pub(crate) fn private(kind: SubType) -> Self {
        Self { durable: false, ..Self::durable(&format!("anymq-{}", uuid::Uuid::new_v4().simple()), kind) }
    }

    pub(crate) fn of_existing_topic(self) -> Self {
        Self { creates_topic: false, ..self }
    }
}

/// It gets nothing before [`permit`](Self::permit). Dropping it gives back what it has not acked.
pub(crate) struct Attachment {
    connection: Arc<Connection>,
    partition: String,
    consumer_id: u64,
    lease: Lease,
    left: AtomicBool,
}

impl Attachment {
    /// Attaches without a way to receive.
    pub(crate) async fn idle(cluster: &Cluster, partition: &str, to: &Subscription) -> Result<Self> {
        Self::open(cluster, partition, to, 0, mpsc::unbounded_channel().0).await
    }

    pub(crate) async fn open(
        cluster: &Cluster,
        partition: &str,
        to: &Subscription,
        index: usize,
        events: mpsc::UnboundedSender<Event>,
    ) -> Result<Self> {
        let attach = async {
            let connection = cluster.owner(partition, Role::Consume).await?;
            let (consumer_id, lease) = (connection.new_id(), Lease::new());
            connection.add_consumer(consumer_id, Listener { index, events, lease: lease.clone() })?;
            let attachment = Self {
                connection,
                partition: partition.into(),
                consumer_id,
                lease,
                left: AtomicBool::new(false),
            };
            let start = if to.from_earliest { InitialPosition::Earliest } else { InitialPosition::Latest };
            let subscribe = |request_id| {
                command!(Subscribe, subscribe: CommandSubscribe {
                    topic: partition.into(),
                    subscription: to.name.clone(),
                    sub_type: to.kind.into(),
                    consumer_id,
                    request_id,
                    // Key_Shared places a member by its name, so each has its own.
                    consumer_name: Some(format!("{}-{:08x}", cluster.config.client_name, fastrand::u32(..))),
                    durable: Some(to.durable),
                    initial_position: Some(start.into()),
                    start_message_id: to.after.map(|(ledger_id, entry_id)| {
                        MessageIdData { ledger_id, entry_id, ..Default::default() }
                    }),
                    force_topic_creation: Some(to.creates_topic),
                    key_shared_meta: (to.kind == SubType::KeyShared).then(KeySharedMeta::default),
                    ..Default::default()
                })
            };
            attachment.connection.request(subscribe, |answer| answer.success).await?;
            Ok(attachment)
        };
        attach.await.map_err(|error: anymq_core::Error| {
            error.context(format_args!("cannot subscribe to {partition} as {:?}", to.name))
        })
    }

    pub(crate) fn partition(&self) -> &str {
        &self.partition
    }

    /// Revoked when the broker takes back what it has delivered.
    pub(crate) fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Lets the broker send this many more messages.
    pub(crate) fn permit(&self, message_permits: u32) {
        self.connection
            .tell(command!(Flow, flow: CommandFlow { consumer_id: self.consumer_id, message_permits }));
    }

    pub(crate) fn ack(&self, id: MessageIdData) {
        self.connection.ack(self.consumer_id, id);
    }

    /// How many entries the subscription has not acked.
    pub(crate) async fn backlog(&self) -> Result<u64> {
        let ask = |request_id| {
            let ask = CommandConsumerStats { request_id, consumer_id: self.consumer_id };
            command!(ConsumerStats, consumer_stats: ask)
        };
        let stats = self.connection.request(ask, |answer| answer.consumer_stats_response).await?;
        stats.msg_backlog.ok_or_else(|| error::refused(stats.error_code(), stats.error_message()))
    }

    /// The ledger and the entry up to which all is acked, if the broker says, and those that were written last.
    pub(crate) async fn range(&self) -> Result<(Option<(u64, u64)>, (u64, u64))> {
        let ask = |request_id| {
            let ask = CommandGetLastMessageId { request_id, consumer_id: self.consumer_id };
            command!(GetLastMessageId, get_last_message_id: ask)
        };
        let answer = self.connection.request(ask, |answer| answer.get_last_message_id_response).await?;
        let position = |id: MessageIdData| (id.ledger_id, id.entry_id);
        Ok((answer.consumer_mark_delete_position.map(position), position(answer.last_message_id)))
    }

    /// Leaves. The broker has every earlier ack when this succeeds.
    pub(crate) async fn close(&self) -> Result<()> {
        self.leave(|request_id| self.farewell(request_id)).await
    }

    /// Deletes the subscription.
    pub(crate) async fn unsubscribe(&self) -> Result<()> {
        let consumer_id = self.consumer_id;
        self.leave(
            |request_id| command!(Unsubscribe, unsubscribe: CommandUnsubscribe { consumer_id, request_id }),
        )
        .await
    }

    async fn leave(&self, how: impl FnOnce(u64) -> BaseCommand) -> Result<()> {
        if !self.left.load(Relaxed) {
            self.connection.request(how, |answer| answer.success).await?;
            self.left.store(true, Relaxed);
        }
        Ok(())
    }

    fn farewell(&self, request_id: u64) -> BaseCommand {
        command!(CloseConsumer, close_consumer: CommandCloseConsumer { consumer_id: self.consumer_id, request_id })
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.connection.remove(self.consumer_id);
        if !*self.left.get_mut() {
            self.connection.tell(self.farewell(self.connection.new_id()));
        }
    }
}
