//! A consumer for each partition of one topic, all on the same subscription and delivering to one channel.

use std::time::Duration;

use anymq_core::{Result, adapter::Backoff};
use futures::future::{join_all, try_join_all};
use tokio::time::Instant;

use super::cluster::Cluster;
use crate::{
    error::{self, Refusal},
    protocol::{
        connection::{Deliveries, delivery_channel},
        consumer::{PartitionConsumer, Subscription},
    },
};

/// The pauses between tries to attach to a busy subscription.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct TopicConsumer {
    topic: String,
    partitions: Vec<PartitionConsumer>,
}

impl TopicConsumer {
    /// Attaches to every partition. If the subscription is busy, it waits up to `max_wait` for the others to leave.
    pub(crate) async fn attach(
        cluster: &Cluster,
        topic: &str,
        subscription: &Subscription,
        max_wait: Duration,
    ) -> Result<(Self, Deliveries)> {
        let deadline = Instant::now() + max_wait;
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        loop {
            match Self::try_attach(cluster, topic, subscription).await {
                Err(error)
                    if Refusal::of(&error) == Some(Refusal::SubscriptionBusy)
                        && Instant::now() < deadline =>
                {
                    backoff.wait().await;
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_attach(
        cluster: &Cluster,
        topic: &str,
        subscription: &Subscription,
    ) -> Result<(Self, Deliveries)> {
        let names = cluster.partitions(topic).await?;
        let (sender, deliveries) = delivery_channel(subscription.max_buffered_bytes);
        let mut attaching = Vec::new();
        for (index, name) in names.iter().enumerate() {
            attaching.push(cluster.attach_to_channel(name, index, subscription, sender.clone()));
        }
        let partitions = try_join_all(attaching).await?;
        Ok((Self { topic: topic.into(), partitions }, deliveries))
    }

    /// The topic's full name.
    pub(crate) fn topic(&self) -> &str {
        &self.topic
    }

    /// At least one. A delivery's `partition` is an index into these.
    pub(crate) fn partitions(&self) -> &[PartitionConsumer] {
        &self.partitions
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.partitions[0].partition() != self.topic
    }

    /// Lets the broker send this many more messages from each partition.
    pub(crate) fn permit_each(&self, permits: u32) {
        for partition in &self.partitions {
            partition.permit(permits);
        }
    }

    /// Leaves the subscription. The broker has every earlier ack when this succeeds.
    pub(crate) async fn close(&self) -> Result<()> {
        for closed in join_all(self.partitions.iter().map(PartitionConsumer::close)).await {
            closed?;
        }
        if self.partitions.iter().any(|partition| partition.lease().is_revoked()) {
            return Err(error::unavailable(
                "Pulsar had closed the consumer before, so some acks may be lost",
            ));
        }
        Ok(())
    }

    /// Deletes the subscription.
    pub(crate) async fn unsubscribe(&self) -> Result<()> {
        try_join_all(self.partitions.iter().map(PartitionConsumer::unsubscribe)).await?;
        Ok(())
    }
}
