//! How many replicas a new topic gets, and what in a cluster has too few.

use std::collections::HashSet;

use anymq_core::{Result, adapter::Version};
use rdkafka::admin::ResourceSpecifier;

use super::request;
use crate::{
    connection::{Cluster, Connection, Partitions},
    names::Serves,
};

pub(super) const MIN_IN_SYNC: &str = "min.insync.replicas";

/// The factor that leaves the choice to the broker.
const BROKERS_DEFAULT: i32 = -1;

/// What survives the loss of a broker, with two replicas in sync.
const ENOUGH_REPLICAS: usize = 3;

const OLDEST_TESTED: Version = Version(3, 9);

const UNREPLICATED: &str = "so it stops with its Kafka broker, and is lost with that one's disk; give it three with kafka-reassign-partitions";

pub(super) struct Replication {
    pub(super) factor: i32,
    /// `None` leaves it to the broker.
    pub(super) min_in_sync: Option<String>,
}

impl Replication {
    /// A derived topic is as durable as the one that it serves. An inbox serves any, so it survives the loss of a broker.
    pub(super) fn choose(connection: &Connection, serves: &Serves) -> Result<Self> {
        let cluster = &connection.cluster;
        let configured = connection.config.replication;
        let mut chosen = Self { factor: configured, min_in_sync: None };
        match serves {
            Serves::Topic(parent) => {
                if let Some(Partitions { replicas: replicas @ 2.., .. }) = connection.partitions(parent)? {
                    chosen.factor = replicas.max(new_replicas(cluster, configured).unwrap_or(0)) as i32;
                    chosen.min_in_sync = min_in_sync_of(connection, parent)?;
                }
            }
            Serves::Calls if configured == BROKERS_DEFAULT && cluster.default_replicas == Some(1) => {
                chosen.factor = cluster.brokers.min(ENOUGH_REPLICAS) as i32;
            }
            Serves::Calls | Serves::Itself => {}
        }
        Ok(chosen)
    }
}

/// `None` if the user may not read the topic's settings.
fn min_in_sync_of(connection: &Connection, topic: &str) -> Result<Option<String>> {
    let topic = ResourceSpecifier::Topic(topic);
    let options = request::options(connection.config.timeout);
    let answer = connection.admin_request(async |admin| admin.describe_configs([&topic], &options).await)?;
    Ok(answer.into_iter().flatten().find_map(|settings| settings.get(MIN_IN_SYNC)?.value.clone()))
}

/// Warns once of a topic that has one replica on a cluster, unless the warning at the start has said that of all.
pub(super) fn warn_if_unreplicated(connection: &Connection, topic: &str, partitions: &Partitions) {
    let cluster = &connection.cluster;
    if partitions.replicas == 1
        && cluster.has_several_brokers()
        && new_replicas(cluster, connection.config.replication) != Some(1)
        && connection.unreplicated.lock().insert(topic.into())
    {
        tracing::warn!("topic '{topic}' has one replica, {UNREPLICATED}");
    }
}

/// How many replicas a user's topic gets when anymq creates it.
fn new_replicas(cluster: &Cluster, configured: i32) -> Option<usize> {
    configured.try_into().ok().or(cluster.default_replicas)
}

/// This blocks.
pub(crate) fn cluster_risks(connection: &Connection) -> Result<Vec<String>> {
    let mut risks = replication_risks(connection)?;
    risks.extend(connection.cluster.version.and_then(|version| version.risk("Kafka", OLDEST_TESTED)));
    Ok(risks)
}

/// The risks in the settings, or else in the topics that were made before those were mended.
fn replication_risks(connection: &Connection) -> Result<Vec<String>> {
    let risks = risks_in(&connection.cluster, connection.config.replication);
    if !risks.is_empty() || !connection.cluster.has_several_brokers() {
        return Ok(risks);
    }
    let metadata = connection.asker()?.metadata(&connection.config, None)?;
    // A topic is known to be ours by those that are derived from it.
    let ours: HashSet<_> =
        metadata.topics().iter().filter_map(|topic| Some(topic.name().split_once("..")?.0)).collect();
    let mut names = Vec::new();
    for topic in metadata.topics() {
        let base = topic.name().split("..").next().unwrap_or_default();
        let has_one_replica = topic.partitions().iter().any(|partition| partition.replicas().len() == 1);
        if has_one_replica && ours.contains(base) && !topic.name().contains("..inbox.") {
            names.push(topic.name());
        }
    }
    names.sort();
    connection.unreplicated.lock().extend(names.iter().map(|&name| name.into()));
    let Some(first) = names.first() else { return Ok(risks) };
    let others =
        if names.len() > 1 { format!(" (and so have {} more)", names.len() - 1) } else { String::new() };
    Ok(vec![format!("topic '{first}' has one replica{others}, {UNREPLICATED}")])
}

fn risks_in(cluster: &Cluster, configured: i32) -> Vec<String> {
    if !cluster.has_several_brokers() {
        return Vec::new();
    }
    let mut risks = Vec::new();
    match (new_replicas(cluster, configured), cluster.min_in_sync) {
        (Some(1), _) => risks.push(
            "new topics get one replica, so they stop with their Kafka broker, and are lost with that one's disk; set \
             `backends.kafka.replication = 3`",
        ),
        (_, Some(1)) => risks.push(
            "Kafka confirms a message that only one replica has; set `min.insync.replicas=2` on the brokers or on each \
             topic, with three replicas",
        ),
        (Some(replicas), Some(needed)) if replicas <= needed => risks.push(
            "new topics need all their replicas, so publishes fail while a Kafka broker is down; set \
             `backends.kafka.replication` above the brokers' `min.insync.replicas`",
        ),
        _ => {}
    }
    if cluster.position_replicas == Some(1) {
        risks.push(
            "the groups' positions have one replica, so groups stop with their Kafka broker; set \
             `offsets.topic.replication.factor=3` on the brokers, and give `__consumer_offsets` three replicas",
        );
    }
    risks.into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_cluster_with_too_few_replicas_has_a_risk() {
        let risks = |brokers, default_replicas, min_in_sync, configured| {
            let (default_replicas, min_in_sync) = (Some(default_replicas), Some(min_in_sync));
            risks_in(&Cluster { brokers, default_replicas, min_in_sync, ..Cluster::default() }, configured)
                .concat()
        };
        assert_eq!(
            [risks(1, 1, 1, BROKERS_DEFAULT), risks(3, 3, 2, BROKERS_DEFAULT), risks(3, 1, 2, 3)],
            [""; 3]
        );
        assert!(risks(3, 1, 1, BROKERS_DEFAULT).contains("one replica, so they stop"));
        assert!(risks(3, 3, 2, 1).contains("one replica, so they stop"));
        assert!(risks(3, 3, 1, BROKERS_DEFAULT).contains("`min.insync.replicas=2`"));
        assert!(risks(3, 3, 2, 2).contains("need all their replicas"));
    }
}
