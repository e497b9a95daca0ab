//! Asking a broker about topics: who serves one, what partitions it has, and which there are.

use anymq_core::{Error, ErrorKind, Result};
use pulsar::proto::{
    CommandGetTopicsOfNamespace, CommandLookupTopic, CommandPartitionedTopicMetadata,
    command_lookup_topic_response::LookupType,
};

use super::{command::command, connection::Connection, newer_fields};
use crate::{config::Config, error, names};

/// Where a connection leads.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    /// Whichever address of `url` answers first.
    Service,
    /// The broker at this `host:port`.
    Broker(String),
    /// The broker at this `host:port`, through the proxy at `url`.
    Proxied(String),
}

/// A broker's answer to the question of who serves a topic.
pub(crate) enum Lookup {
    Owner(Target),
    /// Another broker must be asked, and be given this flag.
    Redirect {
        to: Target,
        authoritative: Option<bool>,
    },
}

/// Asks one broker who serves a topic or a partition.
pub(crate) async fn owner(
    connection: &Connection,
    config: &Config,
    topic: &str,
    authoritative: Option<bool>,
) -> Result<Lookup> {
    let build = |request_id| {
        let lookup = CommandLookupTopic {
            topic: topic.into(),
            request_id,
            authoritative,
            advertised_listener_name: config.listener.clone(),
            ..Default::default()
        };
        command!(Lookup, lookup_topic: lookup)
    };
    let answer = connection.request(build, |answer| answer.lookup_topic_response).await?;
    let url = if config.address.tls().is_some() {
        answer.broker_service_url_tls()
    } else {
        answer.broker_service_url()
    };
    let address = url.split_once("://").map_or(url, |(_, rest)| rest).trim_end_matches('/').to_owned();
    let target = if answer.proxy_through_service_url() {
        Target::Proxied(address)
    } else if address.is_empty() {
        let text = "the topic's broker advertises no address with the scheme of `url`; change either";
        return Err(Error::new(ErrorKind::Config, text));
    } else {
        Target::Broker(address)
    };
    if answer.response() == LookupType::Connect {
        Ok(Lookup::Owner(target))
    } else {
        Ok(Lookup::Redirect { to: target, authoritative: answer.authoritative })
    }
}

/// The names of a topic's partitions, or its own name if it is not partitioned. Asking may create the topic.
pub(crate) async fn partitions(connection: &Connection, topic: &str) -> Result<Vec<String>> {
    let build = |request_id| {
        let query = CommandPartitionedTopicMetadata { topic: topic.into(), request_id, ..Default::default() };
        command!(PartitionedMetadata, partition_metadata: query)
    };
    let answer = connection.request(build, |answer| answer.partition_metadata_response).await?;
    if answer.error.is_some() {
        return Err(error::refused(answer.error(), answer.message()).context(topic));
    }
    match answer.partitions() {
        0 => Ok(vec![topic.into()]),
        count => Ok((0..count).map(|index| names::partition(topic, index)).collect()),
    }
}

/// Whether a topic exists, if the broker can tell that in one request. It neither loads nor creates the topic.
pub(crate) async fn exists(connection: &Connection, topic: &str) -> Result<Option<bool>> {
    if !connection.tells_existence() {
        return Ok(None);
    }
    let build = |request_id| newer_fields::partitions_of_existing(topic.into(), request_id);
    let answer = connection.request(build, |answer| answer.partition_metadata_response).await?;
    if answer.error.is_none() {
        return Ok(Some(true));
    }
    match error::refused(answer.error(), answer.message()) {
        missing if missing.kind() == ErrorKind::NotFound => Ok(Some(false)),
        other => Err(other.context(topic)),
    }
}

/// The full names of a namespace's topics and partitions.
pub(crate) async fn topics(connection: &Connection, namespace: String) -> Result<Vec<String>> {
    let build = |request_id| {
        let query = CommandGetTopicsOfNamespace { request_id, namespace, ..Default::default() };
        command!(GetTopicsOfNamespace, get_topics_of_namespace: query)
    };
    Ok(connection.request(build, |answer| answer.get_topics_of_namespace_response).await?.topics)
}
