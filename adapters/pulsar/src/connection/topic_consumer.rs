//! A consumer for each partition of one topic, all on the same subscription and delivering to one channel.

use std::{sync::Arc, time::Duration};

use anymq_core::{Result, adapter::Backoff};
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::cluster::Cluster;
use crate::{
    error::{self, Refusal},
    protocol::{
        connection::{Deliveries, DeliverySender, delivery_channel},
        consumer::{PartitionConsumer, Subscription},
    },
};

/// The pauses between tries to attach to a busy subscription.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// The longest pause between tries to attach to a partition that is away.
const LONGEST_OUTAGE_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct TopicConsumer {
    topic: String,
    subscription: Subscription,
    sender: DeliverySender,
    partitions: Vec<Mutex<Arc<PartitionConsumer>>>,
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
        let partitions =
            try_join_all(attaching).await?.into_iter().map(|consumer| Arc::new(consumer).into()).collect();
        Ok((Self { topic: topic.into(), subscription: subscription.clone(), sender, partitions }, deliveries))
    }

    /// The topic's full name.
    pub(crate) fn topic(&self) -> &str {
        &self.topic
    }

    /// At least one. A delivery's `partition` is an index into these.
    pub(crate) fn partitions(&self) -> Vec<Arc<PartitionConsumer>> {
        self.partitions.iter().map(|partition| partition.lock().clone()).collect()
    }

    pub(crate) fn partition(&self, index: usize) -> Arc<PartitionConsumer> {
        self.partitions[index].lock().clone()
    }

    pub(crate) fn is_partitioned(&self) -> bool {
        self.partition(0).partition() != self.topic
    }

    /// Attaches to a partition whose consumer was lost, for as long as its trouble may pass. The result is for [`replace`](Self::replace).
    pub(crate) fn attach_again(
        &self,
        cluster: &Arc<Cluster>,
        index: usize,
    ) -> impl Future<Output = Result<PartitionConsumer>> + use<> {
        let name = self.partition(index).partition().to_owned();
        let (cluster, subscription, sender) =
            (cluster.clone(), self.subscription.clone(), self.sender.clone());
        async move {
            let mut backoff = Backoff::new(LONGEST_PAUSE / 4, LONGEST_OUTAGE_PAUSE);
            loop {
                backoff.wait().await;
                match cluster.attach_to_channel(&name, index, &subscription, sender.clone()).await {
                    Err(error) if error.is_temporary() => {
                        tracing::debug!(%error, "the partition is still away")
                    }
                    outcome => return outcome,
                }
            }
        }
    }

    pub(crate) fn replace(&self, index: usize, consumer: PartitionConsumer) {
        *self.partitions[index].lock() = Arc::new(consumer);
    }

    /// Lets the broker send this many more messages from each partition.
    pub(crate) fn permit_each(&self, permits: u32) {
        for partition in self.partitions() {
            partition.permit(permits);
        }
    }

    /// Leaves the subscription. The broker has every earlier ack when this succeeds.
    pub(crate) async fn close(&self) -> Result<()> {
        let partitions = self.partitions();
        for closed in join_all(partitions.iter().map(|partition| partition.close())).await {
            closed?;
        }
        if partitions.iter().any(|partition| partition.lease().is_revoked()) {
            return Err(error::unavailable(
                "Pulsar had closed the consumer before, so some acks may be lost",
            ));
        }
        Ok(())
    }

    /// Deletes the subscription.
    pub(crate) async fn unsubscribe(&self) -> Result<()> {
        try_join_all(self.partitions().iter().map(|partition| partition.unsubscribe())).await?;
        Ok(())
    }
}
