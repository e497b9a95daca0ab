//! Finding out whether a topic exists, without creating it.

use anymq_core::{ErrorKind, Result, Settings, Topic};
use pulsar::SubType;

use crate::{connection::Cluster, error::Refusal, names, protocol::consumer::Subscription};

/// The full name of a topic that exists or may be created.
pub(crate) async fn usable_topic(cluster: &Cluster, topic: &Topic) -> Result<String> {
    let name = cluster.config.names.topic(topic);
    if cluster.config.settings.may_create(topic) || topic_exists(cluster, topic).await? {
        Ok(name)
    } else {
        Err(Settings::missing_topic(&name))
    }
}

/// Asking for a topic's partitions may create it. So this tries to read the topic, and then its first partition.
pub(crate) async fn topic_exists(cluster: &Cluster, topic: &Topic) -> Result<bool> {
    let name = cluster.config.names.topic(topic);
    let candidates = [name.clone(), names::partition(&name, 0)];
    let reader = Subscription::private(SubType::Exclusive).of_existing_topic();
    for candidate in &candidates {
        let Err(error) = cluster.attach(candidate, &reader).await else { return Ok(true) };
        match Refusal::of(&error) {
            _ if error.kind() == ErrorKind::NotFound => {}
            // The topic is partitioned and was asked for as a plain one, or the reverse.
            Some(Refusal::NotAllowed) => {}
            Some(Refusal::TopicFull) => return Ok(true),
            Some(Refusal::Unauthorized) => {
                return cluster.is_listed(cluster.config.names.namespace(topic), &name).await;
            }
            _ => return Err(error),
        }
    }
    Ok(false)
}
