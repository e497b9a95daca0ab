//! What a handler is given: one attempt at one message.

use std::{fmt, sync::Arc};

use anymq_core::QueueMessage;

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
