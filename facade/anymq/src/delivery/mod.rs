//! The delivery engine: filters, delay, expiry, order, retry and dead letters, the same on every backend.
//!
//! A [`Feed`](crate::feed::Feed) brings messages to the [`Intake`](intake::Intake), whose
//! [`Schedule`](schedule::Schedule) decides which may be attempted next. Workers, or a [`Deliveries`] stream, take them
//! from there and report back how each attempt ended.

mod intake;
mod ready;
mod retry;
mod schedule;
mod settle;
mod stream;
mod subscribe;
mod subscription;
mod workers;

use std::{fmt, sync::Arc};

use anymq_core::QueueMessage;
pub use retry::RetryPolicy;
pub(crate) use settle::EXPIRED;
pub use stream::{Deliveries, PendingDelivery};
pub use subscribe::Subscribe;
pub use subscription::Subscription;

/// A topic and a group, as the program names them.
#[derive(Debug)]
struct Source {
    topic: String,
    group: Option<String>,
}

/// One attempt at one message.
#[derive(Clone)]
pub struct Delivery {
    message: QueueMessage,
    attempt: u32,
    source: Arc<Source>,
}

impl Delivery {
    /// The message.
    pub fn message(&self) -> &QueueMessage {
        &self.message
    }

    /// Takes the message.
    pub fn into_message(self) -> QueueMessage {
        self.message
    }

    /// 1 on the first attempt. The count starts again when the broker delivers the message anew, as after a crash.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The topic, as it was named when subscribing.
    pub fn topic(&self) -> &str {
        &self.source.topic
    }

    /// The group; none for a broadcast.
    pub fn group(&self) -> Option<&str> {
        self.source.group.as_deref()
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delivery")
            .field("topic", &self.topic())
            .field("group", &self.group())
            .field("attempt", &self.attempt)
            .field("message", &self.message)
            .finish()
    }
}
