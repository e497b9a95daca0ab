//! Where and when a dead letter failed.

use serde::{Deserialize, Serialize};

/// Where and when a dead letter failed. The reason is in the message's `error_code` and `error_msg`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub(crate) topic: String,
    pub(crate) group: String,
    pub(crate) consumer: String,
    pub(crate) failed_at_ms: u64,
    pub(crate) attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) expires_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) deliver_at_ms: Option<u64>,
}

impl Origin {
    /// The topic that the message was published to.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The group that failed to handle it.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The instance that gave up on it; empty when the broker expired it.
    pub fn consumer(&self) -> &str {
        &self.consumer
    }

    /// When it became a dead letter, in milliseconds since 1970.
    pub fn failed_at_ms(&self) -> u64 {
        self.failed_at_ms
    }

    /// How often a handler tried it.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The expiry that the message had. A dead letter itself never expires.
    pub fn expires_at_ms(&self) -> Option<u64> {
        self.expires_at_ms
    }

    /// The delivery time that the message had.
    pub fn deliver_at_ms(&self) -> Option<u64> {
        self.deliver_at_ms
    }
}
