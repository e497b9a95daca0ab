//! Trying a role's permissions, with a producer that sends nothing and with readers that take nothing.

use std::sync::Arc;

use anymq_core::{Access, Result, Settings, Topic, TopicKind};
use pulsar::SubType;

use super::{groups::group_exists, topics::topic_exists};
use crate::{
    connection::{Cluster, TopicProducer},
    protocol::consumer::Subscription,
};

pub(crate) async fn check_access(cluster: &Arc<Cluster>, access: &Access) -> Result<()> {
    match access {
        Access::Publish(topic) => {
            TopicProducer::open(cluster, &existing(cluster, topic, access).await?).await.map(drop)
        }
        Access::Consume(spec) => match spec.group() {
            Some(group) if group_exists(cluster, spec.topic(), group).await? => Ok(()),
            Some(_) => Err(spec.not_found()),
            None => {
                let partitions = cluster.partitions(&existing(cluster, spec.topic(), access).await?).await?;
                cluster
                    .attach(&partitions[0], &Subscription::private(SubType::Exclusive))
                    .await?
                    .0
                    .close()
                    .await
            }
        },
        _ => Err(access.cannot_be_tried()),
    }
}

/// The topic's full name.
async fn existing(cluster: &Cluster, topic: &Topic, access: &Access) -> Result<String> {
    let name = cluster.config.names.topic(topic);
    if topic_exists(cluster, topic).await? {
        Ok(name)
    } else if topic.kind() == TopicKind::Control {
        // The broker deletes it while nobody uses it, and makes it again.
        Err(access.cannot_be_tried())
    } else {
        Err(Settings::missing_topic(&name))
    }
}
