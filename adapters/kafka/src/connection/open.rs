//! Connecting, and finding at once the settings that can never work.

use std::sync::Arc;

use anymq_core::{Result, Settings};
use rdkafka::{
    admin::{AdminOptions, ResourceSpecifier},
    metadata::Metadata,
};

use super::{
    group_client::{GroupClient, TopicGroup},
    shared::Connection,
};
use crate::{
    config::{self, Config},
    protocol::threads,
};

pub(crate) async fn open(settings: &Settings) -> Result<Arc<Connection>> {
    let settings = settings.clone();
    threads::run(move || {
        let connection = Connection::new(Config::read(&settings)?)?;
        check_consumer_options(&connection.config)?;
        let metadata = connection.ping()?;
        check_message_size(&connection, &metadata)?;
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

/// Refuses limits that allow more than the broker takes. A broker that does not tell its limit passes.
fn check_message_size(connection: &Connection, metadata: &Metadata) -> Result<()> {
    let needed = connection.config.max_batch_bytes;
    match broker_max_bytes(connection, metadata) {
        Some(limit) if limit < needed => {
            Err(config::too_large(needed, limit, "the broker", ", or raise the broker's `message.max.bytes`"))
        }
        _ => Ok(()),
    }
}

fn broker_max_bytes(connection: &Connection, metadata: &Metadata) -> Option<usize> {
    let broker = ResourceSpecifier::Broker(metadata.brokers().first()?.id());
    let options = AdminOptions::new().request_timeout(Some(connection.config.timeout / 2));
    let answer = connection.admin_request(async |admin| admin.describe_configs([&broker], &options).await);
    let settings = answer.ok()?.into_iter().next()?.ok()?;
    settings.get("message.max.bytes")?.value.as_ref()?.parse().ok()
}
