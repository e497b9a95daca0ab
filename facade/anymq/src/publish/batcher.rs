//! Gathers concurrent publishes into batches, without a timer.
//!
//! A publish to an idle topic is sent at once, by its own task. Publishes that come while that is in flight wait in the
//! topic's queue, and background tasks take them from there in batches. Both kinds of task are the queue's *senders*. A topic
//! has a queue for each [batch key](anymq_core::MessageQueue::batch_key) in use, which on most backends is one.
//!
//! A partition that fails over must not stop the others. So the publishers in a slow batch are answered one by one, and
//! the batch stops counting as a sender. While nothing at all is confirmed, only a few batches do that at once.
//!
//! # Invariants
//!
//! They hold whenever the lock is free.
//!
//! - A queue exists exactly while it has a sender, so idle topics cost nothing.
//! - A sender has at most one batch in flight. None is started beyond the queue's share of the backend's
//!   [window](anymq_core::Capabilities::publish_window), except beside a publish's own task. One that finds the share
//!   exceeded ends.
//! - No message is stranded. While any waits, its queue has a sender. One that ends, also by being dropped or by a panic of
//!   the backend, starts another if messages wait.
//! - Messages leave a queue in the order in which they came. One that is overdue, or whose publish was dropped, is
//!   left out.
//! - Every waiting publish holds an operation of the connection, so a shutdown waits for it.

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anymq_core::{Outbound, QueueMessage, Receipts, Result, Topic};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    task::unconstrained,
    time::{Instant, timeout, timeout_at},
};

use super::send::{GRACE, send_with_retries, unconfirmed};
use crate::connection::Connection;

/// The most messages in all of a queue's gathered batches that are in flight.
const MAX_IN_FLIGHT: usize = 1024;

/// The most bytes of payload in a batch of several messages. One of large messages then fits a request to Kafka, which
/// takes a million bytes.
const MAX_BATCH_BYTES: usize = 960 << 10;

/// With more queues than this, batches are small already, and batch keys would only split them further.
const MAX_QUEUES_FOR_BATCH_KEYS: usize = 16;

/// From when a batch is slow, and how often it is looked at from then on.
const SLOW_AFTER: Duration = Duration::from_millis(250);

/// How many slow batches may leave the window without a confirmation in between, for each of its places.
const SLOW_BATCHES_PER_PLACE: usize = 4;

/// After this many looks a slow batch leaves the window all the same, since only a new one can show that other partitions work.
const MOST_LOOKS: usize = 8;

pub(super) struct Batcher {
    connection: Arc<Connection>,
    queues: Mutex<Queues>,
    /// How many slow batches have left the window since the last confirmation.
    slow_batches: AtomicUsize,
}

type Queues = HashMap<QueueId, Queue>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct QueueId {
    topic: Topic,
    batch_key: usize,
}

#[derive(Default)]
struct Queue {
    senders: usize,
    /// How many of the senders are about to take a batch.
    ready_senders: usize,
    /// Whether the backend [prefers one batch](anymq_core::MessageQueue::prefers_one_batch), so that its share is one sender.
    is_gathering: bool,
    /// Whether one of the senders is a publish's own task, and the backend's window has room for another beside it.
    may_pass_direct_sender: bool,
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    message: QueueMessage,
    deadline: Instant,
    passes_cap: bool,
    receipt: oneshot::Sender<Result<()>>,
}

/// Who sends a message.
enum Dispatch<'a> {
    /// The publish itself. It counts as one of the queue's senders, unless the backend has no window.
    Direct(QueueMessage, Option<SenderGuard<'a>>),
    /// A background task, which answers here.
    Queued(oneshot::Receiver<Result<()>>),
}

impl Batcher {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        Self { connection, queues: Mutex::default(), slow_batches: AtomicUsize::new(0) }
    }

    /// Sends one message, and waits for its receipt.
    pub(super) async fn send(
        self: &Arc<Self>,
        topic: &Topic,
        message: QueueMessage,
        deadline: Instant,
        passes_cap: bool,
    ) -> Result<()> {
        let id = self.queue_for(topic, &message);
        let receipt = match self.enqueue(&id, message, deadline, passes_cap) {
            Dispatch::Direct(message, mut sender) => {
                let batch = Outbound::new(topic.clone(), vec![message], deadline).with_passes_cap(passes_cap);
                // The box keeps the future of every publish small.
                Box::pin(self.send_batch(batch, &mut sender, &mut [])).await.pop()
            }
            Dispatch::Queued(receipt) => {
                // One task may hold a whole batch of publishes. Under Tokio's budget it would take 128 receipts in a turn,
                // and poll all the others in vain each time.
                let answer = unconstrained(timeout_at(deadline + 2 * GRACE, receipt)).await;
                answer.ok().and_then(Result::ok)
            }
        };
        receipt.unwrap_or_else(|| Err(unconfirmed(topic)))
    }

    fn queue_for(&self, topic: &Topic, message: &QueueMessage) -> QueueId {
        let mut batch_key =
            self.connection.backend.batch_key(topic, message, self.connection.operations_under_way());
        if batch_key != 0 && self.queues.lock().len() > MAX_QUEUES_FOR_BATCH_KEYS {
            batch_key = 0;
        }
        QueueId { topic: topic.clone(), batch_key }
    }

    fn enqueue<'a>(
        self: &'a Arc<Self>,
        id: &'a QueueId,
        message: QueueMessage,
        deadline: Instant,
        passes_cap: bool,
    ) -> Dispatch<'a> {
        let Some(window) = self.connection.capabilities.publish_window() else {
            return Dispatch::Direct(message, None);
        };
        let mut queues = self.queues.lock();
        let share = self.share_of_window(&queues);
        let Some(queue) = queues.get_mut(id) else {
            queues.insert(
                id.clone(),
                Queue { senders: 1, may_pass_direct_sender: window > 1, ..Queue::default() },
            );
            return Dispatch::Direct(message, Some(SenderGuard { batcher: self, id, is_direct: true }));
        };
        let (receipt, answer) = oneshot::channel();
        queue.waiting.push_back(Waiting { message, deadline, passes_cap, receipt });
        self.spawn_sender_if_needed(id, queue, share);
        Dispatch::Queued(answer)
    }

    /// How many senders each queue may have. With a whole window each, many busy topics would send tiny batches.
    fn share_of_window(&self, queues: &Queues) -> usize {
        self.connection.capabilities.publish_window().unwrap_or(1).div_ceil(queues.len().max(1))
    }

    fn spawn_sender_if_needed(self: &Arc<Self>, id: &QueueId, queue: &mut Queue, share: usize) {
        if !queue.waiting.is_empty() && queue.ready_senders == 0 && queue.senders < queue.most_senders(share)
        {
            queue.senders += 1;
            queue.ready_senders += 1;
            self.connection.runtime.spawn(self.clone().run_sender(id.clone()));
        }
    }

    /// Sends batches until nothing waits.
    async fn run_sender(self: Arc<Self>, id: QueueId) {
        loop {
            // The tasks that are ready to run may each be about to publish, and so to fill the batch.
            tokio::task::yield_now().await;
            let batch = self.take_batch(&id);
            let Some(deadline) = batch.iter().map(|waiting| waiting.deadline).max() else { return };
            let passes_cap = batch.iter().any(|waiting| waiting.passes_cap);
            let (messages, mut publishers): (_, Vec<_>) =
                batch.into_iter().map(|waiting| (waiting.message, Some(waiting.receipt))).unzip();
            let batch = Outbound::new(id.topic.clone(), messages, deadline)
                .with_passes_cap(passes_cap)
                .with_load(self.connection.operations_under_way());
            let mut sender = Some(SenderGuard { batcher: &self, id: &id, is_direct: false });
            self.set_gathering(&id, self.connection.backend.prefers_one_batch(&batch));
            let receipts = self.send_batch(batch, &mut sender, &mut publishers).await;
            // The backend did not panic, so this sender goes on, unless its batch has left the window.
            let goes_on = sender.is_some();
            std::mem::forget(sender);

            // This comes first, so that a publisher who is woken and publishes again starts no further sender.
            if goes_on && let Some(queue) = self.queues.lock().get_mut(&id) {
                queue.ready_senders += 1;
            }
            for (publisher, receipt) in publishers.into_iter().zip(receipts) {
                if let Some(publisher) = publisher {
                    _ = publisher.send(receipt);
                }
            }
            if !goes_on {
                return;
            }
        }
    }

    /// Sends a batch. If it is slow, this answers and takes the `publishers` whose messages are confirmed, and may end `sender`.
    async fn send_batch(
        &self,
        batch: Outbound,
        sender: &mut Option<SenderGuard<'_>>,
        publishers: &mut [Option<oneshot::Sender<Result<()>>>],
    ) -> Receipts {
        let confirmations = batch.confirmations().clone();
        let mut sending = pin!(send_with_retries(&self.connection, batch));
        let Some(window) = self.connection.capabilities.publish_window() else { return sending.await };
        let mut looks = 0;
        loop {
            if let Ok(receipts) = timeout(SLOW_AFTER, &mut sending).await {
                if receipts.iter().any(Result::is_ok) {
                    self.slow_batches.store(0, Relaxed);
                }
                return receipts;
            }
            for (index, publisher) in publishers.iter_mut().enumerate() {
                if let Some(publisher) = publisher.take_if(|_| confirmations.contains(index)) {
                    _ = publisher.send(Ok(()));
                    self.slow_batches.store(0, Relaxed);
                }
            }
            looks += 1;
            let may_leave =
                looks >= MOST_LOOKS || self.slow_batches.load(Relaxed) < SLOW_BATCHES_PER_PLACE * window;
            if sender.is_some() && window > 1 && may_leave {
                self.slow_batches.fetch_add(1, Relaxed);
                *sender = None;
            }
        }
    }

    /// A ready sender's next batch. If it is empty, that sender no longer counts, and must end.
    fn take_batch(self: &Arc<Self>, id: &QueueId) -> Vec<Waiting> {
        let mut queues = self.queues.lock();
        let share = self.share_of_window(&queues);
        let Some(queue) = queues.get_mut(id) else { return Vec::new() };
        queue.ready_senders -= 1;
        // The share shrinks when other topics become busy.
        let most = queue.most_senders(share);
        let batch = if queue.senders > most { Vec::new() } else { queue.take(MAX_IN_FLIGHT.div_ceil(most)) };
        if batch.is_empty() {
            self.end_sender(&mut queues, id);
        }
        batch
    }

    /// Notes the backend's answer, and starts a sender for what the last batch has left if there is room for one.
    fn set_gathering(self: &Arc<Self>, id: &QueueId, is_gathering: bool) {
        let mut queues = self.queues.lock();
        let share = self.share_of_window(&queues);
        let Some(queue) = queues.get_mut(id) else { return };
        queue.is_gathering = is_gathering;
        self.spawn_sender_if_needed(id, queue, share);
    }

    fn end_sender(self: &Arc<Self>, queues: &mut Queues, id: &QueueId) {
        let share = self.share_of_window(queues);
        let Some(queue) = queues.get_mut(id) else { return };
        queue.senders -= 1;
        self.spawn_sender_if_needed(id, queue, share);
        if queue.senders == 0 {
            queues.remove(id);
        }
    }
}

impl Queue {
    fn most_senders(&self, share: usize) -> usize {
        let most = if self.is_gathering { 1 } else { share };
        // A program may leave a publish unpolled while it awaits another, so the others do not wait for a direct sender.
        if self.may_pass_direct_sender { most.max(2) } else { most }
    }

    /// The oldest messages that somebody still waits for.
    fn take(&mut self, max_messages: usize) -> Vec<Waiting> {
        let now = Instant::now();
        let mut batch = Vec::with_capacity(max_messages.min(self.waiting.len()));
        let mut bytes = 0;
        while batch.len() < max_messages
            && let Some(next) = self
                .waiting
                .pop_front_if(|next| batch.is_empty() || bytes + next.message.body().len() <= MAX_BATCH_BYTES)
        {
            if next.deadline > now && !next.receipt.is_closed() {
                bytes += next.message.body().len();
                batch.push(next);
            }
        }
        batch
    }
}

/// Ends one of a queue's senders when it is dropped.
struct SenderGuard<'a> {
    batcher: &'a Arc<Batcher>,
    id: &'a QueueId,
    is_direct: bool,
}

impl Drop for SenderGuard<'_> {
    fn drop(&mut self) {
        let mut queues = self.batcher.queues.lock();
        if self.is_direct
            && let Some(queue) = queues.get_mut(self.id)
        {
            queue.may_pass_direct_sender = false;
        }
        self.batcher.end_sender(&mut queues, self.id);
    }
}
