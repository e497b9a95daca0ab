//! A topic whose name has been checked.

use std::{fmt, sync::Arc};

use anymq_core::{QueueMessage, Result, Topic};

use crate::{
    context::Context,
    delivery::Subscribe,
    publish::{Publish, PublishAll},
};

/// One topic of an [`Mq`](crate::Mq), from [`Mq::topic`](crate::Mq::topic). Clones are cheap.
///
/// A bad name fails where the handle is made, such as at the program's start, and publishing does not check it again.
///
/// ```
/// # async fn example(mq: anymq::Mq) -> anymq::Result<()> {
/// let orders = mq.topic("order.created")?;
/// orders.publish("A1025").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct TopicHandle {
    cx: Arc<Context>,
    topic: Topic,
}

impl TopicHandle {
    pub(crate) fn new(cx: &Arc<Context>, name: &str) -> Result<Self> {
        Ok(Self { cx: cx.clone(), topic: cx.config().topic(name)? })
    }

    /// The name, without the configured prefix.
    pub fn name(&self) -> &str {
        self.cx.config().unprefixed(&self.topic)
    }

    /// Publishes one message, as [`Mq::publish`](crate::Mq::publish) does.
    pub fn publish(&self, message: impl Into<QueueMessage>) -> Publish {
        Publish::new(self.cx.publisher.clone(), Ok(self.topic.clone()), message.into())
    }

    /// The same for a value that may have failed to encode. The publish then fails when it is awaited.
    pub(crate) fn publish_encoded(&self, message: Result<QueueMessage>) -> Publish {
        match message {
            Ok(message) => self.publish(message),
            Err(error) => Publish::new(self.cx.publisher.clone(), Err(error), QueueMessage::default()),
        }
    }

    /// Publishes many messages in order, as [`Mq::publish_all`](crate::Mq::publish_all) does.
    pub fn publish_all(&self, messages: impl IntoIterator<Item = impl Into<QueueMessage>>) -> PublishAll {
        self.publish_all_encoded(messages.into_iter().map(|message| Ok(message.into())).collect())
    }

    pub(crate) fn publish_all_encoded(&self, messages: Vec<Result<QueueMessage>>) -> PublishAll {
        PublishAll::new(self.cx.publisher.clone(), Ok(self.topic.clone()), messages)
    }

    /// Joins a durable group, as [`Mq::subscribe`](crate::Mq::subscribe) does.
    pub fn subscribe(&self, group: &str) -> Subscribe {
        Subscribe::new(&self.cx, self.name(), Some(group))
    }

    /// Gets a copy of every message while connected, as [`Mq::broadcast`](crate::Mq::broadcast) does.
    pub fn broadcast(&self) -> Subscribe {
        Subscribe::broadcast(&self.cx, self.name())
    }
}

impl fmt::Debug for TopicHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TopicHandle").field(&self.name()).finish()
    }
}
