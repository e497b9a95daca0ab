//! A single publish to an idle topic leaves at once. Those that come while others are on their way form batches.

use std::{collections::VecDeque, sync::Arc};

use anymq_core::{Outbound, QueueMessage, Result, Topic};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::oneshot,
    time::{Instant, timeout_at},
};

use super::send::{GRACE, unconfirmed};
use crate::context::Context;

/// The most messages in all of a topic's gathered batches that are in flight, and the most bytes in each.
const IN_FLIGHT: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// The topics that have a batch in flight.
#[derive(Default)]
pub(crate) struct Outboxes(Mutex<HashMap<Topic, Outbox>>);

struct Outbox {
    /// Each has one batch in flight at most. There are no more than the backend's window.
    senders: usize,
    /// The senders that are about to take what waits.
    gathering: usize,
    waiting: VecDeque<Waiting>,
}

struct Waiting {
    message: QueueMessage,
    deadline: Instant,
    passes_cap: bool,
    receipt: oneshot::Sender<Result<()>>,
}

impl Context {
    /// Sends one prepared message.
    pub(crate) async fn send_one(
        self: &Arc<Self>,
        topic: &Topic,
        message: QueueMessage,
        deadline: impl FnOnce() -> Instant,
        passes_cap: impl FnOnce() -> bool,
    ) -> Result<()> {
        if !self.operations.is_closed() && self.backend.try_publish(topic, &message) {
            return Ok(());
        }
        let (_operation, deadline, passes_cap) = (self.begin()?, deadline(), passes_cap());
        let confirmed = match self.line_up(topic, &message, deadline, passes_cap) {
            Ok(confirmed) => timeout_at(deadline + 2 * GRACE, confirmed).await.ok().and_then(Result::ok),
            Err(_turn) => {
                let batch = Outbound::new(topic.clone(), vec![message], deadline).with_passes_cap(passes_cap);
                Box::pin(self.send_admitted(batch)).await.pop()
            }
        };
        confirmed.unwrap_or_else(|| Err(unconfirmed(topic)))
    }

    /// Leaves the message to a sender, or else lets the caller send it.
    fn line_up<'a>(
        self: &'a Arc<Self>,
        topic: &'a Topic,
        message: &QueueMessage,
        deadline: Instant,
        passes_cap: bool,
    ) -> Result<oneshot::Receiver<Result<()>>, Option<Turn<'a>>> {
        if self.capabilities.publish_window().is_none() {
            return Err(None);
        }
        let mut outboxes = self.outboxes.0.lock();
        let window = self.window(&outboxes);
        let Some(outbox) = outboxes.get_mut(topic) else {
            outboxes.insert(topic.clone(), Outbox { senders: 1, gathering: 0, waiting: VecDeque::new() });
            return Err(Some(Turn { cx: self, topic }));
        };
        let (receipt, confirmed) = oneshot::channel();
        outbox.waiting.push_back(Waiting { message: message.clone(), deadline, passes_cap, receipt });
        self.staff(topic, outbox, window);
        Ok(confirmed)
    }

    /// A topic's share of the backend's window. With a whole one each, many busy topics would send tiny batches.
    fn window(&self, busy: &HashMap<Topic, Outbox>) -> usize {
        self.capabilities.publish_window().unwrap_or(1).div_ceil(busy.len().max(1))
    }

    /// Starts a sender for what waits, if none is about to take it and the window has room.
    fn staff(self: &Arc<Self>, topic: &Topic, outbox: &mut Outbox, window: usize) {
        if !outbox.waiting.is_empty() && outbox.gathering == 0 && outbox.senders < window {
            outbox.senders += 1;
            outbox.gathering += 1;
            self.runtime.spawn(self.clone().keep_sending(topic.clone()));
        }
    }

    /// Sends batches until nothing waits.
    async fn keep_sending(self: Arc<Self>, topic: Topic) {
        loop {
            // The tasks that are ready to run may each be about to publish.
            tokio::task::yield_now().await;
            let Some(batch) = self.gather(&topic) else { return };
            let deadline = batch.iter().map(|waiting| waiting.deadline).max().unwrap_or_else(Instant::now);
            let passes_cap = batch.iter().any(|waiting| waiting.passes_cap);
            let (messages, waiters): (_, Vec<_>) =
                batch.into_iter().map(|waiting| (waiting.message, waiting.receipt)).unzip();
            let batch = Outbound::new(topic.clone(), messages, deadline).with_passes_cap(passes_cap);
            let receipts = self.send_admitted(batch).await;
            self.outboxes.0.lock().get_mut(&topic).into_iter().for_each(|outbox| outbox.gathering += 1);
            for (waiter, receipt) in waiters.into_iter().zip(receipts) {
                _ = waiter.send(receipt);
            }
        }
    }

    /// The next batch, or nothing, which ends the sender.
    fn gather(self: &Arc<Self>, topic: &Topic) -> Option<Vec<Waiting>> {
        let mut outboxes = self.outboxes.0.lock();
        let (window, outbox) = (self.window(&outboxes), outboxes.get_mut(topic)?);
        outbox.gathering -= 1;
        // A sender ends if the topic's share has shrunk.
        let most = if outbox.senders > window { 0 } else { IN_FLIGHT.div_ceil(window) };
        let now = Instant::now();
        let (mut batch, mut bytes) = (Vec::with_capacity(most.min(outbox.waiting.len())), 0);
        while batch.len() < most
            && bytes < BATCH_BYTES
            && let Some(next) = outbox.waiting.pop_front()
        {
            if next.deadline > now && !next.receipt.is_closed() {
                bytes += next.message.body().len();
                batch.push(next);
            }
        }
        self.hand_over(&mut outboxes, topic, batch.is_empty());
        (!batch.is_empty()).then_some(batch)
    }

    /// Sees to it that another sender takes what is left. This one `ends`, or is busy for now.
    fn hand_over(self: &Arc<Self>, outboxes: &mut HashMap<Topic, Outbox>, topic: &Topic, ends: bool) {
        let (window, Some(outbox)) = (self.window(outboxes), outboxes.get_mut(topic)) else { return };
        outbox.senders -= usize::from(ends);
        self.staff(topic, outbox, window);
        if outbox.senders == 0 {
            outboxes.remove(topic);
        }
    }
}

/// The place among a topic's senders of a publish that sends itself, until it ends or is dropped.
struct Turn<'a> {
    cx: &'a Arc<Context>,
    topic: &'a Topic,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.cx.hand_over(&mut self.cx.outboxes.0.lock(), self.topic, true);
    }
}
