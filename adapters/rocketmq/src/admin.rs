//! Checking the brokers, and removing things from them.

use anymq_core::{Error, ErrorKind, Resource, Result, Settings};
use futures::future::try_join_all;
use rocketmq_protocol::code::request_code::RequestCode;
use serde_json::json;

use crate::{connection::Connection, error, groups, queue::Broker, request::Request, topics};

/// What a broker takes unless it is configured for more.
const USUAL_MAX_MESSAGE: usize = 4 << 20;

/// What fits into the 16 MiB of one request.
const MAX_MESSAGE: usize = 15 << 20;

/// Reaches the brokers for the first time, and checks that they take the largest message.
pub(crate) async fn greet(connection: &Connection, settings: &Settings) -> Result<()> {
    let silent = |_| error::unreachable(&connection.config.name_servers.to_string(), "it does not answer");
    let brokers =
        tokio::time::timeout(settings.connect_timeout(), ping(connection)).await.map_err(silent)??;
    let wanted = settings.max_message_bytes();
    for broker in brokers.iter().filter(|_| wanted > USUAL_MAX_MESSAGE) {
        let answer =
            connection.link.call(&broker.address, Request::new(RequestCode::GetBrokerConfig)).await?.body();
        let text = String::from_utf8_lossy(&answer);
        let limit = text.lines().find_map(|line| line.strip_prefix("maxMessageSize=")?.parse().ok());
        let limit = limit.unwrap_or(USUAL_MAX_MESSAGE).min(MAX_MESSAGE);
        if wanted > limit {
            let text = format!(
                "`limits.payload` allows messages of {wanted} bytes with their headers, and RocketMQ at {} carries \
                 {limit}; lower it, or raise the broker's `maxMessageSize` (to 15 MiB at most)",
                broker.address
            );
            return Err(Error::new(ErrorKind::Config, text));
        }
    }
    Ok(())
}

/// Sends every master a heartbeat that joins nothing. Name servers check no credentials; brokers do.
pub(crate) async fn ping(connection: &Connection) -> Result<Vec<Broker>> {
    let brokers = topics::brokers(connection).await?;
    let body =
        json!({ "clientID": connection.config.client_name, "consumerDataSet": [], "producerDataSet": [] });
    let request = Request::new(RequestCode::HeartBeat).with_json(&body);
    try_join_all(brokers.iter().map(|broker| connection.link.call(&broker.address, request.clone()))).await?;
    Ok(brokers)
}

pub(crate) async fn remove(connection: &Connection, what: &Resource) -> Result<()> {
    match what {
        Resource::Topic(topic) => topics::delete(connection, &connection.config.topic_name(topic)).await,
        Resource::Group(spec) if spec.group().is_some() => groups::delete(connection, spec).await,
        Resource::Group(_) => Ok(()),
        _ => Err(what.unsupported()),
    }
}
