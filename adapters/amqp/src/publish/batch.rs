//! The messages of one batch: writing them to a channel, and turning the broker's answers into receipts.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

use anymq_core::{
    Error, ErrorKind, Group, Outbound, QueueMessage, Receipts, Result, Settings, Topic, TopicKind,
    adapter::BatchResults, now_ms,
};
use futures::{FutureExt, future::BoxFuture};
use lapin::{Confirmation, options::BasicPublishOptions};
use tokio::time::timeout;

use super::channels::PublishChannel;
use crate::{
    config::Config,
    connection::exchanges,
    delay::{Ladder, Tiers},
    error, mapping,
    names::{self, Route},
};

/// All properties must fit one frame, also once the broker has added its record of each hop down the delay ladder.
const FRAME_RESERVE: usize = 16 * 1024;

/// How long the last confirmation of a batch is awaited before the earlier ones are looked at.
const LAST_CONFIRMATION_WAIT: Duration = Duration::from_millis(50);

/// What becomes of a message for all groups that no queue takes.
#[derive(Clone, Copy)]
pub(super) enum IfReturned {
    Fail,
    /// It fails, and the error says that its exchange was deleted.
    BlameDeletion,
    /// It fails for now, since queues may be bound again in a moment.
    Wait,
    /// Its topic has no groups.
    Confirm,
}

pub(super) struct Batch<'a> {
    pub(super) outbound: &'a Outbound,
    config: &'a Config,
    /// A `NotFound` in here always means that no queue takes the message.
    results: BatchResults<'a>,
    /// By index, the routes of the messages that are meant for one group only. They replace the topic's route.
    group_routes: BTreeMap<usize, Route>,
    /// The indexes of the messages that were taken for returned, in either round.
    returned: Vec<usize>,
    /// `None` if the broker is not asked to return them.
    pub(super) if_returned: Option<IfReturned>,
    /// Whether queues took those that went straight to the topic's exchange, if any did.
    pub(super) was_routed: Option<bool>,
}

/// A message that was handed to lapin.
pub(super) struct Unconfirmed<'a> {
    index: usize,
    confirmation: BoxFuture<'a, lapin::Result<Confirmation>>,
}

impl<'a> Batch<'a> {
    pub(super) fn new(config: &'a Config, outbound: &'a Outbound) -> Self {
        let topic = outbound.topic();
        let mut results = BatchResults::new(outbound.messages());
        let mut group_routes = BTreeMap::new();
        for (index, message) in outbound.messages().iter().enumerate() {
            if let Some(group) = only_group(topic, message) {
                match group.and_then(|group| names::group_route(config, topic, &group)) {
                    Ok(route) => _ = group_routes.insert(index, route),
                    Err(error) => results.fail(index, error),
                }
            }
        }
        Self {
            outbound,
            config,
            results,
            group_routes,
            returned: Vec::new(),
            if_returned: None,
            was_routed: None,
        }
    }

    /// The ladders on which messages must wait from `now_ms` on, each with the longest of those waits.
    pub(super) fn ladders(&self, now_ms: u64) -> Vec<(Ladder, Tiers)> {
        let mut by_priority = BTreeMap::new();
        for message in self.outbound.messages() {
            if let Some(tiers) = Tiers::until(message.deliver_at_ms(), now_ms) {
                let priority = mapping::native_priority(message, self.config.queue_type);
                let longest = by_priority.entry(priority).or_insert(tiers);
                *longest = tiers.max(*longest);
            }
        }
        by_priority.into_iter().map(|(priority, tiers)| (Ladder { priority }, tiers)).collect()
    }

    pub(super) fn has_group_routes(&self) -> bool {
        !self.group_routes.is_empty()
    }

    /// The distinct routes to single groups that delayed messages take.
    pub(super) fn delayed_group_routes(&self) -> Vec<Route> {
        let now = now_ms();
        let mut by_queue = BTreeMap::new();
        for (&index, route) in &self.group_routes {
            if Tiers::until(self.outbound.messages()[index].deliver_at_ms(), now).is_some() {
                by_queue.insert(route.key.as_str(), route);
            }
        }
        by_queue.into_values().cloned().collect()
    }

    /// Fails the messages that take a route to a group whose queue does not exist.
    pub(super) fn fail_group_route(&mut self, missing: &Route) {
        for (&index, route) in &self.group_routes {
            if route.key == missing.key {
                self.results.fail(index, self.unroutable(index));
            }
        }
    }

    /// Hands the pending messages to lapin, in order. None waits for longer than it would have at `delays_from_ms`, for which
    /// the ladders are prepared.
    pub(super) fn write(
        &mut self,
        target: &PublishChannel,
        mandatory: bool,
        delays_from_ms: u64,
    ) -> Vec<Unconfirmed<'a>> {
        let now = now_ms();
        let channel = Arc::new(target.channel.clone());
        let queue_type = self.config.queue_type;
        let frame_max = target.connection.frame_max();
        let max_header_bytes = frame_max - FRAME_RESERVE.min(frame_max / 2);
        let mut unconfirmed = Vec::with_capacity(self.outbound.messages().len());
        for index in self.results.pending() {
            if let Some(blocked) = self.results.blocked_by(index) {
                self.results.fail(index, with_backend_kind(blocked));
                continue;
            }
            let message = &self.outbound.messages()[index];
            let group_route = self.group_routes.get(&index);
            let route = group_route.unwrap_or(&target.route);
            let tiers = Tiers::until(message.deliver_at_ms(), now.max(delays_from_ms));
            let delay_headers = tiers
                .map(|tiers| tiers.headers(&names::due_name(self.outbound.topic(), &target.route), route));
            let (properties, header_bytes) = mapping::to_native(message, queue_type, now, delay_headers);
            // lapin would drop the whole connection over this.
            if header_bytes > max_header_bytes {
                self.results.fail(index, headers_too_large(header_bytes, max_header_bytes));
                continue;
            }
            let exchange = match tiers {
                Some(tiers) => {
                    Ladder { priority: mapping::native_priority(message, queue_type) }.entry_exchange(tiers)
                }
                None => route.exchange.clone(),
            };
            let key = route.key.clone();
            let options =
                BasicPublishOptions { mandatory: mandatory || group_route.is_some(), immediate: false };
            let channel = channel.clone();
            let mut confirmation = async move {
                channel.basic_publish(exchange, key, options, message.body(), properties).await?.await
            }
            .boxed();
            // The first poll queues the frames, which fixes their order.
            if let Some(answer) = (&mut confirmation).now_or_never() {
                confirmation = ready(answer).boxed();
            }
            unconfirmed.push(Unconfirmed { index, confirmation });
        }
        unconfirmed
    }

    /// Records each answer as it comes, so that those which came are kept if this future is dropped.
    pub(super) async fn await_confirmations(&mut self, mut unconfirmed: Vec<Unconfirmed<'_>>) {
        // Once the last is confirmed, most others are too. So waiting for it first wakes this task about twice for
        // the batch, not once for each message. The wait is short, so that a late last one times no other out.
        if let [_, .., last] = &mut unconfirmed[..]
            && let Ok(answer) = timeout(LAST_CONFIRMATION_WAIT, last.confirmation.as_mut()).await
        {
            last.confirmation = ready(answer).boxed();
        }
        // A return comes with the confirmation of its own message or of an earlier one, so it is known in time.
        let mut returned_ids = HashSet::new();
        for Unconfirmed { index, confirmation } in unconfirmed {
            let message = &self.outbound.messages()[index];
            let confirmation = match confirmation.await {
                Ok(confirmation) => confirmation,
                Err(error) => {
                    self.results.fail(index, error::not_confirmed(error, message.body().len()));
                    continue;
                }
            };
            let is_ack = confirmation.is_ack();
            if let Some(returned) = confirmation.take_message() {
                returned_ids.insert(returned.properties.message_id().clone());
            }
            let is_returned = !returned_ids.is_empty()
                && returned_ids.contains(&mapping::native_id(message).map(Into::into));
            if !self.group_routes.contains_key(&index) && (is_returned || message.deliver_at_ms().is_none()) {
                self.was_routed = Some(!is_returned && self.was_routed != Some(false));
            }
            if is_returned {
                self.results.record(index, self.outcome_of_return(index));
                self.returned.push(index);
            } else if is_ack {
                self.results.confirm(index);
            } else {
                self.results.record(index, self.outcome_of_nack(index));
            }
        }
    }

    fn outcome_of_return(&self, index: usize) -> Result<()> {
        let exchange = names::route(self.config, self.outbound.topic())?.exchange;
        match self.if_returned.filter(|_| !self.group_routes.contains_key(&index)) {
            Some(IfReturned::Confirm) => Ok(()),
            Some(IfReturned::Wait) => Err(exchanges::unbound(&exchange)),
            Some(IfReturned::BlameDeletion) => {
                let text = format!(
                    "no queue takes the message since the exchange {:?} was deleted; declare the topic's groups again",
                    exchange.as_str()
                );
                Err(Error::new(ErrorKind::NotFound, text))
            }
            Some(IfReturned::Fail) | None => Err(self.unroutable(index)),
        }
    }

    /// The broker nacks a message if any one of its queues is full or down, and the others keep their copies.
    fn outcome_of_nack(&self, index: usize) -> Result<()> {
        match self.outbound.topic().kind() {
            // A subscriber's queue that has died with its node stays bound until the node is back. The live ones have the signal.
            TopicKind::Control => Ok(()),
            TopicKind::Plain if !self.group_routes.contains_key(&index) => {
                Err(error::nacked().with_stored_in_part())
            }
            _ => Err(error::nacked()),
        }
    }

    /// Makes the messages that the broker returned pending again. Says whether there were any.
    pub(super) fn retry_returned(&mut self) -> bool {
        self.results.retry(|error| error.kind() == ErrorKind::NotFound)
    }

    /// The receipts. Messages that are still pending fail with the error of `unanswered`.
    pub(super) fn finish(self, unanswered: impl Fn() -> Error) -> Receipts {
        let mut receipts = self.results.finish(unanswered);
        if self.returned.is_empty() {
            return receipts;
        }
        // A return is matched to its message by the id alone. If several messages share one, a queue may have taken
        // some of them.
        let messages = self.outbound.messages();
        let mut id_counts: HashMap<Option<&str>, usize> = HashMap::new();
        for message in messages {
            *id_counts.entry(mapping::native_id(message)).or_default() += 1;
        }
        for index in self.returned {
            if id_counts[&mapping::native_id(&messages[index])] > 1 {
                receipts[index] = receipts[index].clone().map_err(Error::with_may_be_stored);
            }
        }
        receipts
    }

    /// The error of a message that the broker returned, since no queue took it.
    fn unroutable(&self, index: usize) -> Error {
        let topic = self.outbound.topic();
        let text = if let Some(route) = self.group_routes.get(&index) {
            format!(
                "the message is for one group, whose queue {:?} does not exist; declare the group, or create the queue",
                route.key.as_str()
            )
        } else if names::has_foreign_queues(self.config, topic)
            && let Ok(route) = names::route(self.config, topic)
        {
            format!(
                "no queue takes the message from the exchange {:?} with the routing key {:?}; bind the `queues` of \
                 `topics.{:?}.amqp`, or correct `exchange` and `routing_key` there. If a queue is missing, declare its \
                 group with `create_topics = true`",
                route.exchange.as_str(),
                route.key.as_str(),
                topic.as_str()
            )
        } else {
            return Settings::missing_topic(topic.as_str()).context("no queue takes the message");
        };
        Error::new(ErrorKind::NotFound, text)
    }
}

/// The one group whose queue a message goes to, if there is one. A topic of retries has no other than its holding group.
fn only_group(topic: &Topic, message: &QueueMessage) -> Option<Result<Group>> {
    match topic.kind() {
        _ if topic.is_retries() => Some(Ok(Group::holding())),
        TopicKind::Plain => message.only_group().map(Group::new),
        _ => None,
    }
}

/// On RabbitMQ, programs know a message that is blocked for good by the kind `Backend`.
fn with_backend_kind(blocked: Error) -> Error {
    if blocked.is_temporary() { blocked } else { Error::new(ErrorKind::Backend, blocked.message()) }
}

fn headers_too_large(bytes: usize, max_bytes: usize) -> Error {
    let text = format!(
        "the headers take {bytes} bytes, and RabbitMQ's `frame_max` leaves room for {max_bytes}; \
         move some into the payload"
    );
    Error::new(ErrorKind::TooLarge, text)
}
