//! Confirmed publishing.

mod outbox;
mod receipt;
mod send;

use std::{pin::pin, time::Duration};

use anymq_core::{Outbound, QueueMessage, Result, Topic};
use futures::future::BoxFuture;
pub(crate) use outbox::Outboxes;
pub use receipt::{Published, Receipt};
pub(crate) use send::new_id;

use crate::{Mq, Route, context::Context, telemetry::Watch, time::after};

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
    pub fn publish(&self, topic: &str, message: impl Into<QueueMessage>) -> Publish {
        let (topic, timeout) = (self.config().topic(topic), self.config().timeouts().publish.get());
        Publish { mq: self.clone(), topic, message: message.into(), timeout }
    }

    /// Publishes many messages without waiting for each, in order, and gives a result for each.
    ///
    /// An invalid message fails alone. Once the broker fails one, those not yet sent fail with the same error.
    pub fn publish_all(
        &self,
        topic: &str,
        messages: impl IntoIterator<Item = impl Into<QueueMessage>>,
    ) -> PublishAll {
        let (topic, timeout) = (self.config().topic(topic), self.config().timeouts().publish.get());
        PublishAll {
            mq: self.clone(),
            topic,
            messages: messages.into_iter().map(Into::into).collect(),
            timeout,
        }
    }
}

/// A publish that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct Publish {
    mq: Mq,
    topic: Result<Topic>,
    message: QueueMessage,
    timeout: Duration,
}

impl Publish {
    /// How long to wait for the confirmation, in place of `timeouts.publish`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl IntoFuture for Publish {
    type Output = Result<Receipt>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let (cx, topic) = (self.mq.context(), self.topic?);
            let watch = cx.telemetry.publish(&topic, 1);
            let publishing = async {
                let message = cx.admit(&topic, self.message, &watch).await?;
                cx.send_one(&topic, message.clone(), || after(self.timeout), || is_own_topic(&topic)).await?;
                Ok(Receipt(message))
            };
            let outcome = watch.around(pin!(publishing)).await;
            outcome.inspect(|_| watch.succeed()).inspect_err(|error| watch.fail(error))
        })
    }
}

/// Many publishes that happen when this is awaited.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct PublishAll {
    mq: Mq,
    topic: Result<Topic>,
    messages: Vec<QueueMessage>,
    timeout: Duration,
}

impl PublishAll {
    /// How long each message may wait for its confirmation once it is sent, in place of `timeouts.publish`.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl IntoFuture for PublishAll {
    type Output = Published;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let cx = self.mq.context();
            let topic = match self.topic {
                Ok(topic) => topic,
                Err(error) => return Published(vec![Err(error); self.messages.len()]),
            };
            let watch = cx.telemetry.publish(&topic, self.messages.len());
            let publishing = cx.publish_all(&topic, self.messages, self.timeout, &watch);
            let results = watch.around(pin!(publishing)).await;
            let mut errors = results.iter().filter_map(|result| result.as_ref().err());
            match errors.next() {
                Some(first) => watch.fail_some(1 + errors.count(), first),
                None => watch.succeed(),
            }
            Published(results)
        })
    }
}

impl Context {
    /// Takes one of the program's own messages through its middleware, and prepares it.
    async fn admit(&self, topic: &Topic, message: QueueMessage, watch: &Watch) -> Result<QueueMessage> {
        let mut message = watch.mark(message);
        if !self.middleware.is_empty() {
            let route = Route { topic: self.config.unprefixed(topic), group: None, is_call: false };
            message = Box::pin(self.middleware.outgoing(route, message)).await?;
        }
        self.prepare(message).inspect(|message| watch.identify(message.message_id()))
    }

    async fn publish_all(
        &self,
        topic: &Topic,
        messages: Vec<QueueMessage>,
        timeout: Duration,
        watch: &Watch,
    ) -> Vec<Result<Receipt>> {
        let total = messages.len();
        let (mut results, mut rest) = (Vec::with_capacity(total), messages.into_iter());
        while results.len() < total {
            let (first, mut batch, mut bytes) = (results.len(), Vec::new(), 0);
            while batch.len() < BATCH.0
                && bytes < BATCH.1
                && let Some(message) = rest.next()
            {
                let prepared = self.admit(topic, message, watch).await.inspect(|message| {
                    bytes += message.body().len();
                    batch.push(message.clone());
                });
                results.push(prepared.map(Receipt));
            }
            let batch =
                Outbound::new(topic.clone(), batch, after(timeout)).with_passes_cap(is_own_topic(topic));
            let (mut failure, receipts) = (None, self.send(batch).await);
            for (result, receipt) in results[first..].iter_mut().filter(|result| result.is_ok()).zip(receipts)
            {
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
    }
}
