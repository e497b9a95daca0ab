//! The publishes that a program awaits. Each is one span, and one count in the metrics.

use std::{pin::pin, sync::Arc, time::Duration};

use anymq_core::{Group, HeaderValue, QueueMessage, Result, Topic};
use futures::future::BoxFuture;

use super::{
    publisher::{Publisher, WhenFull},
    receipt::{Published, Receipt},
};

/// A publish that happens when it is awaited.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct Publish {
    publisher: Arc<Publisher>,
    topic: Result<Topic>,
    message: QueueMessage,
    group: Option<Result<Group>>,
    timeout: Duration,
}

impl Publish {
    pub(crate) fn new(publisher: Arc<Publisher>, topic: Result<Topic>, message: QueueMessage) -> Self {
        Self { timeout: publisher.default_timeout(), publisher, topic, message, group: None }
    }

    /// Sets the [key](QueueMessage::key), by which an ordered group keeps its order.
    pub fn key(self, key: impl AsRef<str>) -> Self {
        self.edit(|message| message.with_key(key))
    }

    /// Sets the [id](QueueMessage::message_id), in place of a UUID.
    pub fn id(self, id: impl AsRef<str>) -> Self {
        self.edit(|message| message.with_message_id(id))
    }

    /// Sets a [header](QueueMessage::header).
    pub fn header(self, name: impl AsRef<str>, value: impl Into<HeaderValue>) -> Self {
        self.edit(|message| message.with_header(name, value))
    }

    /// Sets the [tag](QueueMessage::tag).
    pub fn tag(self, tag: impl AsRef<str>) -> Self {
        self.edit(|message| message.with_tag(tag))
    }

    /// Sets a [delay](QueueMessage::with_delay).
    pub fn delay(self, delay: Duration) -> Self {
        self.edit(|message| message.with_delay(delay))
    }

    /// Sets a [time to live](QueueMessage::with_ttl).
    pub fn ttl(self, ttl: Duration) -> Self {
        self.edit(|message| message.with_ttl(ttl))
    }

    /// Sets any other property, as in `.edit(|message| message.with_priority(9))`.
    pub fn edit(self, change: impl FnOnce(QueueMessage) -> QueueMessage) -> Self {
        Self { message: change(self.message), ..self }
    }

    /// Has this group alone handle the message. Other groups and broadcasts pass over it, though consumers that are not anymq
    /// see it. A group that does not exist is `NotFound`; an `Mq` checks that the first time.
    pub fn to_group(self, group: &str) -> Self {
        Self { group: Some(Group::new(group)), ..self }
    }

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
            let topic = self.topic.map_err(|error| error.with_operation("publish"))?;
            let span = self.publisher.begin_span(&topic, 1);
            let publishing = async {
                let group = self.group.transpose()?;
                self.publisher.check_groups(&topic, group.as_ref(), self.timeout).await?;
                let message = self.publisher.prepare_own(&topic, group.as_ref(), self.message, &span).await?;
                self.publisher.send_one(&topic, &message, self.timeout, WhenFull::Wait).await?;
                Ok(Receipt(message))
            };
            let outcome = span.around(pin!(publishing)).await;
            span.end_with(&outcome);
            outcome.map_err(|error| self.publisher.locate(error, &topic))
        })
    }
}

/// Many publishes that happen when this is awaited.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct PublishAll {
    publisher: Arc<Publisher>,
    topic: Result<Topic>,
    /// An error stands for a value that could not be encoded.
    messages: Vec<Result<QueueMessage>>,
    group: Option<Result<Group>>,
    timeout: Duration,
}

impl PublishAll {
    pub(crate) fn new(
        publisher: Arc<Publisher>,
        topic: Result<Topic>,
        messages: Vec<Result<QueueMessage>>,
    ) -> Self {
        Self { timeout: publisher.default_timeout(), publisher, topic, messages, group: None }
    }

    /// Has this group alone handle the messages, as [`Publish::to_group`] does.
    pub fn to_group(self, group: &str) -> Self {
        Self { group: Some(Group::new(group)), ..self }
    }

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
            let fail_all = |error| Published(vec![Err(error); self.messages.len()]);
            let topic = match self.topic {
                Ok(topic) => topic,
                Err(error) => return fail_all(error.with_operation("publish")),
            };
            let checking = async {
                let group = self.group.transpose()?;
                self.publisher.check_groups(&topic, group.as_ref(), self.timeout).await?;
                Ok(group)
            };
            let group = match checking.await {
                Ok(group) => group,
                Err(error) => return fail_all(self.publisher.locate(error, &topic)),
            };
            let span = self.publisher.begin_span(&topic, self.messages.len());
            let publishing =
                self.publisher.publish_all(&topic, group.as_ref(), self.messages, self.timeout, &span);
            let results = span.around(pin!(publishing)).await;
            let mut errors = results.iter().filter_map(|result| result.as_ref().err());
            match errors.next() {
                Some(first) => span.fail_some(1 + errors.count(), first),
                None => span.succeed(),
            }
            let locate =
                |result: Result<Receipt>| result.map_err(|error| self.publisher.locate(error, &topic));
            Published(results.into_iter().map(locate).collect())
        })
    }
}
