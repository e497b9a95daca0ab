//! What members tell each other about waiting work. It is a stored format: the JSON in the header `anymq-signal`.

use anymq_core::{QueueMessage, engine::Lifecycle};
use serde::{Deserialize, Serialize};

/// What waits, and what a free slot is good for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lane {
    Messages,
    Calls,
    Streams,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Signal {
    pub(super) lane: Lane,
    pub(super) from: u64,
    /// None for all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) to: Option<u64>,
    pub(super) says: Says,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Says {
    /// Work waits here.
    Busy,
    /// This many messages could start here now.
    Free(usize),
    /// The message that carries this is lent under this number.
    Lend(u64),
    /// These loans are still here.
    Holding(Vec<u64>),
    /// The lender may ack this loan.
    Done(u64),
    /// This loan was not finished, and is the lender's again.
    Returned(u64),
    /// The lender wants this loan back, unless it is running.
    Recall(u64),
    /// The lender no longer has this loan, so finishing it acks nothing.
    Revoke(u64),
    /// The borrower has stopped, and has seen no loan after this one.
    Left(u64),
    /// The messages with these digests have moved to another member, and are still running here.
    Finishing(Vec<u64>),
    /// Those have succeeded here, so their new owner may ack them.
    Finished(Vec<u64>),
}

impl Signal {
    /// None for any other message, and for a signal of a later release.
    pub(super) fn read(message: &QueueMessage) -> Option<Self> {
        serde_json::from_str(message.signal()?).ok()
    }

    pub(super) fn put_on(&self, carrier: QueueMessage) -> QueueMessage {
        carrier.with_signal(serde_json::to_string(self).ok()).with_persistent(false)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signals_are_frozen() {
        for (to, says, json) in [
            (None, Says::Busy, r#"{"lane":"calls","from":1,"says":"busy"}"#),
            (Some(2), Says::Free(3), r#"{"lane":"calls","from":1,"to":2,"says":{"free":3}}"#),
            (Some(2), Says::Lend(3), r#"{"lane":"calls","from":1,"to":2,"says":{"lend":3}}"#),
            (Some(2), Says::Holding(vec![3]), r#"{"lane":"calls","from":1,"to":2,"says":{"holding":[3]}}"#),
            (Some(2), Says::Done(3), r#"{"lane":"calls","from":1,"to":2,"says":{"done":3}}"#),
            (Some(2), Says::Returned(3), r#"{"lane":"calls","from":1,"to":2,"says":{"returned":3}}"#),
            (Some(2), Says::Recall(3), r#"{"lane":"calls","from":1,"to":2,"says":{"recall":3}}"#),
            (Some(2), Says::Revoke(3), r#"{"lane":"calls","from":1,"to":2,"says":{"revoke":3}}"#),
            (Some(2), Says::Left(3), r#"{"lane":"calls","from":1,"to":2,"says":{"left":3}}"#),
            (None, Says::Finishing(vec![3]), r#"{"lane":"calls","from":1,"says":{"finishing":[3]}}"#),
            (None, Says::Finished(vec![3]), r#"{"lane":"calls","from":1,"says":{"finished":[3]}}"#),
        ] {
            let signal = Signal { lane: Lane::Calls, from: 1, to, says };
            let message = signal.put_on(QueueMessage::default());
            assert_eq!((message.signal(), Signal::read(&message)), (Some(json), Some(signal)));
        }
    }
}
