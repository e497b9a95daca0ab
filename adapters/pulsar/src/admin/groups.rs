//! Creating, finding and removing the subscriptions that stand for groups.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    ErrorKind, Group, GroupSpec, Result, Start, Topic, TopicKind,
    adapter::{OptionalExt, Version, next_check},
};
use futures::future::try_join_all;
use pulsar::SubType;
use tokio::time::{sleep, sleep_until};

use super::{
    marker,
    topics::{topic_exists, usable_topic},
};
use crate::{
    connection::{Cluster, TopicConsumer},
    error::Refusal,
    names::MARKER_SUBSCRIPTION,
    protocol::{connection::Deliveries, consumer::Subscription},
};

/// How long to wait for a busy subscription. Another client may be attached just to declare or count it.
pub(crate) const BUSY_WAIT: Duration = Duration::from_millis(500);

/// The broker removes a non-durable subscription a moment after it has confirmed the close.
const REMOVAL_DELAY: Duration = Duration::from_millis(50);

/// A policy cannot expire a subscription in less than a minute.
pub(crate) const RENEWAL_INTERVAL: Duration = Duration::from_secs(30);

/// Creates a topic by subscribing to it for a moment.
pub(crate) async fn declare_topic(cluster: &Arc<Cluster>, topic: &Topic) -> Result<()> {
    declare_group(cluster, &GroupSpec::broadcast(topic.clone())).await
}

pub(crate) async fn declare_group(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<()> {
    let (topic, subscription) = prepare_group(cluster, spec).await?;
    create_on_each_partition(cluster, &topic, &subscription).await
}

/// Creates the subscription that keeps a topic's dead letters, if a policy or an operator has removed it. Without it the broker
/// would confirm and drop them.
pub(crate) async fn keep_holding_group(cluster: &Arc<Cluster>, letters: &Topic) -> Result<()> {
    match declare_group(cluster, &GroupSpec::durable(letters.clone(), Group::holding())).await {
        // A role that may only produce there relies on its administrator.
        Err(refusal) if refusal.kind() == ErrorKind::Auth => Ok(()),
        outcome => outcome,
    }
}

/// Attaches now and then to the subscriptions of a group that never have a consumer, since a policy may expire those.
pub(crate) async fn keep_idle_subscriptions(cluster: Arc<Cluster>, spec: GroupSpec) {
    let (Some(group), Some(letters)) = (spec.group(), spec.dead_letters()) else { return };
    let Some(marker_topic) = cluster.config.names.marker_topic(spec.topic(), group) else { return };
    let marker = Subscription::durable(MARKER_SUBSCRIPTION, SubType::Exclusive);
    loop {
        sleep_until(next_check(RENEWAL_INTERVAL)).await;
        // A failure is made good by the next round.
        _ = create_on_each_partition(&cluster, &marker_topic, &marker).await;
        if let Ok(true) = topic_exists(&cluster, letters.topic()).await {
            _ = keep_holding_group(&cluster, letters.topic()).await;
        }
    }
}

async fn create_on_each_partition(cluster: &Cluster, topic: &str, subscription: &Subscription) -> Result<()> {
    let partitions = cluster.partitions(topic).await?;
    try_join_all(partitions.iter().map(|partition| create_subscription(cluster, partition, subscription)))
        .await?;
    Ok(())
}

async fn create_subscription(cluster: &Cluster, partition: &str, subscription: &Subscription) -> Result<()> {
    match cluster.attach(partition, subscription).await {
        Ok((consumer, _)) => consumer.close().await,
        // A subscription that is busy exists.
        Err(error)
            if matches!(Refusal::of(&error), Some(Refusal::SubscriptionBusy | Refusal::OtherOrder)) =>
        {
            Ok(())
        }
        Err(error) => Err(error),
    }
}

/// Checks the topic and the group's `ordered` setting. Gives the topic's full name and the subscription to attach to.
pub(crate) async fn prepare_group(
    cluster: &Arc<Cluster>,
    spec: &GroupSpec,
) -> Result<(String, Subscription)> {
    let names = &cluster.config.names;
    let topic = usable_topic(cluster, spec.topic()).await?;
    let subscription = match spec.group() {
        Some(group) => {
            let was_deleted = was_deleted(cluster, spec, group).await;
            if was_deleted {
                spec.report_deleted();
            }
            if let Some(marker_topic) = names.marker_topic(spec.topic(), group) {
                match marker::check_or_store(cluster, &marker_topic, spec).await {
                    Err(refusal) if refusal.kind() == ErrorKind::Auth => {
                        tracing::warn!(%refusal, "this role cannot check that the members of {spec} agree on `ordered`")
                    }
                    outcome => outcome?,
                }
            }
            let name = names.subscription(spec.topic(), group);
            // Before Pulsar 4, in-order delivery gives a new member nothing until all earlier messages are acked. A group that
            // is shared with other clients keeps their default.
            let is_old = cluster.version().is_some_and(|version| version < Version(4, 0));
            Subscription {
                from_earliest: spec.start() == Start::Earliest || was_deleted,
                allows_out_of_order: is_old && !spec.ordered() && !names.is_joined(spec.topic(), group),
                takes_either_order: !spec.ordered(),
                ..Subscription::durable(name, SubType::KeyShared)
            }
        }
        None if spec.topic().kind() == TopicKind::Inbox => {
            Subscription { from_earliest: true, ..Subscription::private(SubType::Exclusive) }
        }
        // The broker holds delayed messages back only from shared subscriptions.
        None => Subscription::private(SubType::Shared),
    };
    Ok((topic, Subscription { max_buffered_bytes: spec.buffer_bytes(), ..subscription }))
}

/// Whether a group is missing that has existed. Its dead letters' subscription shows that, since it is made after the group.
async fn was_deleted(cluster: &Cluster, spec: &GroupSpec, group: &Group) -> bool {
    let letters = spec.topic().dead_letters(group);
    let has_existed = spec.rejoining()
        || (spec.topic().is_users()
            && matches!(group_exists(cluster, &letters, &Group::holding()).await, Ok(true)));
    has_existed && matches!(group_exists(cluster, spec.topic(), group).await, Ok(false))
}

/// Attaches to a group as a consumer of this `kind`. A missing group is `NotFound`, and is not created.
pub(crate) async fn attach_existing(
    cluster: &Cluster,
    spec: &GroupSpec,
    kind: SubType,
    max_wait: Duration,
) -> Result<(TopicConsumer, Deliveries)> {
    let Some(group) = spec.group() else { return Err(spec.not_found()) };
    if !group_exists(cluster, spec.topic(), group).await? {
        return Err(spec.not_found());
    }
    let names = &cluster.config.names;
    let name = names.subscription(spec.topic(), group);
    let subscription = Subscription { takes_either_order: true, ..Subscription::durable(name, kind) };
    TopicConsumer::attach(cluster, &names.topic(spec.topic()), &subscription, max_wait).await
}

/// Subscribing would create a missing group. So this asks for a non-durable subscription of the group's name, which
/// the broker refuses if a durable one has that name.
pub(crate) async fn group_exists(cluster: &Cluster, topic: &Topic, group: &Group) -> Result<bool> {
    if !topic_exists(cluster, topic).await? {
        return Ok(false);
    }
    let names = &cluster.config.names;
    let partitions = cluster.partitions(&names.topic(topic)).await?;
    let name = names.subscription(topic, group);
    let probe = Subscription { durable: false, ..Subscription::durable(name, SubType::Shared) };
    match cluster.attach(&partitions[0], &probe).await {
        Ok((consumer, _)) => {
            consumer.close().await?;
            sleep(REMOVAL_DELAY).await;
            Ok(false)
        }
        Err(error) if Refusal::of(&error) == Some(Refusal::DurableSubscriptionExists) => Ok(true),
        // One that exists would have been found before the limit.
        Err(error) if Refusal::of(&error) == Some(Refusal::TopicFull) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Deletes a group's subscription, and its `ordered` setting.
pub(crate) async fn remove_group(cluster: &Cluster, spec: &GroupSpec) -> Result<()> {
    let Some(group) = spec.group() else { return Ok(()) };
    let names = &cluster.config.names;
    if topic_exists(cluster, spec.topic()).await? {
        let name = names.subscription(spec.topic(), group);
        delete_subscription(cluster, &names.topic(spec.topic()), name, BUSY_WAIT).await?;
    }
    if let Some(marker_topic) = names.marker_topic(spec.topic(), group) {
        let max_wait = cluster.config.settings.connect_timeout();
        delete_subscription(cluster, &marker_topic, MARKER_SUBSCRIPTION, max_wait).await?;
    }
    Ok(())
}

/// It attaches as the exclusive consumer, so a subscription that has members is busy, and stays.
async fn delete_subscription(cluster: &Cluster, topic: &str, name: &str, max_wait: Duration) -> Result<()> {
    let subscription = Subscription::durable(name, SubType::Exclusive).of_existing_topic();
    match TopicConsumer::attach(cluster, topic, &subscription, max_wait).await.optional()? {
        Some((consumer, _)) => consumer.unsubscribe().await,
        None => Ok(()),
    }
}
