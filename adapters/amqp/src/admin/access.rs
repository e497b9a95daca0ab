//! Trying a user's rights. The broker checks a right before anything else, so a request that can have no effect shows it.

use anymq_core::{Access, ErrorKind, GroupSpec, Result, Settings, Topic, adapter::run_to_completion};
use lapin::BasicProperties;

use super::channel::{AdminChannel, exchange_exists};
use crate::{
    connection::Client,
    error, names,
    protocol::values::{table, text},
};

pub(crate) async fn check_access(client: &Client, access: &Access) -> Result<()> {
    match access {
        Access::Publish(topic) => try_publishing(client, topic).await,
        Access::Consume(spec) if spec.group().is_some() => try_consuming(client, spec).await,
        _ => Err(access.cannot_be_tried()),
    }
}

/// Publishes in a transaction that is rolled back.
async fn try_publishing(client: &Client, topic: &Topic) -> Result<()> {
    let route = names::route(&client.config, topic)?;
    let connection = client.probing.connection().await?;
    if !route.exchange.is_empty()
        && matches!(exchange_exists(&connection.open_channel().await?, &route.exchange).await, Ok(false))
    {
        return Err(Settings::missing_topic(topic.as_str()));
    }
    let channel = connection.open_channel().await?;
    channel.tx_select().await.map_err(error::failed)?;
    let publishing =
        channel.basic_publish(route.exchange, route.key, Default::default(), &[], BasicProperties::default());
    // The refusal is the answer to the first request that waits for one, so that must be under way before it comes.
    let (published, rolled_back) = tokio::join!(biased; publishing, channel.tx_rollback());
    published.map(drop).and(rolled_back).map_err(error::failed)
}

/// Consumes with an argument that the broker refuses.
async fn try_consuming(client: &Client, spec: &GroupSpec) -> Result<()> {
    let group = spec.group().ok_or_else(|| spec.not_found())?;
    let queue = names::queue(&client.config, spec.topic(), group)?.name;
    let mut admin = AdminChannel::open(client).await?;
    admin.find_queue(&queue).await?.ok_or_else(|| spec.not_found())?;
    let channel = client.probing.connection().await?.open_channel().await?;
    let invalid = table("x-priority", text("none"));
    let probe = async move {
        Ok(channel.basic_consume(queue, "anymq-probe".into(), Default::default(), invalid).await)
    };
    match run_to_completion(probe).await?.map_err(error::failed) {
        Err(error) if error.kind() != ErrorKind::Backend => Err(error),
        _ => Ok(()),
    }
}
