//! A group's `ordered` setting, which is the one message in the group's marker topic.
//!
//! That message is never acked, so the marker's subscription keeps it. The subscription is exclusive, so being attached
//! to it is a lock: of several clients that find no message, only one writes it.

use std::{sync::Arc, time::Duration};

use anymq_core::{GroupSpec, QueueMessage, Result};
use futures::future::try_join_all;
use pulsar::SubType;
use tokio::time::timeout;

use crate::{
    connection::{Cluster, TopicConsumer, TopicProducer},
    names::{MARKER_SUBSCRIPTION, marker_payload},
    protocol::{connection::Deliveries, consumer::Subscription, entry},
};

/// How long to wait for a message that the broker has counted, before counting again. It may have expired since.
const RECOUNT_INTERVAL: Duration = Duration::from_secs(1);

/// Stores the group's setting if there is none, and fails if the stored one differs.
pub(super) async fn check_or_store(
    cluster: &Arc<Cluster>,
    marker_topic: &str,
    spec: &GroupSpec,
) -> Result<()> {
    let wanted = marker_payload(spec.ordered());
    let subscription = Subscription::durable(MARKER_SUBSCRIPTION, SubType::Exclusive);
    let max_wait = cluster.config.settings.connect_timeout();
    let (lock, deliveries) = TopicConsumer::attach(cluster, marker_topic, &subscription, max_wait).await?;
    let stored = read(&lock, deliveries).await?;
    if stored.is_none() {
        let marker = QueueMessage::text(wanted);
        let producer = TopicProducer::open(cluster, marker_topic).await?;
        producer.wait_for(producer.route(&marker)).await?.send(&marker, &[]).await?.wait().await?;
    }
    lock.close().await?;
    match stored {
        Some(marker) if marker.body() != wanted.as_bytes() => Err(spec.conflict()),
        _ => Ok(()),
    }
}

/// The first message in the backlog, if there is one.
async fn read(consumer: &TopicConsumer, mut deliveries: Deliveries) -> Result<Option<QueueMessage>> {
    consumer.permit_each(1);
    loop {
        let backlogs =
            try_join_all(consumer.partitions().iter().map(|partition| partition.backlog())).await?;
        if backlogs.iter().all(|&entries| entries == 0) {
            return Ok(None);
        }
        if let Ok(received) = timeout(RECOUNT_INTERVAL, deliveries.recv()).await {
            let delivery = received.map_err(|lost| lost.why)?;
            return Ok(entry::unpack(&delivery.id, delivery.payload).into_iter().next());
        }
    }
}
