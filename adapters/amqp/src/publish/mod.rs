//! Publishing. A whole batch is written before its first confirmation is awaited.
//!
//! All of it runs in the caller's task. These invariants hold:
//!
//! - A batch is written while it holds the lock of its topic's channel. The lock is fair, so batches reach the broker
//!   in the order in which they came.
//! - lapin attaches a returned message to whichever publish of the channel is confirmed next. So a batch whose messages may
//!   be returned has the channel to itself: it waits until earlier ones are confirmed, and keeps the lock until it is.
//!   Any other batch releases the lock once written.
//! - Nothing is written after the deadline, or while the broker blocks publishers.

mod batch;
mod channels;

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Group, GroupSpec, Outbound, Receipts, Result, Topic, TopicKind, now_ms};
use tokio::time::{Instant, sleep, timeout_at};

pub(crate) use self::channels::PublishChannels;
use self::{
    batch::{Batch, IfReturned},
    channels::{PublishChannel, Routing},
};
use crate::{
    admin::{self, AdminChannel},
    connection::{Client, exchanges},
    error,
    names::{self, EXCHANGE},
};

/// A node of a cluster may not yet know an inbox that another has just made. For this long after the first reply to an inbox, one
/// that no queue takes is sent again.
const NEW_INBOX_KNOWN_AFTER: Duration = Duration::from_secs(1);

pub(crate) async fn publish(client: &Client, channels: &PublishChannels, outbound: &Outbound) -> Receipts {
    let mut batch = Batch::new(&client.config, outbound);
    match timeout_at(outbound.deadline(), send_and_reroute(client, channels, &mut batch)).await {
        Ok(Err(error)) => batch.finish(|| error.clone()),
        Ok(Ok(())) | Err(_) => batch.finish(|| timed_out(client)),
    }
}

/// Sends the batch. Dead letters and replies that no queue took are sent a second time.
async fn send_and_reroute(client: &Client, channels: &PublishChannels, batch: &mut Batch<'_>) -> Result<()> {
    let topic = batch.outbound.topic();
    // An alternate exchange would take dead letters whose queue was deleted, and the broker would return none.
    if topic.is_dead_letters() {
        let queue = names::queue(&client.config, topic, &Group::holding())?.name;
        match AdminChannel::open(client).await?.find_queue(&queue).await {
            Ok(None) => {
                declare_holding_group(client, topic).await?;
                tracing::warn!(%queue, "a queue of dead letters was missing, and is made again; any earlier letters are lost");
            }
            Err(error) if error.kind() != ErrorKind::Auth => return Err(error),
            _ => {}
        }
    }
    send(client, channels, topic, batch).await?;
    while topic.is_anymq_inbox() && batch.retry_returned() {
        sleep(NEW_INBOX_KNOWN_AFTER / 20).await;
        send(client, channels, topic, batch).await?;
    }
    if topic.kind() == TopicKind::Plain || !batch.retry_returned() {
        return Ok(());
    }
    if topic.kind() == TopicKind::DeadLetters {
        // Their queue was deleted.
        declare_holding_group(client, topic).await?;
        send(client, channels, topic, batch).await
    } else {
        // A foreign reply address that is no queue may be a topic, as it is on the other backends.
        send(client, channels, &Topic::new(topic.as_str()).map_err(|_| topic.gone())?, batch).await
    }
}

async fn declare_holding_group(client: &Client, topic: &Topic) -> Result<()> {
    let holding = GroupSpec::durable(topic.clone(), Group::holding()).with_ordered(true);
    admin::declare_group(&mut AdminChannel::open(client).await?, &holding).await.map(drop)
}

/// Sends the batch's pending messages to `topic`, and records the broker's answers. An error means that none was sent.
async fn send(
    client: &Client,
    channels: &PublishChannels,
    topic: &Topic,
    batch: &mut Batch<'_>,
) -> Result<()> {
    let slot = channels.slot(topic);
    let mut locked = slot.lock().await;
    let channel = match locked.take() {
        Some(channel) if channel.is_open() => locked.insert(channel),
        _ => locked.insert(channels.open(client, topic).await?),
    };
    check_unblocked(channel)?;
    client.deleted_exchanges.check_may_publish(&channel.route.exchange)?;
    if matches!(channel.routing, Routing::CutOff(since) if since.elapsed() < exchanges::NOTICED_AFTER) {
        return Err(exchanges::unbound(&channel.route.exchange));
    }
    // Nothing is delayed on its way to an inbox.
    let delays_from_ms = if topic.kind() == TopicKind::Inbox { u64::MAX } else { now_ms() };
    let ladders = batch.ladders(delays_from_ms);
    if !ladders.is_empty() {
        for missing in channel.prepare_delays(client, topic, ladders, batch.delayed_group_routes()).await? {
            batch.fail_group_route(&missing);
        }
    }
    batch.if_returned = if_returned(client, topic, channel);
    let mandatory = batch.if_returned.is_some();
    let may_be_returned = mandatory || batch.has_group_routes();
    if may_be_returned {
        channel.channel.wait_for_confirms().await.map_err(error::closed_by_others)?;
        check_unblocked(channel)?;
    }
    channel.demand_witness().await?;
    if Instant::now() >= batch.outbound.deadline() {
        return Ok(());
    }
    let unconfirmed = batch.write(channel, mandatory, delays_from_ms);
    if may_be_returned {
        // The channel is taken out of its slot so that it closes if this future is dropped.
        let channel = locked.take();
        batch.await_confirmations(unconfirmed).await;
        *locked = channel;
        if let Some(channel) = &mut *locked {
            note_routing(channel, batch);
        }
    } else {
        drop(locked);
        batch.await_confirmations(unconfirmed).await;
    }
    Ok(())
}

/// lapin would keep the messages and send them when the alarm ends, which may be long after the deadline.
fn check_unblocked(channel: &PublishChannel) -> Result<()> {
    if channel.connection.is_blocked() { Err(error::blocked(ErrorKind::Unavailable)) } else { Ok(()) }
}

/// What becomes of a message that no queue takes. `None` lets the broker drop it.
fn if_returned(client: &Client, topic: &Topic, channel: &PublishChannel) -> Option<IfReturned> {
    let config = &client.config;
    let exchange = &channel.route.exchange;
    match topic.kind() {
        TopicKind::Inbox if topic.is_anymq_inbox() => (config.may_be_cluster()
            && channel.opened.elapsed() < NEW_INBOX_KNOWN_AFTER)
            .then_some(IfReturned::Fail),
        TopicKind::Inbox if names::is_direct_reply(topic) => None,
        TopicKind::Inbox | TopicKind::DeadLetters => Some(IfReturned::Fail),
        _ if !topic.is_users() => None,
        _ if client.deleted_exchanges.contains(exchange) => Some(IfReturned::BlameDeletion),
        _ if !config.settings.may_create(topic) || names::has_foreign_queues(config, topic) => {
            Some(IfReturned::Fail)
        }
        _ if exchange.is_empty() || exchange.as_str() == EXCHANGE => None,
        _ if matches!(channel.routing, Routing::Routed) => Some(IfReturned::Wait),
        _ => Some(IfReturned::Confirm),
    }
}

fn note_routing(channel: &mut PublishChannel, batch: &Batch<'_>) {
    channel.routing = match (batch.if_returned, batch.was_routed, channel.routing) {
        (Some(IfReturned::Wait), Some(false), _) => Routing::CutOff(Instant::now()),
        (Some(IfReturned::Confirm), Some(false), Routing::CutOff(_)) => {
            let (topic, exchange) = (batch.outbound.topic(), &channel.route.exchange);
            tracing::warn!(%topic, %exchange, "no queue is bound for a topic any more, so its messages are dropped");
            Routing::Unknown
        }
        (Some(IfReturned::Confirm), Some(true), _) => Routing::Routed,
        (.., unchanged) => unchanged,
    };
}

fn timed_out(client: &Client) -> Error {
    if client.publishing.if_open().is_some_and(|connection| connection.is_blocked()) {
        return error::blocked(ErrorKind::Timeout);
    }
    Error::new(ErrorKind::Timeout, "RabbitMQ did not confirm the message in time; it may have it")
}
