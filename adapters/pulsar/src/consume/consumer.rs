//! The `Consumer`: receiving from every partition of a topic, and acking.
//!
//! The connections' tasks put entries into a channel, and `receive` unpacks them.
//!
//! - The broker sends only what it has permits for, and permits are renewed as messages are handed out. That bounds
//!   the channel in messages. The channel drops what goes beyond its bytes. After the messages that were kept, `receive` asks
//!   the broker for those again. In an ordered group later ones could overtake them, so there it gives `QueueFull`.
//! - `receive` holds the buffer's lock while it waits. `ack` and `set_window` take only locks that are never held across
//!   an `await`, so they never wait for a message.
//! - A subscriber attaches again to a partition that it has lost (`upkeep`). The new consumer gets no permits until `receive`
//!   has taken it, so each entry in the channel belongs to its partition's present consumer, or comes before the news of a loss.
//! - Once the last partition is lost, or any of a browser's, `receive` fails, and the engine subscribes again.

use std::{
    collections::{BTreeMap, VecDeque},
    future::pending,
    sync::Arc,
    time::Duration,
};

use anymq_core::{
    Consumer, Error, ErrorKind, GroupSpec, Inbound, QueueMessage, Result, Token,
    adapter::{self, WindowFallback},
    async_trait,
};
use futures::FutureExt;
use parking_lot::Mutex;
use pulsar::proto::MessageIdData;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::{
    browse_end::BrowseEnd,
    chunks::{self, Chunk, Chunks},
    expiry,
    permits::Permits,
    unacked::{Unacked, is_unacked},
    upkeep::{Attached, Upkeep},
};
use crate::{
    admin,
    connection::{Cluster, TopicConsumer},
    error,
    protocol::{
        connection::{Deliveries, Delivery, Lost},
        entry,
    },
};

/// One `receive` takes no further message once it has this many bytes.
const MAX_BATCH_BYTES: usize = 4 << 20;

/// How often a member has the broker look for the messages that it has set aside for a member without permits. Pulsar 4.2 can
/// forget those when that member leaves, until the next message or permit comes.
const WAKE_INTERVAL: Duration = Duration::from_secs(2);

/// How often a browser checks whether the entries that it waits for are still there.
const END_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Mode {
    /// Receives without end, for a group.
    Member,
    /// The same without a group.
    Broadcast,
    /// Receives up to an end in each partition.
    Browse(Vec<BrowseEnd>),
}

impl Mode {
    fn has_ended(&self) -> bool {
        match self {
            Self::Member | Self::Broadcast => false,
            Self::Browse(ends) => ends.iter().all(BrowseEnd::is_reached),
        }
    }

    /// When to turn to the broker next about what it does not announce.
    fn next_check(&self) -> Option<Instant> {
        match self {
            Self::Member => Some(adapter::next_check(WAKE_INTERVAL)),
            Self::Broadcast => None,
            Self::Browse(_) => Some(Instant::now() + END_CHECK_INTERVAL),
        }
    }
}

pub(crate) struct PulsarConsumer {
    attached: Arc<TopicConsumer>,
    /// For a subscriber of a partitioned topic.
    upkeep: Option<Upkeep>,
    /// For a member: keeps its group's idle subscriptions from expiring, and looks for messages that have.
    renewals: Option<AbortOnDropHandle<()>>,
    permits: Mutex<Permits>,
    fallback: WindowFallback,
    unacked: Mutex<Unacked>,
    buffer: tokio::sync::Mutex<ReceiveBuffer>,
}

/// The state that only `receive` uses.
struct ReceiveBuffer {
    deliveries: Deliveries,
    ready: VecDeque<Ready>,
    ready_bytes: usize,
    /// By partition, the entries to ask for again.
    dropped: BTreeMap<usize, Vec<MessageIdData>>,
    chunks: Chunks,
    is_ordered_group: bool,
    has_seen_mixed_keys: bool,
    mode: Mode,
    next_check: Option<Instant>,
    failure: Option<Error>,
}

/// An unpacked message.
struct Ready {
    inbound: Inbound,
    partition: usize,
    bytes: usize,
}

impl ReceiveBuffer {
    fn push(&mut self, partition: usize, message: QueueMessage, token: Token) {
        let bytes = message.body().len() + message.header_bytes();
        self.ready_bytes += bytes;
        self.ready.push_back(Ready { inbound: Inbound::new(message, token), partition, bytes });
    }
}

impl PulsarConsumer {
    /// Gives the broker its first permits.
    pub(super) fn start(
        cluster: &Arc<Cluster>,
        attached: TopicConsumer,
        deliveries: Deliveries,
        spec: &GroupSpec,
        mode: Mode,
    ) -> Self {
        let permits = Permits::new(spec, attached.partitions().len()).into();
        let needs_upkeep = !matches!(mode, Mode::Browse(_)) && attached.is_partitioned();
        let upkeep = needs_upkeep.then(|| Upkeep::start(cluster, &attached));
        let attached = Arc::new(attached);
        let renewals = matches!(mode, Mode::Member).then(|| {
            let keeping = admin::keep_idle_subscriptions(cluster.clone(), spec.clone());
            let watching = expiry::report_expiry(Arc::downgrade(&attached), spec.clone());
            AbortOnDropHandle::new(cluster.io.spawn(async { _ = tokio::join!(keeping, watching) }))
        });
        let buffer = ReceiveBuffer {
            deliveries,
            ready: VecDeque::new(),
            ready_bytes: 0,
            dropped: BTreeMap::new(),
            chunks: Chunks::default(),
            has_seen_mixed_keys: false,
            is_ordered_group: spec.ordered() && spec.group().is_some(),
            next_check: mode.next_check(),
            mode,
            failure: None,
        };
        let consumer = Self {
            attached,
            upkeep,
            renewals,
            permits,
            fallback: WindowFallback::new(spec),
            unacked: Unacked::new(spec.read_only()).into(),
            buffer: buffer.into(),
        };
        consumer.renew(&mut consumer.permits.lock());
        consumer
    }

    fn renew(&self, permits: &mut Permits) {
        for (partition, count) in permits.renew() {
            self.attached.partition(partition).permit(count);
        }
    }

    fn accept(&self, buffer: &mut ReceiveBuffer, received: Result<Delivery, Lost>) {
        match received {
            Ok(delivery) if !delivery.is_dropped => self.unpack(buffer, delivery),
            Ok(_) if buffer.is_ordered_group => {
                let text = "Pulsar has sent more than `limits.prefetch_bytes`; the rest will come again";
                buffer.failure.get_or_insert_with(|| Error::new(ErrorKind::QueueFull, text));
            }
            Ok(dropped) => {
                self.permits.lock().spend(dropped.partition, dropped.message_count());
                buffer.dropped.entry(dropped.partition).or_default().push(dropped.id);
            }
            Err(lost) => self.lose_partition(buffer, lost),
        }
    }

    /// Forgets what the partition has delivered, since the broker delivers it again.
    fn lose_partition(&self, buffer: &mut ReceiveBuffer, lost: Lost) {
        let partition = lost.partition;
        let Some(upkeep) = &self.upkeep else {
            buffer.failure = Some(lost.why);
            return;
        };
        if !self.attached.partition(partition).lease().is_revoked() {
            // It was a try at attaching that failed, and a later one has succeeded.
            return;
        }
        if let Err(failure) = upkeep.attach_again(&self.attached, lost) {
            buffer.failure = Some(failure);
        }
        self.unacked.lock().forget(partition);
        buffer.ready.retain(|ready| ready.partition != partition);
        buffer.ready_bytes = buffer.ready.iter().map(|ready| ready.bytes).sum();
        buffer.dropped.remove(&partition);
        buffer.chunks.forget(partition);
        if buffer.dropped.is_empty() && !buffer.is_ordered_group {
            buffer.deliveries.stop_dropping();
        }
    }

    fn regain_partition(&self, buffer: &mut ReceiveBuffer, attached: Attached) {
        let (partition, consumer) = match attached {
            Ok(attached) => attached,
            Err(failure) => return buffer.failure = Some(failure),
        };
        let is_lost_again = consumer.lease().is_revoked();
        let mut permits = self.permits.lock();
        self.attached.replace(partition, consumer);
        permits.reset(partition);
        self.renew(&mut permits);
        drop(permits);
        if is_lost_again {
            self.lose_partition(
                buffer,
                Lost { partition, why: error::unavailable("Pulsar closed the consumer again") },
            );
        }
    }

    async fn next_upkeep(&self) -> Attached {
        match &self.upkeep {
            Some(upkeep) => upkeep.next().await,
            None => pending().await,
        }
    }

    fn ask_for_dropped(&self, buffer: &mut ReceiveBuffer) {
        buffer.deliveries.stop_dropping();
        for (partition, ids) in std::mem::take(&mut buffer.dropped) {
            self.attached.partition(partition).redeliver(ids);
        }
        self.renew(&mut self.permits.lock());
    }

    /// Makes an entry's messages ready, but for those that were acked before.
    fn unpack(&self, buffer: &mut ReceiveBuffer, delivery: Delivery) {
        if let Mode::Browse(ends) = &mut buffer.mode
            && !ends[delivery.partition].admit(delivery.position())
        {
            return;
        }
        let permits = delivery.message_count();
        let Delivery { partition, id, ack_set, payload, .. } = delivery;
        if chunks::is_joinable(&payload.metadata) {
            let position = self.unacked.lock().add(partition, &id, 1, &[]);
            return self.add_chunk(buffer, Chunk { partition, id, payload, position });
        }
        let messages = entry::unpack(&id, payload);
        let count = messages.len();
        if buffer.is_ordered_group
            && !buffer.has_seen_mixed_keys
            && messages.iter().any(|message| message.key() != messages[0].key())
        {
            buffer.has_seen_mixed_keys = true;
            tracing::warn!(
                topic = self.attached.topic(),
                "a producer puts several keys in one batch, so a key can reach two members at once; have it batch by key"
            );
        }
        if count == 1 && permits > 1 {
            // A batch that stayed packed is handed out as one message, but has used a permit for each that it holds.
            self.permits.lock().spend(partition, permits - 1);
        }
        let first_position = self.unacked.lock().add(partition, &id, count, &ack_set);
        let lease = self.attached.partition(partition).lease().clone();
        for (index, message) in messages.into_iter().enumerate() {
            if is_unacked(&ack_set, count, index) {
                buffer.push(partition, message, lease.token(first_position + index as u64));
            }
        }
    }

    fn add_chunk(&self, buffer: &mut ReceiveBuffer, chunk: Chunk) {
        let partition = chunk.partition;
        if let Some((whole, others)) = buffer.chunks.add(chunk) {
            self.unacked.lock().join(whole.position, others);
            return self.make_ready(buffer, vec![whole]);
        }
        // The next chunk needs a permit, although no message was handed out.
        let mut permits = self.permits.lock();
        permits.spend(partition, 1);
        self.renew(&mut permits);
        drop(permits);
        buffer.next_check.get_or_insert_with(|| Instant::now() + WAKE_INTERVAL);
        if buffer.chunks.is_overfull() {
            let all = buffer.chunks.take_all();
            self.make_ready(buffer, all);
        }
    }

    /// Each is a message that was joined, or a chunk that comes as it is stored.
    fn make_ready(&self, buffer: &mut ReceiveBuffer, chunks: Vec<Chunk>) {
        for Chunk { partition, id, mut payload, position } in chunks {
            // A producer that chunks does not batch.
            payload.metadata.num_messages_in_batch = None;
            let token = self.attached.partition(partition).lease().token(position);
            buffer.push(partition, entry::unpack(&id, payload).remove(0), token);
        }
    }

    /// Takes up to `max` ready messages, and renews the permits.
    fn hand_out(&self, buffer: &mut ReceiveBuffer, max: usize) -> Vec<Inbound> {
        let mut permits = self.permits.lock();
        let mut messages = Vec::with_capacity(max.min(buffer.ready.len()));
        let mut batch_bytes = 0;
        while messages.len() < max
            && batch_bytes < MAX_BATCH_BYTES
            && let Some(Ready { inbound, partition, bytes }) = buffer.ready.pop_front()
        {
            permits.note_message(partition, bytes);
            batch_bytes += bytes;
            messages.push(inbound);
        }
        buffer.ready_bytes -= batch_bytes;
        if !buffer.deliveries.is_dropping() {
            self.renew(&mut permits);
        }
        messages
    }

    /// Ends the partitions whose whole backlog this consumer holds. Entries can leave a backlog without being
    /// delivered: expired ones, and transactions' markers.
    async fn check_ends(&self, ends: &mut [BrowseEnd]) -> Result<()> {
        for (index, end) in ends.iter_mut().enumerate() {
            if end.is_reached() {
                continue;
            }
            let backlog = self.attached.partition(index).backlog().await?;
            if backlog <= self.unacked.lock().count(index) {
                end.mark_reached();
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Consumer for PulsarConsumer {
    async fn receive(&self, max: usize) -> Result<Vec<Inbound>> {
        self.fallback.apply(self);
        let buffer = &mut *self.buffer.lock().await;
        loop {
            if buffer.next_check.is_some_and(|at| at <= Instant::now()) {
                match &mut buffer.mode {
                    // Boxed, so that this large and rare future is no part of every receive's future.
                    Mode::Browse(ends) => Box::pin(self.check_ends(ends)).await?,
                    Mode::Member => {
                        self.attached.partitions().iter().for_each(|partition| partition.wake_dispatcher())
                    }
                    Mode::Broadcast => {}
                }
                let abandoned = buffer.chunks.take_abandoned();
                self.make_ready(buffer, abandoned);
                let chunk_check = (!buffer.chunks.is_empty()).then(|| Instant::now() + WAKE_INTERVAL);
                buffer.next_check = buffer.mode.next_check().or(chunk_check);
            }
            if let Some(attached) = self.next_upkeep().now_or_never() {
                self.regain_partition(buffer, attached);
            }
            while buffer.ready.len() < max
                && buffer.ready_bytes < MAX_BATCH_BYTES
                && let Some(received) = buffer.deliveries.try_recv()
            {
                self.accept(buffer, received);
            }
            if let Some(failure) = &buffer.failure
                && (failure.kind() != ErrorKind::QueueFull || buffer.ready.is_empty())
            {
                return Err(failure.clone());
            }
            if buffer.mode.has_ended() {
                let unfinished = buffer.chunks.take_all();
                self.make_ready(buffer, unfinished);
            }
            if buffer.mode.has_ended() || !buffer.ready.is_empty() {
                return Ok(self.hand_out(buffer, max));
            }
            if !buffer.dropped.is_empty() {
                self.ask_for_dropped(buffer);
            }
            let next_check = buffer.next_check;
            tokio::select! {
                biased;
                received = buffer.deliveries.recv() => self.accept(buffer, received),
                attached = self.next_upkeep() => self.regain_partition(buffer, attached),
                () = async { sleep_until(next_check.unwrap_or_else(Instant::now)).await }, if next_check.is_some() => {}
            }
        }
    }

    fn ack(&self, token: Token) {
        // The lock is held until the ack is queued, so that `close` cannot come in between.
        let mut unacked = self.unacked.lock();
        for position in unacked.take_joined(token.position()).into_iter().chain([token.position()]) {
            if let Some((partition, id)) = unacked.ack(position) {
                self.attached.partition(partition).ack(id);
            }
        }
    }

    fn set_window(&self, messages: usize) {
        self.fallback.note_window();
        let mut permits = self.permits.lock();
        if permits.set_window(messages) {
            self.renew(&mut permits);
        }
    }

    fn stall(&self) -> Option<String> {
        self.upkeep.as_ref()?.stall()
    }

    async fn close(&self) -> Result<()> {
        if let Some(upkeep) = &self.upkeep {
            upkeep.stop();
        }
        if let Some(renewals) = &self.renewals {
            renewals.abort();
        }
        for (partition, id) in self.unacked.lock().drain_partial() {
            self.attached.partition(partition).ack(id);
        }
        self.attached.close().await
    }
}
