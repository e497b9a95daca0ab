//! Delay without a plugin: a ladder of queues, each of which holds every message for one fixed time.
//!
//! A tier is a headers exchange and a queue of one name, and holds twice as long as the tier below. A message has a
//! header for each tier that is a bit of its delay. With it, the tier's queue takes the message and dead-letters it to
//! the tier below; without, the exchange passes it there at once. Under the lowest tier, the exit sends it to the
//! exchange that its target header names, with the routing key that it had all along. The names are a stored format.

use anymq_core::Result;
use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::sync::Mutex;

use crate::{
    admin::{queue_arguments, table, text},
    config::QueueType,
    error,
    names::Route,
};

/// The time of the lowest tier. The engine waits out what is shorter.
const STEP_MS: u64 = 128;

/// Together these hold 74 hours.
const TIERS: u32 = 21;

const TIER_HEADER: &str = "anymq-tier-";
const EXCHANGE_HEADER: &str = "anymq-exit-exchange";
const QUEUE_HEADER: &str = "anymq-exit-queue";

/// Whether a header is the ladder's.
pub(crate) fn steers(name: &str) -> bool {
    name.starts_with(TIER_HEADER) || name == EXCHANGE_HEADER || name == QUEUE_HEADER
}

/// The tiers on which one message waits, as bits.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Wait(u64);

impl Wait {
    /// The longest wait that ends by `due_ms`, if there is one.
    pub(crate) fn until(due_ms: Option<u64>, now_ms: u64) -> Option<Self> {
        let steps = due_ms?.saturating_sub(now_ms) / STEP_MS;
        (steps > 0).then(|| Self(steps.min((1 << TIERS) - 1)))
    }

    /// The headers that take a message through these tiers and then along `route`.
    pub(crate) fn headers(self, route: &Route) -> FieldTable {
        let mut headers = exit_match(route);
        for tier in (0..TIERS).filter(|tier| self.0 >> tier & 1 == 1) {
            headers.insert(tier_header(tier), true.into());
        }
        headers
    }

    /// Whether the tiers that this wait needs are enough for another.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.top() >= other.top()
    }

    fn top(self) -> u32 {
        self.0.ilog2()
    }
}

/// The ladder, as far as one connection has declared it.
pub(crate) struct Ladder {
    queue_type: QueueType,
    declared_tiers: Mutex<u32>,
}

impl Ladder {
    pub(crate) fn new(queue_type: QueueType) -> Self {
        Self { queue_type, declared_tiers: Mutex::new(0) }
    }

    /// The exchange to publish to.
    pub(crate) fn entrance(&self, wait: Wait) -> ShortString {
        self.tier(wait.top())
    }

    /// Declares the tiers up to the highest of `wait`, and leads the exit to `route`.
    pub(crate) async fn prepare(&self, channel: &Channel, wait: Wait, route: &Route) -> Result<()> {
        let prepared = async {
            let mut declared = self.declared_tiers.lock().await;
            if *declared == 0 {
                self.declare_exit(channel).await?;
            }
            while *declared <= wait.top() {
                self.declare_tier(channel, *declared).await?;
                *declared += 1;
            }
            drop(declared);
            let (exit, key, wanted) = (self.name("exit"), ShortString::default(), exit_match(route));
            // Nothing can be bound to the default exchange, but its routing key is a queue.
            if route.exchange.is_empty() {
                channel.queue_bind(route.key.clone(), exit, key, Default::default(), wanted).await
            } else {
                channel.exchange_bind(route.exchange.clone(), exit, key, Default::default(), wanted).await
            }
        };
        let Err(error) = prepared.await else { return Ok(()) };
        // Somebody may have deleted the ladder, so the next try starts over.
        *self.declared_tiers.lock().await = 0;
        Err(error::interrupted(error).context("cannot set up the queues for delays"))
    }

    async fn declare_exit(&self, channel: &Channel) -> lapin::Result<()> {
        let exit = self.name("exit");
        declare_exchange(channel, &exit, FieldTable::default()).await?;
        if self.queue_type == QueueType::Quorum {
            // A quorum queue keeps what it cannot dead-letter anywhere, so delayed messages of a topic without
            // groups would clog the tiers. This queue takes every message, and drops it.
            let mut arguments = queue_arguments(self.queue_type);
            arguments.insert("x-message-ttl".into(), AMQPValue::LongLongInt(1));
            declare_bound_queue(channel, &exit, arguments, FieldTable::default()).await?;
        }
        Ok(())
    }

    async fn declare_tier(&self, channel: &Channel, tier: u32) -> lapin::Result<()> {
        let name = self.tier(tier);
        let below =
            text(tier.checked_sub(1).map_or_else(|| self.name("exit"), |tier| self.tier(tier)).as_str());
        declare_exchange(channel, &name, table("alternate-exchange", below.clone())).await?;
        let mut arguments = queue_arguments(self.queue_type);
        arguments.insert("x-message-ttl".into(), AMQPValue::LongLongInt((STEP_MS << tier) as i64));
        arguments.insert("x-dead-letter-exchange".into(), below);
        if self.queue_type == QueueType::Quorum {
            arguments.insert("x-dead-letter-strategy".into(), text("at-least-once"));
            arguments.insert("x-overflow".into(), text("reject-publish"));
        }
        declare_bound_queue(channel, &name, arguments, table(tier_header(tier), true.into())).await
    }

    fn tier(&self, tier: u32) -> ShortString {
        self.name(STEP_MS << tier)
    }

    /// Each queue type has a ladder of its own, so that clients of both can share a broker.
    fn name(&self, part: impl std::fmt::Display) -> ShortString {
        match self.queue_type {
            QueueType::Classic => format!("anymq..delay.{part}").into(),
            QueueType::Quorum => format!("anymq..delay.quorum.{part}").into(),
        }
    }
}

fn tier_header(tier: u32) -> ShortString {
    format!("{TIER_HEADER}{}", STEP_MS << tier).into()
}

fn exit_match(route: &Route) -> FieldTable {
    match route.exchange.as_str() {
        "" => table(QUEUE_HEADER, text(route.key.as_str())),
        exchange => table(EXCHANGE_HEADER, text(exchange)),
    }
}

async fn declare_exchange(channel: &Channel, name: &ShortString, arguments: FieldTable) -> lapin::Result<()> {
    let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
    channel.exchange_declare(name.clone(), ExchangeKind::Headers, options, arguments).await
}

/// Declares a queue that takes the messages with the `wanted` headers from the exchange of the same name.
async fn declare_bound_queue(
    channel: &Channel,
    name: &ShortString,
    arguments: FieldTable,
    wanted: FieldTable,
) -> lapin::Result<()> {
    channel.queue_declare(name.clone(), QueueDeclareOptions::durable(), arguments).await?;
    channel.queue_bind(name.clone(), name.clone(), ShortString::default(), Default::default(), wanted).await
}

#[cfg(test)]
mod tests {
    use anymq_core::MAX_DELAY;

    use super::*;

    #[test]
    fn a_wait_falls_short_of_its_delay_by_less_than_a_step() {
        for delay in [0, 127, 128, 1000, 3_600_000, MAX_DELAY.as_millis() as u64 + 1] {
            let held = Wait::until(Some(5000 + delay), 5000).map_or(0, |wait| wait.0 * STEP_MS);
            assert!(held <= delay && delay - held < STEP_MS, "{delay}");
        }
        assert!(Wait::until(Some(1), 5000).is_none() && Wait::until(None, 0).is_none());
    }

    #[test]
    fn the_names_and_headers_are_frozen() {
        let route = Route { exchange: "anymq".into(), key: "k".into(), kind: None };
        let wait = Wait::until(Some(700), 0).unwrap();
        let headers = wait.headers(&route);
        let names: Vec<_> = headers.inner().keys().map(ShortString::as_str).collect();
        assert_eq!(names, ["anymq-exit-exchange", "anymq-tier-128", "anymq-tier-512"]);
        assert!(names.into_iter().all(steers));
        assert_eq!(Ladder::new(QueueType::Classic).entrance(wait).as_str(), "anymq..delay.512");
        assert_eq!(Ladder::new(QueueType::Quorum).entrance(wait).as_str(), "anymq..delay.quorum.512");
        let (ladder, longest) = (Ladder::new(QueueType::Classic), Wait::until(Some(u64::MAX), 0).unwrap());
        assert_eq!(ladder.entrance(longest).as_str(), "anymq..delay.134217728");
        assert_eq!(ladder.name("exit").as_str(), "anymq..delay.exit");
        let to_queue = exit_match(&Route { exchange: "".into(), ..route });
        assert_eq!(to_queue, table("anymq-exit-queue", text("k")));
    }
}
