//! What a handler is given: one attempt at one message.

use std::{fmt, sync::Arc};

use anymq_core::{Lease, QueueMessage};

use crate::publish::new_id;

/// A topic and a group, as the program names them.
#[derive(Debug)]
pub(super) struct Source {
    pub(super) topic: String,
    pub(super) group: Option<String>,
}

/// One attempt at one message.
#[derive(Clone)]
pub struct Delivery {
    pub(super) message: QueueMessage,
    pub(super) attempt: u32,
    pub(super) source: Arc<Source>,
    pub(super) lease: Lease,
}

/// For the unit tests of a handler.
impl Delivery {
    /// A first attempt at this message, for the topic `test` and the group `test`. It belongs to no broker.
    ///
    /// ```
    /// let delivery = anymq::Delivery::new("A1025").with_attempt(3);
    /// assert_eq!((delivery.message().body(), delivery.attempt()), (&b"A1025"[..], 3));
    /// ```
    pub fn new(message: impl Into<QueueMessage>) -> Self {
        let mut message = message.into();
        if message.message_id().is_empty() {
            message = message.with_message_id(new_id());
        }
        let source = Source { topic: "test".into(), group: Some("test".into()) };
        Self { message, attempt: 1, source: Arc::new(source), lease: Lease::new() }
    }

    /// Sets [`attempt`](Self::attempt).
    #[must_use]
    pub fn with_attempt(self, attempt: u32) -> Self {
        Self { attempt, ..self }
    }

    /// Sets [`topic`](Self::topic) and [`group`](Self::group).
    #[must_use]
    pub fn with_source(self, topic: &str, group: Option<&str>) -> Self {
        Self { source: Arc::new(Source { topic: topic.into(), group: group.map(Into::into) }), ..self }
    }

    /// A copy that [`is_lost`](Self::is_lost).
    #[must_use]
    pub fn into_lost(self) -> Self {
        let lease = Lease::new();
        lease.revoke();
        Self { lease, ..self }
    }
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

    /// 1 on the first attempt. Only a [schedule](crate::RetryPolicy::schedule) keeps the count when the broker delivers the
    /// message anew, as after a crash.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// Whether this member has lost the message, as it does when it is cut off from the broker. Another member may then be
    /// handling it or the next of its key, and this attempt's success may not ack it.
    ///
    /// A member learns of that only after the broker's timeouts, so `false` proves nothing. The handler is not cancelled.
    pub fn is_lost(&self) -> bool {
        self.lease.is_revoked()
    }

    /// Waits until the message [`is_lost`](Self::is_lost). A long handler can stop its work then, with an error: a success
    /// may still be passed on to the next owner.
    ///
    /// ```
    /// # use anymq::{Delivery, HandlerResult};
    /// # async fn transcode(_: &Delivery) -> HandlerResult { Ok(()) }
    /// async fn handle(delivery: Delivery) -> HandlerResult {
    ///     tokio::select! {
    ///         outcome = transcode(&delivery) => outcome,
    ///         () = delivery.lost() => Err("another member has the message now".into()),
    ///     }
    /// }
    /// ```
    pub async fn lost(&self) {
        self.lease.wait_until_revoked().await;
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
