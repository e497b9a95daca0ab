//! Confirmed publishing.

mod outbox;
mod send;

use std::time::Duration;

use anymq_core::{Outbound, QueueMessage, Result, Topic};
use futures::future::BoxFuture;
pub(crate) use outbox::Outboxes;
pub(crate) use send::new_id;

use crate::{Mq, time::after};

/// The most messages and bytes of `publish_all` that are in flight at once.
const BATCH: (usize, usize) = (1000, 8 << 20);

tokio::task_local! {
    /// The topic whose handler runs in this task.
    pub(crate) static HANDLING: Topic;
}

/// A handler that waited for room in its own topic would wait for itself.
fn is_own_topic(topic: &Topic) -> bool {
    HANDLING.try_with(|handling| handling == topic).unwrap_or(false)
}

impl Mq {
    /// Publishes one message, and succeeds once the broker has confirmed it.
    ///
    /// An outage is waited out until the timeout. After a `Timeout` or `Unavailable` error the message may or may not
    /// be stored. Groups that are declared later do not get it.
    pub fn publish(&self, topic: &str, message: impl Into<QueueMessage>) -> Publish<'_> {
        let (topic, timeout) = (self.config().topic(topic), self.config().timeouts().publish.0);
        Publish { mq: self, topic, message: message.into(), timeout }
    }

    /// Publishes many messages without waiting for each, in order, and gives a result for each.
    ///
    /// An invalid message fails alone. Once the broker fails one, those not yet sent fail with the same error.
    pub fn publish_all(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = impl Into<QueueMessage>>,
    ) -> PublishAll<'_> {
        let (topic, timeout) = (self.config().topic(topic), self.config().timeouts().publish.0);
        PublishAll { mq: self, topic, messages: messages.into_iter().map(Into::into).collect(), timeout }
    }
}

/// Proof that the broker has a message.
#[derive(Clone, Debug)]
pub struct Receipt(QueueMessage);

impl Receipt {
    /// The id that the message had, or was given.
    pub fn message_id(&self) -> &str {
        self.0.message_id()
    }

    /// The message as it was sent: with its id, timestamp and producer, and with absolute times.
    pub fn message(&self) -> &QueueMessage {
        &self.0
    }
}

/// A publish that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct Publish<'a> {
    mq: &'a Mq,
    topic: Result<Topic>,
    message: QueueMessage,
    timeout: Duration,
}

impl Publish<'_> {
    /// How long to wait for the confirmation, in place of `timeouts.publish`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl<'a> IntoFuture for Publish<'a> {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (cx, topic) = (self.mq.context(), self.topic?);
            let message = cx.prepare(self.message)?;
            cx.send_one(&topic, message.clone(), after(self.timeout), is_own_topic(&topic)).await?;
            Ok(Receipt(message))
        })
    }
}

/// Many publishes that happen when this is awaited.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct PublishAll<'a> {
    mq: &'a Mq,
    topic: Result<Topic>,
    messages: Vec<QueueMessage>,
    timeout: Duration,
}

impl PublishAll<'_> {
    /// How long each message may wait for its confirmation once it is sent, in place of `timeouts.publish`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl<'a> IntoFuture for PublishAll<'a> {
    type Output = Vec<Result<Receipt>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (cx, total) = (self.mq.context(), self.messages.len());
            let topic = match self.topic {
                Ok(topic) => topic,
                Err(error) => return vec![Err(error); total],
            };
            let (mut results, mut rest) = (Vec::with_capacity(total), self.messages.into_iter());
            while results.len() < total {
                let (first, mut batch, mut bytes) = (results.len(), Vec::new(), 0);
                while batch.len() < BATCH.0
                    && bytes < BATCH.1
                    && let Some(message) = rest.next()
                {
                    let prepared = cx.prepare(message).inspect(|message| {
                        bytes += message.body().len();
                        batch.push(message.clone());
                    });
                    results.push(prepared.map(Receipt));
                }
                let batch = Outbound::new(topic.clone(), batch, after(self.timeout))
                    .with_passes_cap(is_own_topic(&topic));
                let mut failure = None;
                let sent = results[first..].iter_mut().filter(|result| result.is_ok());
                for (result, receipt) in sent.zip(cx.send(batch).await) {
                    if let Err(error) = receipt {
                        failure.get_or_insert_with(|| error.clone());
                        *result = Err(error);
                    }
                }
                if let Some(error) = failure {
                    results.resize(total, Err(error.context("not sent, as an earlier message failed")));
                }
            }
            results
        })
    }
}
