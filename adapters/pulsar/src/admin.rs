//! Creating, joining, inspecting and removing groups, with the binary protocol alone.

use std::{sync::Arc, time::Duration};

use anymq_core::{Consumer, ErrorKind, GroupSpec, QueueMessage, Result, Settings, Start, Topic, TopicKind};
use futures::future::try_join_all;
use pulsar::{SubType, proto::ServerError};
use tokio::time::{Instant, sleep};

use crate::{
    attachment::{Attachment, Subscription},
    backlog,
    cluster::Cluster,
    consumer::PulsarConsumer,
    error,
    names::{self, MARKER},
    publisher::Route,
};

/// How long to wait for another client's brief use of a subscription.
const BRIEF: Duration = Duration::from_millis(500);

/// The broker removes a non-durable subscription a moment after it has confirmed the close.
const SETTLE: Duration = Duration::from_millis(50);

pub(crate) async fn subscribe(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<PulsarConsumer> {
    let (topic, subscription) = prepare(cluster, spec).await?;
    Ok(attach(cluster, &topic, &subscription, spec.prefetch(), BRIEF).await?.follow())
}

pub(crate) async fn declare_topic(cluster: &Arc<Cluster>, topic: &Topic) -> Result<()> {
    declare_group(cluster, &GroupSpec::broadcast(topic.clone())).await
}

pub(crate) async fn declare_group(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<()> {
    let (topic, subscription) = prepare(cluster, spec).await?;
    let partitions = cluster.partitions(&topic).await?;
    let subscription = &subscription;
    let create = |partition: String| async move {
        match Attachment::idle(cluster, &partition, subscription).await {
            Ok(attachment) => attachment.close().await,
            Err(error) if error::is(&error, ServerError::ConsumerBusy) => Ok(()),
            Err(error) => Err(error),
        }
    };
    try_join_all(partitions.into_iter().map(create)).await.map(drop)
}

pub(crate) async fn remove_group(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<()> {
    let (Some(group), names) = (spec.group(), &cluster.config.names) else { return Ok(()) };
    if topic_exists(cluster, spec.topic()).await? {
        let name = names.subscription(spec.topic(), group);
        unsubscribe(cluster, &names.topic(spec.topic()), name, BRIEF).await?;
    }
    match names.marker(spec.topic(), group) {
        Some(marker) => unsubscribe(cluster, &marker, MARKER, cluster.config.connect_timeout).await,
        None => Ok(()),
    }
}

/// An exclusive consumer gets everything in order, delayed or not, and has no limit on unacked messages.
pub(crate) async fn browse(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<PulsarConsumer> {
    attach_existing(cluster, spec, SubType::Exclusive).await?.browse().await
}

pub(crate) async fn backlog(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<u64> {
    // Only a member may ask. This one has no permits, so it is given nothing.
    let member = attach_existing(cluster, spec, SubType::KeyShared).await?;
    let counts =
        try_join_all(member.partitions().iter().map(|partition| backlog::count(cluster, partition))).await?;
    member.close().await?;
    Ok(counts.into_iter().sum())
}

/// The full name of a topic that exists or may be created.
pub(crate) async fn usable_topic(cluster: &Cluster, topic: &Topic) -> Result<String> {
    let name = cluster.config.names.topic(topic);
    if topic.kind() == TopicKind::Plain
        && !cluster.config.create_topics
        && !topic_exists(cluster, topic).await?
    {
        return Err(Settings::missing_topic(&name));
    }
    Ok(name)
}

/// Asking for a topic's partitions may create it, so this tries to read it, as either kind of topic.
pub(crate) async fn topic_exists(cluster: &Cluster, topic: &Topic) -> Result<bool> {
    let name = cluster.config.names.topic(topic);
    let candidates = [name.clone(), names::partition(&name, 0)];
    let reader = Subscription::private(SubType::Exclusive).of_existing_topic();
    for candidate in &candidates {
        match Attachment::idle(cluster, candidate, &reader).await {
            Ok(_) => return Ok(true),
            // The second is the answer for a name of the wrong kind.
            Err(error)
                if error.kind() == ErrorKind::NotFound || error::is(&error, ServerError::NotAllowedError) => {
            }
            // A role that may only produce can still list the namespace.
            Err(error) if error::is(&error, ServerError::AuthorizationError) => {
                let listed = cluster.topics(cluster.config.names.namespace(topic)).await?;
                return Ok(listed.iter().any(|name| candidates.contains(name)));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(false)
}

/// Checks the topic and the group's setting, and says what to attach to.
async fn prepare(cluster: &Arc<Cluster>, spec: &GroupSpec) -> Result<(String, Subscription)> {
    let (topic, names) = (usable_topic(cluster, spec.topic()).await?, &cluster.config.names);
    let subscription = match spec.group() {
        Some(group) => {
            if let Some(marker) = names.marker(spec.topic(), group) {
                agree_on_order(cluster, &marker, spec).await?;
            }
            let name = names.subscription(spec.topic(), group);
            let from_earliest = spec.start() == Start::Earliest;
            Subscription { from_earliest, ..Subscription::durable(name, SubType::KeyShared) }
        }
        None if spec.topic().kind() == TopicKind::Inbox => {
            Subscription { from_earliest: true, ..Subscription::private(SubType::Exclusive) }
        }
        // The broker holds delayed messages back only from shared subscriptions.
        None => Subscription::private(SubType::Shared),
    };
    Ok((topic, subscription))
}

/// A group's setting is the one message in its marker topic, which is never acked. The first to come writes it.
async fn agree_on_order(cluster: &Arc<Cluster>, marker: &str, spec: &GroupSpec) -> Result<()> {
    let wanted = names::mark(spec.ordered());
    let lock = Subscription::durable(MARKER, SubType::Exclusive);
    let reader = attach(cluster, marker, &lock, 1, cluster.config.connect_timeout).await?.browse().await?;
    let found = reader.receive(1).await?.pop();
    if found.is_none() {
        let route = Route::open(cluster, marker).await?;
        route.send(&QueueMessage::text(wanted), &[]).await?.wait().await?;
    }
    reader.close().await?;
    if found.is_some_and(|found| found.message().body() != wanted.as_bytes()) {
        Err(spec.conflict())
    } else {
        Ok(())
    }
}

async fn attach_existing(cluster: &Arc<Cluster>, spec: &GroupSpec, kind: SubType) -> Result<PulsarConsumer> {
    let (group, names) = (spec.group().ok_or_else(|| spec.not_found())?, &cluster.config.names);
    if !topic_exists(cluster, spec.topic()).await? {
        return Err(spec.not_found());
    }
    let topic = names.topic(spec.topic());
    let subscription = Subscription::durable(names.subscription(spec.topic(), group), kind);
    // Subscribing creates what is missing. But a non-durable subscription is refused the name of a durable one.
    let probe = Subscription { durable: false, kind: SubType::Shared, ..subscription.clone() };
    match Attachment::idle(cluster, &cluster.partitions(&topic).await?[0], &probe).await {
        Err(error) if error.message().contains("\"Durable subscription with the same name") => {
            attach(cluster, &topic, &subscription, spec.prefetch(), BRIEF).await
        }
        Err(error) => Err(error),
        Ok(probe) => {
            probe.close().await?;
            sleep(SETTLE).await;
            Err(spec.not_found())
        }
    }
}

async fn unsubscribe(cluster: &Arc<Cluster>, topic: &str, name: &str, patience: Duration) -> Result<()> {
    let subscription = Subscription::durable(name, SubType::Exclusive).of_existing_topic();
    match attach(cluster, topic, &subscription, 1, patience).await {
        Ok(only) => try_join_all(only.partitions().iter().map(Attachment::unsubscribe)).await.map(drop),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// Attaches, waiting up to `patience` for someone else to leave the subscription.
async fn attach(
    cluster: &Arc<Cluster>,
    topic: &str,
    to: &Subscription,
    prefetch: usize,
    patience: Duration,
) -> Result<PulsarConsumer> {
    let (give_up, mut pause_ms) = (Instant::now() + patience, 4);
    loop {
        match PulsarConsumer::attach(cluster, topic, to, prefetch).await {
            Err(error) if error::is(&error, ServerError::ConsumerBusy) && Instant::now() < give_up => {
                sleep(Duration::from_millis(fastrand::u64(1..=pause_ms))).await;
                pause_ms = (pause_ms * 2).min(200);
            }
            outcome => return outcome,
        }
    }
}
