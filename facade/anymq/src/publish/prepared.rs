//! Publishing in two steps, for an outbox: a message is prepared now, and sent later, perhaps by another process.

use std::pin::pin;

use anymq_core::{QueueMessage, Receipts, Result, Topic};
use foldhash::HashMap;
use futures::future::join_all;

use super::{
    publisher::{MAX_BATCH_BYTES, MAX_BATCH_MESSAGES, Publisher, WhenFull},
    receipt::{Published, Receipt},
};

/// A message that has passed the checks of a publish, and has not been sent. It has its id and absolute times.
#[derive(Clone, Debug)]
pub struct Prepared {
    topic: Topic,
    message: QueueMessage,
}

impl Prepared {
    /// The message as it will be sent.
    pub fn message(&self) -> &QueueMessage {
        &self.message
    }

    pub(crate) async fn new(publisher: &Publisher, topic: Topic, message: QueueMessage) -> Result<Self> {
        Ok(Self { message: publisher.prepare_ahead(&topic, message).await?, topic })
    }

    pub(crate) fn restore(
        publisher: &Publisher,
        topic: Topic,
        message: QueueMessage,
        written_ms: u64,
    ) -> Result<Self> {
        Ok(Self { message: publisher.prepare_as_of(Some(written_ms), message)?, topic })
    }
}

/// Sends to all topics at once, and to each in order.
pub(crate) async fn publish_prepared(publisher: &Publisher, all: &[Prepared]) -> Published {
    let mut indexes_by_topic: HashMap<&Topic, Vec<usize>> = HashMap::default();
    for (index, prepared) in all.iter().enumerate() {
        indexes_by_topic.entry(&prepared.topic).or_default().push(index);
    }
    let sending = indexes_by_topic.iter().map(|(topic, indexes)| {
        publish_to(publisher, topic, indexes.iter().map(|&index| all[index].message.clone()).collect())
    });
    let receipts_by_topic = join_all(sending).await;

    let mut results: Vec<_> = all.iter().map(|prepared| Ok(Receipt(prepared.message.clone()))).collect();
    for (&index, receipt) in indexes_by_topic.values().flatten().zip(receipts_by_topic.into_iter().flatten())
    {
        if let Err(error) = receipt {
            results[index] = Err(error);
        }
    }
    Published(results)
}

async fn publish_to(publisher: &Publisher, topic: &Topic, messages: Vec<QueueMessage>) -> Receipts {
    let span = publisher.begin_span(topic, messages.len());
    let receipts = span.around(pin!(send_in_batches(publisher, topic, messages))).await;
    span.end_with_each(&receipts);
    receipts
}

async fn send_in_batches(publisher: &Publisher, topic: &Topic, messages: Vec<QueueMessage>) -> Receipts {
    let total = messages.len();
    let mut receipts = Vec::with_capacity(total);
    let mut unsent = messages.into_iter();
    while receipts.len() < total {
        let mut batch = Vec::new();
        let mut bytes = 0;
        while batch.len() < MAX_BATCH_MESSAGES
            && bytes < MAX_BATCH_BYTES
            && let Some(message) = unsent.next()
        {
            bytes += message.body().len();
            batch.push(message);
        }
        let sent = publisher.send_batch(topic, batch, publisher.default_timeout(), WhenFull::Wait).await;
        let failure = sent.iter().find_map(|receipt| receipt.clone().err());
        receipts.extend(sent);
        if let Some(error) = failure {
            receipts.resize(total, Err(error.context("not sent, as an earlier message failed")));
        }
    }
    receipts
}
