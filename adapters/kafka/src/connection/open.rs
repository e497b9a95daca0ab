//! Connecting, and finding at once the settings that can never work.

use std::sync::Arc;

use anymq_core::{Result, Settings, adapter::Version};
use rdkafka::{
    admin::{AdminOptions, ConfigResource, ResourceSpecifier},
    metadata::Metadata,
};
use tokio::runtime::Handle;

use super::{
    cluster::Cluster,
    group_client::{GroupClient, TopicGroup},
    shared::Connection,
};
use crate::{
    config::{self, Config},
    protocol::threads,
};

pub(crate) async fn open(settings: &Settings) -> Result<Arc<Connection>> {
    let settings = settings.clone();
    let runtime = Handle::try_current().ok();
    threads::run(move || {
        // Tokens are fetched on the program's runtime.
        let config = {
            let _entered = runtime.as_ref().map(Handle::enter);
            Config::read(&settings)?
        };
        let mut connection = Connection::new(config)?;
        check_consumer_options(&connection.config)?;
        connection.cluster = describe_cluster(&connection, &connection.ping()?);
        check_message_size(&connection)?;
        connection.config.has_logged_in = true;
        Ok(Arc::new(connection))
    })
    .await
}

/// Finds options that contradict each other, which librdkafka does only as it makes a client.
fn check_consumer_options(config: &Config) -> Result<()> {
    if config.has_options() {
        let unused = TopicGroup { topic: String::new(), group: "anymq..check".into(), commit_metadata: "" };
        GroupClient::for_queries(config, unused)?;
    }
    Ok(())
}

/// Refuses limits that allow more than the broker takes. A broker that does not tell its limit passes, and so does one whose
/// joined topics all have a higher limit of their own.
fn check_message_size(connection: &Connection) -> Result<()> {
    let needed = connection.config.max_batch_bytes;
    let has_room = |topic: &&str| {
        connection.topic_settings(topic).is_ok_and(|settings| settings.max_message_bytes() >= Some(needed))
    };
    let joined: Vec<_> = connection.config.names.joined_topics().collect();
    match connection.cluster.max_message_bytes {
        Some(limit) if limit < needed && (joined.is_empty() || !joined.iter().all(has_room)) => {
            Err(config::too_large(needed, limit, "the broker", ", or raise the broker's `message.max.bytes`"))
        }
        _ => Ok(()),
    }
}

/// It asks the broker that has just answered, since another may be listed and silent.
fn describe_cluster(connection: &Connection, metadata: &Metadata) -> Cluster {
    let brokers = metadata.brokers();
    let answering =
        brokers.iter().find(|broker| broker.id() == metadata.orig_broker_id()).or(brokers.first());
    let settings = answering.and_then(|broker| broker_settings(connection, broker.id()));
    let text = |key| settings.as_ref()?.get(key)?.value.as_deref();
    let number = |key| text(key)?.parse().ok();
    Cluster {
        brokers: brokers.len(),
        max_message_bytes: number("message.max.bytes"),
        default_replicas: number("default.replication.factor"),
        min_in_sync: number("min.insync.replicas"),
        version: text("inter.broker.protocol.version").and_then(Version::find),
        position_replicas: number("offsets.topic.replication.factor"),
    }
}

fn broker_settings(connection: &Connection, id: i32) -> Option<ConfigResource> {
    let broker = ResourceSpecifier::Broker(id);
    let options = AdminOptions::new().request_timeout(Some(connection.config.timeout / 2));
    let answer = connection.admin_request(async |admin| admin.describe_configs([&broker], &options).await);
    answer.ok()?.into_iter().next()?.ok()
}
