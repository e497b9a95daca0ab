//! Delay without a plugin: a ladder of queues, each of which holds every message for one fixed time.
//!
//! A tier is a headers exchange and a queue of the same name. It holds a message twice as long as the tier below, so a
//! delay is a binary number with one bit per tier. A message has a header for each bit that is set.
//!
//! - If the message has a tier's header, the tier's queue takes it, and dead-letters it to the tier below when its time
//!   is up. If not, the tier's exchange passes it there at once.
//! - Below the lowest tier is the exit. It sends the message to the exchange or queue that its exit header names. The
//!   message keeps its routing key all the way.
//!
//! The names are a stored format.

use anymq_core::{Result, Topic};
use lapin::{
    Channel, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use tokio::sync::Mutex;

use crate::{
    admin::queue_arguments,
    config::{Config, QueueType},
    connection::Connection,
    error,
    names::{EXIT_EXCHANGE_HEADER, EXIT_QUEUE_HEADER, Route, TIER_HEADER_PREFIX},
    protocol::values::{table, text},
};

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

    /// The headers that take a message through these tiers and then along `route`.
    pub(crate) fn headers(self, route: &Route) -> FieldTable {
        let mut headers = exit_header(route);
        for tier in 0..TIER_COUNT {
            if self.0 & (1 << tier) != 0 {
                headers.insert(tier_header(tier), true.into());
            }
        }
        headers
    }

    /// Whether a ladder that is high enough for these tiers is so for `other` too.
    pub(crate) fn covers(self, other: Self) -> bool {
        self.highest() >= other.highest()
    }

    fn highest(self) -> u32 {
        self.0.ilog2()
    }
}

/// The ladder of one queue type. Each type has its own, so that clients of both can share a broker.
pub(crate) struct Ladder {
    pub(crate) queue_type: QueueType,
}

impl Ladder {
    /// A classic queue can lose a message that it passes on just as the broker crashes. A retry's original is acked by then, so
    /// retries always wait in quorum queues.
    pub(crate) fn of(config: &Config, topic: &Topic) -> Self {
        Self { queue_type: if topic.is_retries() { QueueType::Quorum } else { config.queue_type } }
    }

    /// The exchange to publish to.
    pub(crate) fn entry_exchange(&self, tiers: Tiers) -> ShortString {
        self.tier_name(tiers.highest())
    }

    /// Declares the ladder up to the highest of `tiers`, and binds its exit to `route`.
    ///
    /// The requests go on `channel`. Tiers that were declared for the `publishing` connection before are skipped.
    pub(crate) async fn declare(
        &self,
        publishing: &Connection,
        channel: &Channel,
        tiers: Tiers,
        route: &Route,
    ) -> Result<()> {
        let declaring = async {
            self.declare_missing_tiers(publishing, channel, tiers).await?;
            self.bind_exit(channel, route).await
        };
        if let Err(error) = declaring.await {
            // Somebody may have deleted the ladder, so the next try starts over.
            *self.declared_tiers(publishing).lock().await = 0;
            return Err(error::interrupted(error).context("cannot set up the queues for delays"));
        }
        Ok(())
    }

    fn declared_tiers<'a>(&self, publishing: &'a Connection) -> &'a Mutex<u32> {
        &publishing.declared_delay_tiers[self.queue_type as usize]
    }

    async fn declare_missing_tiers(
        &self,
        publishing: &Connection,
        channel: &Channel,
        tiers: Tiers,
    ) -> lapin::Result<()> {
        let mut declared = self.declared_tiers(publishing).lock().await;
        if *declared == 0 {
            self.declare_exit(channel).await?;
        }
        while *declared <= tiers.highest() {
            self.declare_tier(channel, *declared).await?;
            *declared += 1;
        }
        Ok(())
    }

    async fn bind_exit(&self, channel: &Channel, route: &Route) -> lapin::Result<()> {
        let exit = self.name("exit");
        let no_key = ShortString::default();
        let header = exit_header(route);
        // The default exchange cannot be bound, but its routing key is the name of a queue, which can.
        if route.exchange.is_empty() {
            channel.queue_bind(route.key.clone(), exit, no_key, Default::default(), header).await
        } else {
            channel.exchange_bind(route.exchange.clone(), exit, no_key, Default::default(), header).await
        }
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
        let name = self.tier_name(tier);
        let below = if tier == 0 { self.name("exit") } else { self.tier_name(tier - 1) };
        let below = text(below.as_str());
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

    fn tier_name(&self, tier: u32) -> ShortString {
        self.name(STEP_MS << tier)
    }

    fn name(&self, part: impl std::fmt::Display) -> ShortString {
        match self.queue_type {
            QueueType::Classic => format!("anymq..delay.{part}").into(),
            QueueType::Quorum => format!("anymq..delay.quorum.{part}").into(),
        }
    }
}

fn tier_header(tier: u32) -> ShortString {
    format!("{TIER_HEADER_PREFIX}{}", STEP_MS << tier).into()
}

fn exit_header(route: &Route) -> FieldTable {
    match route.exchange.as_str() {
        "" => table(EXIT_QUEUE_HEADER, text(route.key.as_str())),
        exchange => table(EXIT_EXCHANGE_HEADER, text(exchange)),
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
        let headers = tiers.headers(&route);
        let names: Vec<_> = headers.inner().keys().map(ShortString::as_str).collect();
        assert_eq!(names, ["anymq-exit-exchange", "anymq-tier-128", "anymq-tier-512"]);
        assert!(names.into_iter().all(is_delay_header));
        assert_eq!(
            Ladder { queue_type: QueueType::Classic }.entry_exchange(tiers).as_str(),
            "anymq..delay.512"
        );
        assert_eq!(
            Ladder { queue_type: QueueType::Quorum }.entry_exchange(tiers).as_str(),
            "anymq..delay.quorum.512"
        );
        let ladder = Ladder { queue_type: QueueType::Classic };
        let longest = Tiers::until(Some(u64::MAX), 0).unwrap();
        assert_eq!(ladder.entry_exchange(longest).as_str(), "anymq..delay.134217728");
        assert_eq!(ladder.name("exit").as_str(), "anymq..delay.exit");
        let to_queue = exit_header(&Route { exchange: "".into(), ..route });
        assert_eq!(to_queue, table("anymq-exit-queue", text("k")));
    }
}
