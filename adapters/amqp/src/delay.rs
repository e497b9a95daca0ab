//! Delay without a plugin: a ladder of queues, each of which holds every message for one fixed time.
//!
//! A tier is a headers exchange and a queue of the same name. It holds a message twice as long as the tier below, so a
//! delay is a binary number with one bit per tier. A message has a header for each bit that is set.
//!
//! - If the message has a tier's header, the tier's queue takes it, and dead-letters it to the tier below when its time
//!   is up. If not, the tier's exchange passes it there at once.
//! - Below the lowest tier is the exit. It sends the message to its topic's own queue of due messages, which passes it on at
//!   once, to the exchange or queue that a header names. It also restores the routing key, which a policy may have replaced.
//!
//! All these are quorum queues, which keep a message until every next queue has confirmed it. One that has 32 unconfirmed
//! passes on no more. That is why each topic has a last queue of its own: a group that is full or down holds up only that.
//!
//! The names are a stored format.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Result, Topic};
use lapin::{
    ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::time::sleep;

use crate::{
    admin::{AdminChannel, bind_backup, queue_arguments},
    config::QueueType,
    connection::Connection,
    error,
    names::{self, EXCHANGE, Route, TIER_HEADER_PREFIX},
    protocol::values::{table, text},
};

/// An exchange, and a queue that takes every message and drops it. A quorum queue would keep a message that has nowhere to go.
const EXIT: &str = "anymq..delay.quorum.exit";

/// The exchange behind the queues of due messages.
const DUE: &str = "anymq..delay.quorum.due";

/// RabbitMQ can forget a new quorum queue, with its messages, if it crashes sooner than this. It saves its list of them on a
/// timer of 500 ms, which can take two ticks.
const NEW_QUEUE_STORED_AFTER: Duration = Duration::from_millis(1300);

/// The time of the lowest tier. The engine waits out what is shorter.
const STEP_MS: u64 = 128;

/// Together the tiers hold 74 hours.
const TIER_COUNT: u32 = 21;

/// The tiers on which one message waits, as bits. As a number, it is the delay in steps, and it is never zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tiers(u64);

impl Tiers {
    /// The longest delay that ends by `due_ms`. `None` if that is less than a step away.
    pub(crate) fn until(due_ms: Option<u64>, now_ms: u64) -> Option<Self> {
        let steps = due_ms?.saturating_sub(now_ms) / STEP_MS;
        (steps > 0).then(|| Self(steps.min((1 << TIER_COUNT) - 1)))
    }

    /// The headers that take a message through these tiers, the queue of due messages with this name, and then along `route`.
    pub(crate) fn headers(self, due_name: &str, route: &Route) -> FieldTable {
        let mut headers = route_header(route);
        headers.insert(header("topic"), text(due_name));
        for tier in self.each() {
            headers.insert(header(STEP_MS << tier), true.into());
        }
        headers
    }

    fn each(self) -> impl Iterator<Item = u32> {
        (0..TIER_COUNT).filter(move |tier| self.0 & (1 << tier) != 0)
    }

    fn highest(self) -> u32 {
        self.0.ilog2()
    }
}

/// The ladder for the messages of one native priority. A quorum queue would let one of a higher priority hold up the others.
#[derive(Clone, Copy)]
pub(crate) struct Ladder {
    pub(crate) priority: u8,
}

impl Ladder {
    /// The exchange to publish to.
    pub(crate) fn entry_exchange(self, tiers: Tiers) -> ShortString {
        self.tier_name(tiers.highest())
    }

    /// Whether the ladder was declared for the `publishing` connection, as high as `tiers` need it.
    pub(crate) async fn is_declared(self, publishing: &Connection, tiers: Tiers) -> bool {
        publishing.declared_delay_tiers.lock().await[usize::from(self.priority)] > tiers.highest()
    }

    /// Fails if an operator or a policy has deleted the queue of one of these tiers. A message would pass that tier by.
    pub(crate) async fn check_queues(self, admin: &mut AdminChannel<'_>, tiers: Tiers) -> Result<()> {
        for tier in tiers.each() {
            let queue = self.tier_name(tier);
            if admin.find_queue(&queue).await?.is_none() {
                tracing::error!(%queue, "a queue of the delay ladder was deleted, with the messages that waited in it");
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    format!("the queue {:?} was deleted", queue.as_str()),
                ));
            }
        }
        Ok(())
    }

    /// Declares the tiers up to the highest of `tiers`, but for those that were declared for the `publishing` connection.
    pub(crate) async fn declare(
        self,
        admin: &mut AdminChannel<'_>,
        publishing: &Connection,
        tiers: Tiers,
    ) -> Result<()> {
        let mut declared = publishing.declared_delay_tiers.lock().await;
        let count = &mut declared[usize::from(self.priority)];
        if *count == 0 {
            declare_exit(admin).await?;
        }
        let mut has_created = false;
        for tier in *count..=tiers.highest() {
            has_created |= admin.find_queue(&self.tier_name(tier)).await?.is_none();
            self.declare_tier(admin, tier).await?;
        }
        if has_created {
            sleep(NEW_QUEUE_STORED_AFTER).await;
        }
        *count = (tiers.highest() + 1).max(*count);
        Ok(())
    }

    async fn declare_tier(self, admin: &mut AdminChannel<'_>, tier: u32) -> Result<()> {
        let name = self.tier_name(tier);
        let below = if tier == 0 { EXIT.into() } else { self.tier_name(tier - 1) };
        declare_exchange(admin, name.clone(), table("alternate-exchange", text(below.as_str()))).await?;
        declare_queue(admin, name.clone(), passing_on(STEP_MS << tier, below.as_str())).await?;
        bind_queue(admin, name.clone(), name, table(header(STEP_MS << tier), true.into())).await
    }

    fn tier_name(self, tier: u32) -> ShortString {
        match self.priority {
            0 => format!("anymq..delay.quorum.{}", STEP_MS << tier).into(),
            priority => format!("anymq..delay.priority{priority}.{}", STEP_MS << tier).into(),
        }
    }
}

/// Declares a topic's queue of due messages, behind the exit.
pub(crate) async fn declare_due_queue(
    admin: &mut AdminChannel<'_>,
    topic: &Topic,
    route: &Route,
) -> Result<()> {
    let name = names::due_queue(topic, route)?;
    let mut arguments = passing_on(1, DUE);
    arguments.insert("x-dead-letter-routing-key".into(), text(route.key.as_str()));
    declare_queue(admin, name.clone(), arguments).await?;
    bind_queue(admin, name, EXIT.into(), table(header("topic"), text(&names::due_name(topic, route)))).await
}

/// Has due messages go on along `route`.
pub(crate) async fn bind_route(admin: &mut AdminChannel<'_>, route: &Route) -> Result<()> {
    // The default exchange cannot be bound, but its routing key is the name of a queue, which can.
    if route.exchange.is_empty() {
        return bind_queue(admin, route.key.clone(), DUE.into(), route_header(route)).await;
    }
    admin.bind_exchange(route.exchange.clone(), DUE.into(), "".into(), route_header(route)).await?;
    // Deleting the exchange would take that binding along, for as long as nobody publishes another delayed message.
    if route.exchange.as_str() == EXCHANGE {
        bind_backup(admin, DUE.into(), "".into(), route_header(route)).await?;
    }
    Ok(())
}

async fn declare_exit(admin: &mut AdminChannel<'_>) -> Result<()> {
    declare_queue(admin, EXIT.into(), expiring(1)).await?;
    for exchange in [EXIT, DUE] {
        declare_exchange(admin, exchange.into(), FieldTable::default()).await?;
        bind_queue(admin, EXIT.into(), exchange.into(), FieldTable::default()).await?;
    }
    Ok(())
}

fn expiring(after_ms: u64) -> FieldTable {
    let mut arguments = queue_arguments(QueueType::Quorum);
    arguments.insert("x-message-ttl".into(), AMQPValue::LongLongInt(after_ms as i64));
    arguments
}

fn passing_on(after_ms: u64, exchange: &str) -> FieldTable {
    let mut arguments = expiring(after_ms);
    arguments.insert("x-dead-letter-exchange".into(), text(exchange));
    arguments.insert("x-dead-letter-strategy".into(), text("at-least-once"));
    arguments.insert("x-overflow".into(), text("reject-publish"));
    arguments
}

/// Every version of anymq leaves out the headers with this prefix when it reads a message.
fn header(name: impl std::fmt::Display) -> ShortString {
    format!("{TIER_HEADER_PREFIX}{name}").into()
}

fn route_header(route: &Route) -> FieldTable {
    match route.exchange.as_str() {
        "" => table(header("queue"), text(route.key.as_str())),
        exchange => table(header("exchange"), text(exchange)),
    }
}

async fn declare_exchange(
    admin: &mut AdminChannel<'_>,
    name: ShortString,
    arguments: FieldTable,
) -> Result<()> {
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    let channel = admin.channel().await?;
    channel
        .exchange_declare(name, ExchangeKind::Headers, options, arguments)
        .await
        .map_err(error::interrupted)
}

async fn declare_queue(admin: &mut AdminChannel<'_>, name: ShortString, arguments: FieldTable) -> Result<()> {
    let channel = admin.channel().await?;
    let declared = channel.queue_declare(name, QueueDeclareOptions::durable(), arguments).await;
    declared.map(drop).map_err(error::interrupted)
}

/// Has a queue take the messages with the `wanted` headers from a headers exchange.
async fn bind_queue(
    admin: &mut AdminChannel<'_>,
    queue: ShortString,
    exchange: ShortString,
    wanted: FieldTable,
) -> Result<()> {
    let channel = admin.channel().await?;
    let bound = channel.queue_bind(queue, exchange, ShortString::default(), Default::default(), wanted).await;
    bound.map_err(error::interrupted)
}

#[cfg(test)]
mod tests {
    use anymq_core::MAX_DELAY;

    use super::*;
    use crate::names::is_delay_header;

    #[test]
    fn a_wait_falls_short_of_its_delay_by_less_than_a_step() {
        for delay in [0, 127, 128, 1000, 3_600_000, MAX_DELAY.as_millis() as u64 + 1] {
            let held = Tiers::until(Some(5000 + delay), 5000).map_or(0, |tiers| tiers.0 * STEP_MS);
            assert!(held <= delay && delay - held < STEP_MS, "{delay}");
        }
        assert!(Tiers::until(Some(1), 5000).is_none() && Tiers::until(None, 0).is_none());
    }

    #[test]
    fn the_names_and_headers_are_frozen() {
        let route = Route { exchange: "anymq".into(), key: "k".into(), kind: None };
        let tiers = Tiers::until(Some(700), 0).unwrap();
        let topic = Topic::new("t").unwrap();
        let headers = tiers.headers("t", &route);
        let names: Vec<_> = headers.inner().keys().map(ShortString::as_str).collect();
        assert_eq!(names, ["anymq-tier-128", "anymq-tier-512", "anymq-tier-exchange", "anymq-tier-topic"]);
        assert!(names.into_iter().all(is_delay_header));
        assert_eq!(Ladder { priority: 0 }.entry_exchange(tiers).as_str(), "anymq..delay.quorum.512");
        let longest = Tiers::until(Some(u64::MAX), 0).unwrap();
        assert_eq!(
            Ladder { priority: 7 }.entry_exchange(longest).as_str(),
            "anymq..delay.priority7.134217728"
        );
        let unmapped = Route { key: "t".into(), ..route.clone() };
        assert_eq!(names::due_queue(&topic, &unmapped).unwrap().as_str(), "anymq..delay..t");
        assert_eq!(names::due_queue(&topic, &route).unwrap().as_str(), "anymq..delay..t..key.0000006b");
        assert_eq!(
            route_header(&Route { exchange: "".into(), ..route }),
            table("anymq-tier-queue", text("k"))
        );
    }
}
