//! The publishes that a program awaits. Each is one span, and one count in the metrics.

use std::{pin::pin, sync::Arc, time::Duration};

use anymq_core::{Group, QueueMessage, Result, Topic};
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
            let topic = self.topic?;
            let span = self.publisher.begin_span(&topic, 1);
            let publishing = async {
                let group = self.group.transpose()?;
                self.publisher.check_groups(&topic, group.as_ref(), self.timeout).await?;
                let message = self.publisher.prepare_own(&topic, group.as_ref(), self.message, &span).await?;
                self.publisher.send_one(&topic, message.clone(), self.timeout, WhenFull::Wait).await?;
                Ok(Receipt(message))
            };
            let outcome = span.around(pin!(publishing)).await;
            span.end_with(&outcome);
            outcome
        })
    }
}

/// Many publishes that happen when this is awaited.
#[derive(Debug)]
#[must_use = "nothing is published until this is awaited"]
pub struct PublishAll {
    publisher: Arc<Publisher>,
    topic: Result<Topic>,
    messages: Vec<QueueMessage>,
    group: Option<Result<Group>>,
    timeout: Duration,
}

impl PublishAll {
    pub(crate) fn new(publisher: Arc<Publisher>, topic: Result<Topic>, messages: Vec<QueueMessage>) -> Self {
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
            let destination = async {
                let (topic, group) = (self.topic?, self.group.transpose()?);
                self.publisher.check_groups(&topic, group.as_ref(), self.timeout).await?;
                Result::Ok((topic, group))
            };
            let (topic, group) = match destination.await {
                Ok(destination) => destination,
                Err(error) => return Published(vec![Err(error); self.messages.len()]),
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
            Published(results)
        })
    }
}
