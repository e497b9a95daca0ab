//! A consumer, as the broker knows it: it is attached to one subscription of one partition.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anymq_core::{Lease, Result};
use pulsar::{
    SubType,
    proto::{
        BaseCommand, CommandCloseConsumer, CommandConsumerStats, CommandConsumerStatsResponse, CommandFlow,
        CommandGetLastMessageId, CommandRedeliverUnacknowledgedMessages, CommandSeek, CommandSubscribe,
        CommandUnsubscribe, KeySharedMeta, MessageIdData, command_subscribe::InitialPosition,
    },
};

use super::{
    command::command,
    connection::{Connection, Listener, Position},
};
use crate::error;

/// Which subscription to attach to, and how. It is created if it is missing.
#[derive(Clone)]
pub(crate) struct Subscription {
    pub(crate) name: String,
    pub(crate) kind: SubType,
    /// For Key_Shared. All consumers of a subscription must agree on it.
    pub(crate) allows_out_of_order: bool,
    /// Whether to take the other value of that, if the subscription's consumers have it.
    pub(crate) takes_either_order: bool,
    pub(crate) durable: bool,
    pub(crate) from_earliest: bool,
    /// A non-durable subscription starts at this entry, or just after it.
    pub(crate) start: Option<Position>,
    pub(crate) creates_topic: bool,
    /// Entries that would take the buffer of a topic's consumers beyond this are dropped, unacked.
    pub(crate) max_buffered_bytes: Option<usize>,
}

impl Subscription {
    pub(crate) fn durable(name: &str, kind: SubType) -> Self {
        Self {
            name: name.into(),
            kind,
            allows_out_of_order: false,
            takes_either_order: false,
            durable: true,
            from_earliest: false,
            start: None,
            creates_topic: true,
            max_buffered_bytes: None,
        }
    }

    /// One with a new name, which the broker deletes when its consumer leaves.
    pub(crate) fn private(kind: SubType) -> Self {
        Self { durable: false, ..Self::durable(&format!("anymq-{}", uuid::Uuid::new_v4().simple()), kind) }
    }

    /// Makes attaching fail if the topic is missing.
    pub(crate) fn of_existing_topic(self) -> Self {
        Self { creates_topic: false, ..self }
    }
}

/// Where a subscription's backlog begins and ends.
#[derive(Clone, Copy)]
pub(crate) struct BacklogRange {
    /// Every entry up to this one is acked. Not every broker tells it.
    pub(crate) acked: Option<Position>,
    /// The entry that was written last.
    pub(crate) last: Position,
}

/// It gets nothing before [`permit`](Self::permit).
///
/// Dropping it closes the consumer, which gives back what it has not acked. That holds while it is being attached too,
/// so a subscribe that is given up leaves no member behind.
pub(crate) struct PartitionConsumer {
    connection: Arc<Connection>,
    partition: String,
    id: u64,
    lease: Lease,
    is_detached: AtomicBool,
}

impl PartitionConsumer {
    /// `connection` leads to the broker that serves the partition.
    pub(crate) async fn attach(
        connection: Arc<Connection>,
        partition: &str,
        subscription: &Subscription,
        client_name: &str,
        listener: Listener,
    ) -> Result<Self> {
        let id = connection.new_id();
        let lease = listener.lease.clone();
        connection.add_consumer(id, listener)?;
        let consumer =
            Self { connection, partition: partition.into(), id, lease, is_detached: AtomicBool::new(false) };
        let initial_position =
            if subscription.from_earliest { InitialPosition::Earliest } else { InitialPosition::Latest };
        let build = |request_id| {
            command!(Subscribe, subscribe: CommandSubscribe {
                topic: partition.into(),
                subscription: subscription.name.clone(),
                sub_type: subscription.kind.into(),
                consumer_id: id,
                request_id,
                // Key_Shared assigns keys to a member by its name, so each needs its own.
                consumer_name: Some(format!("{client_name}-{:08x}", fastrand::u32(..))),
                durable: Some(subscription.durable),
                initial_position: Some(initial_position.into()),
                start_message_id: subscription.start.map(|start| {
                    MessageIdData { ledger_id: start.ledger, entry_id: start.entry, ..Default::default() }
                }),
                force_topic_creation: Some(subscription.creates_topic),
                key_shared_meta: (subscription.kind == SubType::KeyShared).then(|| KeySharedMeta {
                    allow_out_of_order_delivery: subscription.allows_out_of_order.then_some(true),
                    ..Default::default()
                }),
                ..Default::default()
            })
        };
        consumer.connection.request(build, |answer| answer.success).await?;
        Ok(consumer)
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
        let flow = CommandFlow { consumer_id: self.id, message_permits };
        self.connection.send_command(command!(Flow, flow: flow));
    }

    /// Has the broker send these unacked entries again.
    pub(crate) fn redeliver(&self, message_ids: Vec<MessageIdData>) {
        let request = CommandRedeliverUnacknowledgedMessages {
            consumer_id: self.id,
            message_ids,
            ..Default::default()
        };
        self.connection.send_command(
            command!(RedeliverUnacknowledgedMessages, redeliver_unacknowledged_messages: request),
        );
    }

    /// Has the broker of a shared subscription look for messages to send, by asking again for an entry that does not exist.
    pub(crate) fn wake_dispatcher(&self) {
        self.redeliver(vec![MessageIdData { ledger_id: i64::MAX as u64, ..Default::default() }]);
    }

    pub(crate) fn ack(&self, id: MessageIdData) {
        self.connection.ack(self.id, id);
    }

    /// How many entries the subscription has not acked.
    pub(crate) async fn backlog(&self) -> Result<u64> {
        let stats = self.stats().await?;
        stats.msg_backlog.ok_or_else(|| error::refused(stats.error_code(), stats.error_message()))
    }

    /// Whether the topic's TTL took entries from the subscription in the broker's last period of statistics.
    pub(crate) async fn has_expired_entries(&self) -> Result<bool> {
        Ok(self.stats().await?.msg_rate_expired() > 0.0)
    }

    async fn stats(&self) -> Result<CommandConsumerStatsResponse> {
        let build = |request_id| {
            let query = CommandConsumerStats { request_id, consumer_id: self.id };
            command!(ConsumerStats, consumer_stats: query)
        };
        self.connection.request(build, |answer| answer.consumer_stats_response).await
    }

    pub(crate) async fn backlog_range(&self) -> Result<BacklogRange> {
        let build = |request_id| {
            let query = CommandGetLastMessageId { request_id, consumer_id: self.id };
            command!(GetLastMessageId, get_last_message_id: query)
        };
        let answer = self.connection.request(build, |answer| answer.get_last_message_id_response).await?;
        Ok(BacklogRange {
            acked: answer.consumer_mark_delete_position.as_ref().map(Position::of),
            last: Position::of(&answer.last_message_id),
        })
    }

    /// Leaves the subscription. The broker has every earlier ack when this succeeds.
    pub(crate) async fn close(&self) -> Result<()> {
        self.detach(|request_id| self.close_command(request_id)).await
    }

    /// Moves the subscription. The broker closes this consumer for that.
    pub(crate) async fn seek(&self, to: anymq_core::Position) -> Result<()> {
        use anymq_core::Position::{At, Earliest, Latest};
        let entry = |number: i64| {
            Some(MessageIdData { ledger_id: number as u64, entry_id: number as u64, ..Default::default() })
        };
        let (message_id, message_publish_time) = match to {
            Earliest => (entry(-1), None),
            Latest => (entry(i64::MAX), None),
            At(time) => (None, Some(time)),
        };
        let seek =
            |request_id| CommandSeek { consumer_id: self.id, request_id, message_id, message_publish_time };
        self.connection
            .request(|request_id| command!(Seek, seek: seek(request_id)), |answer| answer.success)
            .await?;
        Ok(())
    }

    /// Deletes the subscription.
    pub(crate) async fn unsubscribe(&self) -> Result<()> {
        let build = |request_id| {
            let unsubscribe = CommandUnsubscribe { consumer_id: self.id, request_id };
            command!(Unsubscribe, unsubscribe: unsubscribe)
        };
        self.detach(build).await
    }

    async fn detach(&self, build: impl FnOnce(u64) -> BaseCommand) -> Result<()> {
        if !self.is_detached.load(Relaxed) {
            self.connection.request(build, |answer| answer.success).await?;
            self.is_detached.store(true, Relaxed);
        }
        Ok(())
    }

    fn close_command(&self, request_id: u64) -> BaseCommand {
        command!(CloseConsumer, close_consumer: CommandCloseConsumer { consumer_id: self.id, request_id })
    }
}

impl Drop for PartitionConsumer {
    fn drop(&mut self) {
        self.connection.remove_consumer(self.id);
        if !*self.is_detached.get_mut() {
            self.connection.send_command(self.close_command(self.connection.new_id()));
        }
    }
}
