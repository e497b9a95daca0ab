//! What the brokers said of themselves when the connection was opened.

use anymq_core::adapter::Version;

/// A default is `None` if the broker did not tell it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cluster {
    /// Those that were running.
    pub(crate) brokers: usize,
    pub(crate) max_message_bytes: Option<usize>,
    pub(crate) default_replicas: Option<usize>,
    pub(crate) min_in_sync: Option<usize>,
    /// The replicas of the topic that holds the groups' positions.
    pub(crate) position_replicas: Option<usize>,
    /// The protocol between the brokers. Kafka 4 does not tell it.
    pub(crate) version: Option<Version>,
}

impl Cluster {
    pub(crate) fn has_several_brokers(&self) -> bool {
        self.brokers > 1
    }
}
