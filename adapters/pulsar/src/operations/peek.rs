//! Reading a group's first messages, through a subscription of the reader's own.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Consumer, Error, ErrorKind, GroupSpec, QueueMessage, Result,
    adapter::{AdminApi, first_messages},
};
use futures::future::try_join_all;
use pulsar::SubType;
use tokio::time::timeout;

use super::stats::{self, Cursors};
use crate::{
    connection::Cluster,
    consume,
    error::Refusal,
    protocol::{consumer::Subscription, entry},
};

/// How long to wait for the next entry. It can be acked and deleted before it is read.
const READ_TIMEOUT: Duration = Duration::from_secs(2);

const READ_AHEAD: u32 = 32;

pub(super) async fn peek(
    cluster: &Arc<Cluster>,
    spec: &GroupSpec,
    count: usize,
) -> Result<Vec<QueueMessage>> {
    let Some(api) = &cluster.config.admin_api else { return browse(cluster, spec, count).await };
    let subscription = cluster.config.subscription_name(spec);
    let mut partitions = stats::of_topic(api, &cluster.config.names.topic(spec.topic()), false).await?;
    partitions.retain(|_, stats| stats.subscriptions.get(&subscription).is_some_and(|stats| stats.durable));
    if partitions.is_empty() {
        return Err(spec.not_found());
    }
    partitions.retain(|_, stats| stats.subscriptions[&subscription].msg_backlog > 0);
    let heads =
        try_join_all(partitions.keys().map(|partition| head(cluster, api, partition, &subscription, count)))
            .await?;
    let is_partitioned = heads.len() > 1;
    let mut messages: Vec<_> = heads.into_iter().flatten().collect();
    if is_partitioned {
        messages.sort_by_key(QueueMessage::timestamp_ms);
    }
    messages.truncate(count);
    Ok(messages)
}

/// The broker does not tell which messages of a batch are acked, so a batch that is finished in part is shown whole.
async fn head(
    cluster: &Cluster,
    api: &AdminApi,
    partition: &str,
    subscription: &str,
    count: usize,
) -> Result<Vec<QueueMessage>> {
    let cursor = Cursors::read(api, partition).await?.of(subscription)?;
    let own = Subscription {
        start: cursor.range.acked,
        ..Subscription::private(SubType::Exclusive).of_existing_topic()
    };
    let (reader, mut deliveries) = cluster.attach(partition, &own).await?;
    reader.permit(READ_AHEAD);
    let mut messages = Vec::new();
    while messages.len() < count
        && let Ok(received) = timeout(READ_TIMEOUT, deliveries.recv()).await
    {
        let delivery = received.map_err(|lost| lost.why)?;
        reader.permit(delivery.message_count());
        let position = delivery.position();
        if !cursor.has_acked(position) {
            messages.extend(entry::unpack(&delivery.id, delivery.payload));
        }
        if position.signed() >= cursor.range.last.signed() {
            break;
        }
    }
    reader.close().await?;
    Ok(messages)
}

async fn browse(cluster: &Arc<Cluster>, spec: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>> {
    let browser = consume::browse(cluster, spec).await.map_err(|error| match Refusal::of(&error) {
        Some(Refusal::SubscriptionBusy) => {
            let text =
                format!("{spec} has members; to look without joining them, set `backends.pulsar.admin_url`");
            Error::new(ErrorKind::Config, text)
        }
        _ => error,
    })?;
    let messages = first_messages(&browser, count).await;
    browser.close().await.and(messages)
}
