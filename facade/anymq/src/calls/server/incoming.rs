//! A request that can be answered.

use anymq_core::{QueueMessage, Topic};

use crate::calls::envelope::DmqMessage;

#[derive(Clone)]
pub(super) struct Incoming {
    pub(super) request: DmqMessage,
    /// The message that carried the request.
    pub(super) message: QueueMessage,
    pub(super) inbox: Topic,
}
