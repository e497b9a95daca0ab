//! Publishing and calling, with each outcome recorded.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anymq::{Mq, QueueMessage};
use anymq_core::now_ms;
use tokio::time::Instant;

use super::{history::History, member::TOPIC, names::Id};

pub(super) const CALLS: &str = "echo";

/// The timeout of each publish, call and shutdown under a fault. Every outage but a cut is longer.
pub(super) const DEADLINE: Duration = Duration::from_secs(4);

/// What the tasks of the load share.
#[derive(Debug)]
pub(super) struct Client {
    pub(super) mq: Mq,
    pub(super) history: History,
    next_number: AtomicU64,
}

impl Client {
    pub(super) fn new(mq: Mq) -> Self {
        Self { mq, history: History::default(), next_number: AtomicU64::new(0) }
    }

    /// Publishes a message for each key in one batch, and gives those that were confirmed.
    pub(super) async fn publish(
        &self,
        keys: impl IntoIterator<Item = u32>,
        delay: Option<Duration>,
    ) -> Vec<Id> {
        self.publish_within(DEADLINE, keys, delay).await
    }

    pub(super) async fn publish_within(
        &self,
        limit: Duration,
        keys: impl IntoIterator<Item = u32>,
        delay: Option<Duration>,
    ) -> Vec<Id> {
        let due_ms = delay.map(|delay| now_ms() + delay.as_millis() as u64);
        let number = || self.next_number.fetch_add(1, Ordering::Relaxed);
        let ids: Vec<_> = keys.into_iter().map(|key| Id { key, number: number() }).collect();
        let messages = ids.iter().map(|&id| {
            self.history.sending(id, due_ms);
            let message = QueueMessage::json(&id).expect("it has only numbers").with_key(id.key.to_string());
            due_ms.into_iter().fold(message, QueueMessage::with_deliver_at_ms)
        });
        let publish = self.mq.publish_all(TOPIC, messages).timeout(limit);
        let receipts = self.history.timed("publish", limit, publish).await.into_iter().flatten();
        let confirmed = ids.into_iter().zip(receipts).filter_map(|(id, receipt)| receipt.ok().map(|_| id));
        confirmed.inspect(|&id| self.history.confirm(id)).collect()
    }

    pub(super) async fn call(self: Arc<Self>, argument: u64) {
        let began = Instant::now();
        let call = self.mq.remote(CALLS).invoke(argument).timeout(DEADLINE);
        let reply = self.history.timed("call", DEADLINE, call).await;
        self.history.called(began, argument, reply.and_then(Result::ok));
    }
}
