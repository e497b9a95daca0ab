//! What a backend can do. The engine asks this, and never which backend it has.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};

/// Something that programs may rely on, and that `require = [...]` can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Feature {
    /// Confirmed messages outlive the process and a restart of the broker.
    Durability,
    /// Every connected subscriber gets a copy.
    Broadcast,
    /// Order per key, across the members of a group.
    Order,
    /// Attempts with backoff.
    Retry,
    /// Failed messages are kept, and can be listed, redriven and purged.
    DeadLetters,
    /// Delivery at a later time.
    Delay,
    /// Expired messages reach no handler.
    Expiry,
    /// Subscriptions to some tags only.
    TagFilter,
    /// Urgent messages overtake others in unordered groups.
    Priority,
    /// A new group can start from the oldest retained message.
    Replay,
    /// Request and reply.
    Calls,
    /// Streamed replies.
    Streams,
    /// The idle members of an unordered group, and idle servers, take over what waits at busy ones. It needs broadcasts and
    /// [`MessageQueue::may_have_subscribers`](crate::MessageQueue::may_have_subscribers).
    WorkSharing,
    /// The broker holds a message back until its producer commits it, and asks about one that is left open. It needs
    /// [`MessageQueue::transactional_producer`](crate::MessageQueue::transactional_producer).
    Transactions,
    /// Topics and groups can be listed, and a group can be looked into and moved. A backend has it if it gives
    /// [`MessageQueue::operations`](crate::MessageQueue::operations), and need not declare it.
    Operations,
}

const FEATURES: [(Feature, &str, Support); 15] = [
    (Feature::Durability, "durability", Support::Unavailable),
    (Feature::Broadcast, "broadcast", Support::Native),
    (Feature::Order, "order", Support::Native),
    (Feature::Retry, "retry", Support::Supplied),
    (Feature::DeadLetters, "dead_letters", Support::Supplied),
    (Feature::Delay, "delay", Support::Unavailable),
    (Feature::Expiry, "expiry", Support::Supplied),
    (Feature::TagFilter, "tag_filter", Support::Supplied),
    (Feature::Priority, "priority", Support::Unavailable),
    (Feature::Replay, "replay", Support::Unavailable),
    (Feature::Calls, "calls", Support::Supplied),
    (Feature::Streams, "streams", Support::Supplied),
    (Feature::WorkSharing, "work_sharing", Support::Unavailable),
    (Feature::Transactions, "transactions", Support::Unavailable),
    (Feature::Operations, "operations", Support::Unavailable),
];

impl Feature {
    /// Every feature.
    pub fn all() -> impl Iterator<Item = Self> {
        FEATURES.into_iter().map(|(feature, ..)| feature)
    }
}

impl fmt::Display for Feature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(FEATURES[*self as usize].1)
    }
}

/// Who provides a feature.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Support {
    /// The broker.
    Native,
    /// anymq, on top of the broker.
    Supplied,
    /// Nobody.
    Unavailable,
}

impl fmt::Display for Support {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Supplied => "supplied",
            Self::Unavailable => "unavailable",
        })
    }
}

/// What one backend can do.
///
/// The default has what the engine supplies and what every backend must do. It lacks durability, delay, priority,
/// replay, work sharing, transactions and operations.
///
/// The engine refuses a program that asks for what is unavailable: broadcasts, order, delays, replay, calls or streams. Calls
/// also need broadcasts. Retries, dead letters, expiry and tag filters always work. The group that holds dead letters
/// is [ordered](crate::GroupSpec::dead_letters) in any case: a backend without order must accept that, and may ignore it.
#[derive(Clone, Debug)]
pub struct Capabilities {
    support: [Support; FEATURES.len()],
    max_hold: Option<Duration>,
    renewal_interval: Option<Duration>,
    sparse_acks: bool,
    clean_hand_overs: bool,
    delayed_in_backlog: bool,
    delay_levels: bool,
    native_reply_addresses: bool,
    refuses_singly: bool,
    publish_window: Option<usize>,
}

impl Default for Capabilities {
    fn default() -> Self {
        Self {
            support: FEATURES.map(|(.., support)| support),
            max_hold: None,
            renewal_interval: None,
            sparse_acks: false,
            clean_hand_overs: false,
            delayed_in_backlog: false,
            delay_levels: false,
            native_reply_addresses: false,
            refuses_singly: false,
            publish_window: None,
        }
    }
}

impl Capabilities {
    /// Who provides a feature.
    pub fn support(&self, feature: Feature) -> Support {
        self.support[feature as usize]
    }

    /// Whether anybody does.
    pub fn has(&self, feature: Feature) -> bool {
        self.support(feature) != Support::Unavailable
    }

    /// Says who provides a feature.
    #[must_use]
    pub fn with(mut self, feature: Feature, support: Support) -> Self {
        self.support[feature as usize] = support;
        self
    }

    /// How long the broker lets a message stay unacked, if it has a limit.
    pub fn max_hold(&self) -> Option<Duration> {
        self.max_hold
    }

    /// Sets [`max_hold`](Self::max_hold).
    #[must_use]
    pub fn with_max_hold(self, max_hold: Duration) -> Self {
        Self { max_hold: Some(max_hold), ..self }
    }

    /// How often a paused member declares its group again, if the broker can drop a group that has no member, or cut it off.
    pub fn renewal_interval(&self) -> Option<Duration> {
        self.renewal_interval
    }

    /// Sets [`renewal_interval`](Self::renewal_interval).
    #[must_use]
    pub fn with_renewal_interval(self, interval: Duration) -> Self {
        Self { renewal_interval: Some(interval), ..self }
    }

    /// Whether the broker remembers an ack while an earlier message is unacked. One that stores offsets does not.
    pub fn sparse_acks(&self) -> bool {
        self.sparse_acks
    }

    /// Sets [`sparse_acks`](Self::sparse_acks).
    #[must_use]
    pub fn with_sparse_acks(self, sparse_acks: bool) -> Self {
        Self { sparse_acks, ..self }
    }

    /// Whether messages pass from one live member to another only after their attempts have ended, and without those that were
    /// acked. That comes with sparse acks. A backend that stores offsets must [recall](crate::Lease::recall) its leases and
    /// store its [progress](crate::adapter::Progress) for it.
    pub fn clean_hand_overs(&self) -> bool {
        self.clean_hand_overs || self.sparse_acks
    }

    /// Sets [`clean_hand_overs`](Self::clean_hand_overs), for a backend without sparse acks.
    #[must_use]
    pub fn with_clean_hand_overs(self, clean_hand_overs: bool) -> Self {
        Self { clean_hand_overs, ..self }
    }

    /// Whether a message that is not yet due is in its groups' backlogs already, to be counted and migrated.
    pub fn delayed_in_backlog(&self) -> bool {
        self.delayed_in_backlog
    }

    /// Sets [`delayed_in_backlog`](Self::delayed_in_backlog).
    #[must_use]
    pub fn with_delayed_in_backlog(self, delayed_in_backlog: bool) -> Self {
        Self { delayed_in_backlog, ..self }
    }

    /// Whether a message can be delayed by a [level](crate::QueueMessage::with_delay_level). That comes with
    /// [`Feature::Delay`].
    pub fn delay_levels(&self) -> bool {
        self.delay_levels || self.has(Feature::Delay)
    }

    /// Sets [`delay_levels`](Self::delay_levels), for a backend that has no other delays.
    #[must_use]
    pub fn with_delay_levels(self, delay_levels: bool) -> Self {
        Self { delay_levels, ..self }
    }

    /// Whether an answer can go to any address that the broker's own clients give, and not only to a valid topic name.
    pub fn native_reply_addresses(&self) -> bool {
        self.native_reply_addresses
    }

    /// Sets [`native_reply_addresses`](Self::native_reply_addresses).
    #[must_use]
    pub fn with_native_reply_addresses(self, native_reply_addresses: bool) -> Self {
        Self { native_reply_addresses, ..self }
    }

    /// Whether the broker may refuse one message of a batch and take a later one of its key. An outbox then has one message of
    /// each key on its way at a time.
    pub fn refuses_singly(&self) -> bool {
        self.refuses_singly
    }

    /// Sets [`refuses_singly`](Self::refuses_singly).
    #[must_use]
    pub fn with_refuses_singly(self, refuses_singly: bool) -> Self {
        Self { refuses_singly, ..self }
    }

    /// How many batches the engine keeps in flight. Busy topics and their [batch keys](crate::MessageQueue::batch_key)
    /// share them, and each has at least one. Publishes that come meanwhile are gathered into the next batch. Without a
    /// window, each publish is a batch of its own.
    ///
    /// A window above 1 is exceeded while some batches are stuck and others are confirmed. With such a window, a
    /// gathered batch never waits for the lone publish before it.
    pub fn publish_window(&self) -> Option<usize> {
        self.publish_window
    }

    /// Sets [`publish_window`](Self::publish_window).
    #[must_use]
    pub fn with_publish_window(self, batches: usize) -> Self {
        Self { publish_window: Some(batches.max(1)), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_prints_as_the_name_that_the_configuration_reads() {
        for feature in Feature::all() {
            assert_eq!(serde_json::to_value(feature).unwrap(), feature.to_string());
        }
    }
}
