//! Publishing: a whole batch is written before its first confirmation is awaited.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use anymq_core::{
    Error, ErrorKind, Group, GroupSpec, Outbound, QueueMessage, Receipts, Result, Settings, Topic, TopicKind,
    now_ms,
};
use futures::{FutureExt, future::BoxFuture};
use lapin::{
    Confirmation,
    options::BasicPublishOptions,
    types::{ShortString, is_sendable_short_string},
};
use tokio::time::{Instant, timeout_at};

use crate::{AmqpQueue, config::Config, delay::Wait, error, lanes::Lane, mapping, names::Route};

/// All properties must fit one frame, also once the broker has added its record of each hop down the delay ladder.
const FRAME_RESERVE: usize = 16 * 1024;

/// Deleting an exchange unbinds it from the ladder without a word, so the binding is renewed this often.
const LADDER_TRUST: Duration = Duration::from_secs(5);

/// What has become of one message.
#[derive(Clone)]
enum Fate {
    /// It was not sent, or the broker has not answered.
    Open,
    /// The broker sent it back, since no queue took it.
    Returned,
    Settled(Result<()>),
}

struct Item<'a> {
    message: &'a QueueMessage,
    /// Replaces the topic's route, for a message that is meant for one group only.
    direct: Option<Route>,
    fate: Fate,
}

impl<'a> Item<'a> {
    fn new(config: &Config, topic: &Topic, message: &'a QueueMessage) -> Self {
        let group = message.only_group().filter(|_| topic.kind() == TopicKind::Plain);
        match group.map(|group| config.route_to_group(topic, &Group::new(group)?)).transpose() {
            Ok(direct) => Self { message, direct, fate: Fate::Open },
            Err(error) => Self { message, direct: None, fate: Fate::Settled(Err(error)) },
        }
    }
}

pub(crate) async fn publish(queue: &AmqpQueue, batch: Outbound) -> Receipts {
    let topic = batch.topic();
    let mut items: Vec<_> =
        batch.messages().iter().map(|message| Item::new(&queue.config, topic, message)).collect();
    let outcome = timeout_at(batch.deadline(), deliver(queue, topic, batch.deadline(), &mut items)).await;
    let unsettled = || match &outcome {
        Ok(Err(error)) => error.clone(),
        _ if queue.publishing.open_link().is_some_and(|link| link.is_blocked()) => {
            blocked(ErrorKind::Timeout)
        }
        _ => Error::new(ErrorKind::Timeout, "RabbitMQ did not confirm the message in time; it may have it"),
    };
    let receipt = |item: Item<'_>| match item.fate {
        Fate::Settled(receipt) => receipt,
        Fate::Open => Err(unsettled()),
        Fate::Returned => Err(unroutable(&queue.config, topic, item.direct.as_ref())),
    };
    items.into_iter().map(receipt).collect()
}

async fn deliver(queue: &AmqpQueue, topic: &Topic, deadline: Instant, items: &mut [Item<'_>]) -> Result<()> {
    send(queue, topic, deadline, items).await?;
    if topic.kind() == TopicKind::Plain || !items.iter().any(|item| matches!(item.fate, Fate::Returned)) {
        return Ok(());
    }
    for item in items.iter_mut().filter(|item| matches!(item.fate, Fate::Returned)) {
        item.fate = Fate::Open;
    }
    if topic.kind() == TopicKind::DeadLetters {
        let holding = GroupSpec::durable(topic.clone(), Group::holding()).with_ordered(true);
        queue.admin().await?.declare_group(&holding).await?;
        send(queue, topic, deadline, items).await
    } else {
        // A foreign reply address that is no queue may be a topic, as it is on the other backends.
        send(queue, &Topic::new(topic.as_str())?, deadline, items).await
    }
}

/// Whether a message that no queue takes must come back, instead of being dropped.
fn is_mandatory(queue: &AmqpQueue, topic: &Topic) -> bool {
    match topic.kind() {
        TopicKind::DeadLetters => true,
        TopicKind::Inbox => !topic.is_anymq_inbox(),
        _ => !queue.config.may_create(topic) || queue.config.names_queues(topic),
    }
}

/// Sends the items that are open.
async fn send(queue: &AmqpQueue, topic: &Topic, deadline: Instant, items: &mut [Item<'_>]) -> Result<()> {
    let slot = queue.lanes.slot(topic);
    let mut held = slot.lock().await;
    let lane = match held.take().filter(|lane| lane.channel.status().connected()) {
        Some(lane) => held.insert(lane),
        None => held.insert(open(queue, topic).await?),
    };
    // What the client is given now, it would send whenever the alarm ends, long after the deadline.
    if lane.link.is_blocked() {
        return Err(blocked(ErrorKind::Unavailable));
    }
    let may_wait = topic.kind() != TopicKind::Inbox;
    let due = items.iter().filter_map(|item| item.message.deliver_at_ms()).max().filter(|_| may_wait);
    let longest = Wait::until(due, now_ms());
    if let Some(wait) = longest {
        prepare_ladder(queue, topic, lane, wait, items).await?;
    }
    if Instant::now() >= deadline {
        return Ok(());
    }
    let mandatory = is_mandatory(queue, topic);
    let confirmations = write(queue, lane, mandatory, longest, items);
    if mandatory || items.iter().any(|item| item.direct.is_some()) {
        // The client pins a returned message on whichever publish is confirmed next. So this batch has the channel to
        // itself, and if it is given up, the channel goes with it.
        let lane = held.take();
        confirm(confirmations, items).await;
        *held = lane;
    } else {
        drop(held);
        confirm(confirmations, items).await;
    }
    Ok(())
}

async fn open(queue: &AmqpQueue, topic: &Topic) -> Result<Lane> {
    let route = queue.config.route(topic)?;
    if !route.exchange.is_empty() {
        queue.admin().await?.declare_topic(topic).await?;
    }
    let link = queue.publishing.link().await?;
    if link.is_blocked() {
        return Err(blocked(ErrorKind::Unavailable));
    }
    queue.lanes.make_room(link.channel_max());
    let channel = link.channel().await?;
    channel.confirm_select(Default::default()).await.map_err(error::failed)?;
    Ok(Lane { link, channel, route, ladder_ready: None })
}

async fn prepare_ladder(
    queue: &AmqpQueue,
    topic: &Topic,
    lane: &mut Lane,
    wait: Wait,
    items: &[Item<'_>],
) -> Result<()> {
    let now = now_ms();
    let waiting = items.iter().filter(|item| Wait::until(item.message.deliver_at_ms(), now).is_some());
    let direct: HashMap<&str, &Route> =
        waiting.filter_map(|item| item.direct.as_ref()).map(|route| (route.key.as_str(), route)).collect();
    let is_ready =
        lane.ladder_ready.is_some_and(|(since, ready)| ready.covers(wait) && since.elapsed() < LADDER_TRUST);
    if is_ready && direct.is_empty() {
        return Ok(());
    }
    let mut admin = queue.admin().await?;
    admin.declare_topic(topic).await?;
    lane.link.ladder.prepare(admin.channel().await?, wait, &lane.route).await?;
    for route in direct.into_values() {
        lane.link.ladder.prepare(admin.channel().await?, wait, route).await?;
    }
    lane.ladder_ready = Some((Instant::now(), wait));
    Ok(())
}

/// The broker's answer to the item at an index.
type Pending<'a> = (usize, BoxFuture<'a, lapin::Result<Confirmation>>);

/// Hands the open items to the client, in order. None waits on the ladder for more than `longest`.
fn write<'a>(
    queue: &AmqpQueue,
    lane: &Lane,
    mandatory: bool,
    longest: Option<Wait>,
    items: &mut [Item<'a>],
) -> Vec<Pending<'a>> {
    let (now, channel) = (now_ms(), std::sync::Arc::new(lane.channel.clone()));
    let frame_max = lane.link.frame_max();
    let room = frame_max - FRAME_RESERVE.min(frame_max / 2);
    let (mut pending, mut failed_keys) = (Vec::with_capacity(items.len()), HashSet::new());
    for (at, item) in items.iter_mut().enumerate().filter(|(_, item)| matches!(item.fate, Fate::Open)) {
        let message = item.message;
        if message.key().is_some_and(|key| failed_keys.contains(key)) {
            let text = "an earlier message with this key was refused, so this one was not sent";
            item.fate = Fate::Settled(Err(Error::new(ErrorKind::Backend, text)));
            continue;
        }
        let wait = Wait::until(message.deliver_at_ms(), now).min(longest);
        let route = item.direct.as_ref().unwrap_or(&lane.route);
        let steering = wait.map(|wait| wait.headers(route));
        let (properties, header_bytes) = mapping::to_native(message, queue.config.queue_type, now, steering);
        // The client would drop the whole connection over this.
        if header_bytes > room {
            let text = format!(
                "the headers take {header_bytes} bytes, and RabbitMQ's `frame_max` leaves room for {room}; \
                 move some into the payload"
            );
            item.fate = Fate::Settled(Err(Error::new(ErrorKind::TooLarge, text)));
            failed_keys.extend(message.key());
            continue;
        }
        let exchange = wait.map_or_else(|| route.exchange.clone(), |wait| lane.link.ladder.entrance(wait));
        let (channel, key) = (channel.clone(), route.key.clone());
        let options = BasicPublishOptions { mandatory: mandatory || item.direct.is_some(), immediate: false };
        let mut confirmation = async move {
            channel.basic_publish(exchange, key, options, message.body(), properties).await?.await
        }
        .boxed();
        // The first poll queues the frames, which fixes their order.
        if let Some(early) = (&mut confirmation).now_or_never() {
            confirmation = std::future::ready(early).boxed();
        }
        pending.push((at, confirmation));
    }
    pending
}

async fn confirm(mut pending: Vec<Pending<'_>>, items: &mut [Item<'_>]) {
    // The others are mostly there by then, so that the batch wakes this task twice, and not each message.
    // If the last is late, the others must not share its fate.
    if let [_, .., (_, last)] = &mut pending[..]
        && let Ok(outcome) = tokio::time::timeout(Duration::from_millis(50), last.as_mut()).await
    {
        *last = std::future::ready(outcome).boxed();
    }
    // A return comes with the confirmation of its own message or an earlier one, so it is known in time.
    let mut returned: HashSet<Option<ShortString>> = HashSet::new();
    for (at, confirmation) in pending {
        let Item { message, fate, .. } = &mut items[at];
        *fate = match confirmation.await {
            Ok(confirmation) => {
                let taken = confirmation.is_ack();
                returned.extend(confirmation.take_message().map(|back| back.properties.message_id().clone()));
                let native_id = || Some(message.message_id()).filter(|id| is_sendable_short_string(id));
                if !returned.is_empty() && returned.contains(&native_id().map(Into::into)) {
                    Fate::Returned
                } else {
                    Fate::Settled(if taken { Ok(()) } else { Err(rejected()) })
                }
            }
            Err(error) => Fate::Settled(Err(lost(message, error))),
        };
    }
}

/// The error of a message whose channel was closed, maybe because of another message.
fn lost(message: &QueueMessage, error: lapin::Error) -> Error {
    match error::reply(&error) {
        Some((_, why)) if why.contains(&format!("message size {} ", message.body().len())) => {
            let text = format!("RabbitMQ answered {why:?}; send less, or raise its `max_message_size`");
            Error::new(ErrorKind::TooLarge, text)
        }
        Some((_, why)) if why.contains("message size") => {
            Error::new(ErrorKind::Unavailable, "RabbitMQ closed the channel over another, oversized message")
        }
        _ => error::interrupted(error),
    }
}

/// The error of a message that the broker sent back.
fn unroutable(config: &Config, topic: &Topic, direct: Option<&Route>) -> Error {
    let text = match (direct, config.route(topic)) {
        (Some(route), _) => format!(
            "the message is for one group, whose queue {:?} does not exist; declare the group, or create the queue",
            route.key.as_str()
        ),
        (None, Ok(route)) if config.names_queues(topic) => format!(
            "no queue takes the message from the exchange {:?} with the routing key {:?}; bind the `queues` of \
             `topics.{:?}.amqp`, or correct `exchange` and `routing_key` there. If a queue is missing, declare its \
             group with `create_topics = true`",
            route.exchange.as_str(),
            route.key.as_str(),
            topic.as_str()
        ),
        _ => return Settings::missing_topic(topic.as_str()).context("no queue takes the message"),
    };
    Error::new(ErrorKind::NotFound, text)
}

fn rejected() -> Error {
    let text =
        "a queue rejected the message: it is at its length limit, or out of service; others may have a copy";
    Error::new(ErrorKind::Unavailable, text)
}

fn blocked(kind: ErrorKind) -> Error {
    Error::new(kind, "RabbitMQ is blocking publishers because it is short of memory or disk; free some")
}
