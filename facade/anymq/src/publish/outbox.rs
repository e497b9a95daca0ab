//! Single publishes leave at once while the broker keeps up, and are gathered into batches when it does not.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use anymq_core::{Outbound, QueueMessage, Result, Topic};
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

#[derive(Default)]
struct Outbox {
    in_flight: usize,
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
        deadline: Instant,
        passes_cap: bool,
    ) -> Result<()> {
        let _operation = self.begin()?;
        let mut _turn = None;
        if let Some(window) = self.capabilities.publish_window() {
            let queued = {
                let mut outboxes = self.outboxes.0.lock();
                let outbox = outboxes.entry(topic.clone()).or_default();
                if outbox.in_flight < window {
                    outbox.in_flight += 1;
                    None
                } else {
                    let (receipt, confirmed) = oneshot::channel();
                    outbox.waiting.push_back(Waiting {
                        message: message.clone(),
                        deadline,
                        passes_cap,
                        receipt,
                    });
                    Some(confirmed)
                }
            };
            match queued {
                Some(confirmed) => {
                    let receipt = timeout_at(deadline + 2 * GRACE, confirmed).await;
                    return receipt.ok().and_then(Result::ok).unwrap_or_else(|| Err(unconfirmed(topic)));
                }
                None => _turn = Some(Turn { cx: self, topic }),
            }
        }
        let batch = Outbound::new(topic.clone(), vec![message], deadline).with_passes_cap(passes_cap);
        self.send_admitted(batch).await.pop().unwrap_or_else(|| Err(unconfirmed(topic)))
    }

    /// The next batch, or nothing, which ends the turn.
    fn gather(&self, topic: &Topic) -> Option<Vec<Waiting>> {
        let mut outboxes = self.outboxes.0.lock();
        let outbox = outboxes.get_mut(topic)?;
        let (mut batch, mut bytes, now) = (Vec::new(), 0, Instant::now());
        let most = IN_FLIGHT.div_ceil(self.capabilities.publish_window().unwrap_or(1));
        while batch.len() < most
            && bytes < BATCH_BYTES
            && let Some(next) = outbox.waiting.pop_front()
        {
            if next.deadline > now && !next.receipt.is_closed() {
                bytes += next.message.body().len();
                batch.push(next);
            }
        }
        if !batch.is_empty() {
            return Some(batch);
        }
        outbox.in_flight -= 1;
        if outbox.in_flight == 0 {
            outboxes.remove(topic);
        }
        None
    }

    async fn flush(self: Arc<Self>, topic: Topic, first: Vec<Waiting>) {
        let mut next = Some(first);
        while let Some(batch) = next {
            let deadline = batch.iter().map(|waiting| waiting.deadline).max().unwrap_or_else(Instant::now);
            let passes_cap = batch.iter().any(|waiting| waiting.passes_cap);
            let (messages, waiters): (_, Vec<_>) =
                batch.into_iter().map(|waiting| (waiting.message, waiting.receipt)).unzip();
            let receipts = self
                .send_admitted(Outbound::new(topic.clone(), messages, deadline).with_passes_cap(passes_cap))
                .await;
            for (waiter, receipt) in waiters.into_iter().zip(receipts) {
                _ = waiter.send(receipt);
            }
            next = self.gather(&topic);
        }
    }
}

/// One of a topic's places in flight. When its publish ends or is dropped, it passes to what has gathered meanwhile.
struct Turn<'a> {
    cx: &'a Arc<Context>,
    topic: &'a Topic,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(batch) = self.cx.gather(self.topic) {
            self.cx.runtime.spawn(self.cx.clone().flush(self.topic.clone(), batch));
        }
    }
}
