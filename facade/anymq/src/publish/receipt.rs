//! What a publish gives back.

use std::{ops::Deref, vec};

use anymq_core::{QueueMessage, Result};

/// Proof that the broker has a message.
#[derive(Clone, Debug)]
pub struct Receipt(pub(crate) QueueMessage);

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

/// The result for each message of a [`publish_all`](crate::Mq::publish_all), in their order. It reads as a slice.
#[derive(Clone, Debug)]
#[must_use = "some messages may have failed; `into_result` gives the first error"]
pub struct Published(pub(super) Vec<Result<Receipt>>);

impl Published {
    /// Every receipt, or else the first error. Messages before and after the one that failed may have been stored.
    pub fn into_result(self) -> Result<Vec<Receipt>> {
        self.into_iter().collect()
    }
}

impl Deref for Published {
    type Target = [Result<Receipt>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl IntoIterator for Published {
    type Item = Result<Receipt>;
    type IntoIter = vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Published {
    type Item = &'a Result<Receipt>;
    type IntoIter = std::slice::Iter<'a, Result<Receipt>>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
