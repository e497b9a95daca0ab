//! Subscribing and browsing.

mod browse_end;
mod chunks;
mod consumer;
mod expiry;
mod permits;
mod unacked;
mod upkeep;

use std::sync::Arc;

use anymq_core::{GroupSpec, Result};
use futures::future::try_join_all;
use pulsar::SubType;

use self::{
    browse_end::BrowseEnd,
    consumer::{Mode, PulsarConsumer},
};
use crate::{
    admin,
    connection::{Cluster, TopicConsumer},
};

pub(crate) async fn subscribe(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<PulsarConsumer> {
    let (topic, subscription) = admin::prepare_group(cluster, spec).await?;
    let (attached, deliveries) =
        TopicConsumer::attach(cluster, &topic, &subscription, admin::BUSY_WAIT).await?;
    let mode = if spec.group().is_some() { Mode::Member } else { Mode::Broadcast };
    Ok(PulsarConsumer::start(cluster, attached, deliveries, spec, mode))
}

pub(crate) async fn browse(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<PulsarConsumer> {
    // An exclusive consumer gets everything in order, delayed or not, and has no limit on unacked messages.
    let (attached, deliveries) =
        admin::attach_existing(cluster, spec, SubType::Exclusive, admin::BUSY_WAIT).await?;
    let ends = try_join_all(attached.partitions().iter().map(|partition| BrowseEnd::find(partition))).await?;
    Ok(PulsarConsumer::start(cluster, attached, deliveries, spec, Mode::Browse(ends)))
}
