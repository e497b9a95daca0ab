//! A topic whose publishers and handlers agree on a type.

use std::{borrow::Borrow, fmt, sync::Arc};

use anymq_core::{QueueMessage, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    codec::{self, Codec, Json},
    typed_subscribe::TypedSubscribe,
};
use crate::{
    publish::{Publish, PublishAll},
    topic_handle::TopicHandle,
};

/// A topic of `T`s, from [`TopicHandle::json`] or [`TopicHandle::codec`]. Clones are cheap.
///
/// ```
/// use anymq::{HandlerResult, Typed};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: String,
/// }
///
/// async fn bill(order: Typed<Order>) -> HandlerResult {
///     println!("billing {}, attempt {}", order.id, order.delivery().attempt());
///     Ok(())
/// }
///
/// # async fn example(mq: anymq::Mq, order: Order) -> anymq::Result<()> {
/// let orders = mq.topic("order.created")?.json::<Order>();
/// let _billing = orders.subscribe("billing").start(bill).await?;
/// orders.publish(&order).key(&order.id).await?;
/// # Ok(()) }
/// ```
///
/// A value or a handler of another type does not compile:
///
/// ```compile_fail,E0308
/// # fn example(counts: anymq::TypedTopic<u32>) {
/// let _ = counts.publish(&"seven");
/// # }
/// ```
///
/// ```compile_fail,E0631
/// async fn handle(_: anymq::Typed<String>) -> anymq::HandlerResult { Ok(()) }
/// # fn example(counts: anymq::TypedTopic<u32>) {
/// let _ = counts.subscribe("sums").start(handle);
/// # }
/// ```
pub struct TypedTopic<T> {
    topic: TopicHandle,
    codec: Arc<dyn Codec<T>>,
}

impl TopicHandle {
    /// This topic, for `T`s as [`Json`].
    pub fn json<T: Serialize + DeserializeOwned>(&self) -> TypedTopic<T> {
        self.codec(Json)
    }

    /// This topic, for `T`s in any encoding, as in `.codec::<Order, _>(Protobuf)`.
    pub fn codec<T, C: Codec<T> + 'static>(&self, codec: C) -> TypedTopic<T> {
        TypedTopic { topic: self.clone(), codec: Arc::new(codec) }
    }
}

impl<T> TypedTopic<T> {
    /// The name, without the configured prefix.
    pub fn name(&self) -> &str {
        self.topic.name()
    }

    /// Publishes one value, as [`Mq::publish`](crate::Mq::publish) does.
    pub fn publish(&self, value: &T) -> Publish {
        self.topic.publish_encoded(self.encode(value))
    }

    /// Publishes many values in order, as [`Mq::publish_all`](crate::Mq::publish_all) does. They have no keys; for those,
    /// [`encode`](Self::encode) each and use the [`untyped`](Self::untyped) topic.
    pub fn publish_all(&self, values: impl IntoIterator<Item = impl Borrow<T>>) -> PublishAll {
        self.topic.publish_all_encoded(values.into_iter().map(|value| self.encode(value.borrow())).collect())
    }

    /// Joins a durable group, as [`Mq::subscribe`](crate::Mq::subscribe) does.
    pub fn subscribe(&self, group: &str) -> TypedSubscribe<T> {
        TypedSubscribe::new(self.topic.subscribe(group), self.codec.clone())
    }

    /// Gets a copy of every message while connected, as [`Mq::broadcast`](crate::Mq::broadcast) does.
    pub fn broadcast(&self) -> TypedSubscribe<T> {
        TypedSubscribe::new(self.topic.broadcast(), self.codec.clone())
    }

    /// The message for a value, with its content type, as for an outbox.
    pub fn encode(&self, value: &T) -> Result<QueueMessage> {
        codec::encode(&*self.codec, value).map_err(|error| error.with_topic(self.name()))
    }

    /// The value in a message, such as a dead letter. Another content type is an error of kind `Decode`, as is a bad payload.
    pub fn decode(&self, message: &QueueMessage) -> Result<T> {
        codec::decode(&*self.codec, message).map_err(|error| error.with_topic(self.name()))
    }

    /// The same topic, for plain messages.
    pub fn untyped(&self) -> &TopicHandle {
        &self.topic
    }
}

impl<T> Clone for TypedTopic<T> {
    fn clone(&self) -> Self {
        Self { topic: self.topic.clone(), codec: self.codec.clone() }
    }
}

impl<T> fmt::Debug for TypedTopic<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TypedTopic").field(&self.name()).finish()
    }
}
