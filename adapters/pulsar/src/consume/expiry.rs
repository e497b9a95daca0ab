//! Noticing that a policy's TTL drops messages which a group has not acked.

use std::{sync::Weak, time::Duration};

use anymq_core::{GroupSpec, adapter::next_check};
use tokio::time::sleep_until;

use crate::connection::TopicConsumer;

/// The broker renews its statistics once a minute by default.
const CHECK_INTERVAL: Duration = Duration::from_secs(20);

/// Runs until the consumer is gone.
pub(super) async fn report_expiry(attached: Weak<TopicConsumer>, spec: GroupSpec) {
    let mut was_expiring = false;
    loop {
        sleep_until(next_check(CHECK_INTERVAL)).await;
        let Some(partitions) = attached.upgrade().map(|attached| attached.partitions()) else { return };
        let mut is_expiring = false;
        for partition in partitions {
            is_expiring |= partition.has_expired_entries().await.unwrap_or(false);
        }
        if is_expiring && !was_expiring {
            spec.report_loss(
                None,
                "Pulsar has dropped messages before they were acked; check the topic's `messageTTL`",
            );
        }
        was_expiring = is_expiring;
    }
}
