//! The least that a queue in memory must do for anymq's guarantees: it stamps a message, keeps it until its ack, acks it before
//! the next one starts, and catches a handler's panic.
//!
//! It has no limits, priorities, delays, retries, pauses or telemetry, and its headers are constants.

use std::{
    collections::{BTreeMap, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use futures::future::ready;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    client::{Client, Consuming, Handler, Messages, each},
    message::{HEADERS, Message, now_ms},
};

static QUEUES: Mutex<BTreeMap<String, Arc<Queue>>> = Mutex::new(BTreeMap::new());

struct Stored {
    id: String,
    body: Vec<u8>,
    _headers: Vec<(&'static str, &'static str)>,
    _timestamp_ms: u64,
}

#[derive(Default)]
struct Queue {
    /// The first is being handled.
    unacked: Mutex<VecDeque<Arc<Stored>>>,
    has_grown: Notify,
}

fn queue(topic: &str) -> Arc<Queue> {
    QUEUES.lock().entry(topic.into()).or_default().clone()
}

pub fn connect(topic: &str) -> Box<dyn Client> {
    Box::new(queue(topic))
}

impl Queue {
    fn push(&self, Message { id, body, .. }: Message) {
        let stored = Stored { id: id.to_string(), body, _headers: HEADERS.into(), _timestamp_ms: now_ms() };
        self.unacked.lock().push_back(Arc::new(stored));
        self.has_grown.notify_one();
    }

    async fn handle(&self, handler: Handler) -> Result<()> {
        loop {
            let first = self.unacked.lock().front().cloned();
            let Some(message) = first else {
                self.has_grown.notified().await;
                continue;
            };
            let handling = AssertUnwindSafe(|| handler(Some(message.id.as_bytes()), &message.body));
            ensure!(catch_unwind(handling).is_ok(), "the handler panicked");
            self.unacked.lock().pop_front();
            tokio::task::consume_budget().await;
        }
    }
}

#[async_trait]
impl Client for Arc<Queue> {
    async fn publish(&self, messages: Messages<'_>, window: usize) -> Result<()> {
        each(messages, window, |message| {
            self.push(message);
            ready(Ok(()))
        })
        .await
    }

    async fn consume(&self, topic: &str, handler: Handler, stop: CancellationToken) -> Result<Consuming> {
        let queue = queue(topic);
        Ok(Box::pin(async move { stop.run_until_cancelled(queue.handle(handler)).await.unwrap_or(Ok(())) }))
    }
}
