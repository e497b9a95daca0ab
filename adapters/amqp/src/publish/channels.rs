//! A publishing channel per topic, so that a publish which makes the broker close its channel harms no other topic.

use std::{sync::Arc, time::Duration};

use anymq_core::{ErrorKind, Result, Topic, adapter::TopicCache};
use lapin::{
    Channel, ExchangeKind,
    options::ExchangeDeclareOptions,
    types::{FieldTable, ShortString},
};
use tokio::{sync::Mutex, time::Instant};

use crate::{
    admin::{self, AdminChannel},
    connection::{Client, Connection},
    delay::{self, Ladder, Tiers},
    error,
    names::{self, Route},
};

/// Beyond this many, unused channels are closed as others are opened. Each costs the broker a few processes.
const MAX_CHANNELS: usize = 256;

/// A channel that is idle for this long is closed too, such as the one to the inbox of a caller that has gone.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// Removing a topic or its exchange silently cuts it off from the delay ladder, so its way out is renewed this often.
const EXIT_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

/// It takes longer than this to delete an exchange and make it again.
const WITNESS_INTERVAL: Duration = Duration::from_millis(20);

/// A topic's channel, if one is open. A batch holds a clone of the `Arc` while it waits for the channel or uses it.
type Slot = Arc<Mutex<Option<PublishChannel>>>;

pub(crate) struct PublishChannels(parking_lot::Mutex<TopicCache<Slot>>);

impl PublishChannels {
    pub(crate) fn new() -> Self {
        let is_in_use = |slot: &Slot| Arc::strong_count(slot) > 1;
        Self(TopicCache::new(MAX_CHANNELS, MAX_IDLE).with_pinned(is_in_use).into())
    }

    pub(super) fn slot(&self, topic: &Topic) -> Slot {
        self.0.lock().get_or_insert_with(topic, Slot::default).clone()
    }

    /// Declares the topic, and opens a channel for its slot.
    pub(super) async fn open(&self, client: &Client, topic: &Topic) -> Result<PublishChannel> {
        let route = names::route(&client.config, topic)?;
        let mut witness = None;
        if !route.exchange.is_empty() {
            let mut admin = AdminChannel::open(client).await?;
            admin::declare_topic(&mut admin, topic).await?;
            witness = admin.connection.seen_exchanges.witness_of(&route.exchange);
        }
        let connection = client.publishing.connection().await?;
        if connection.is_blocked() {
            return Err(error::blocked(ErrorKind::Unavailable));
        }
        self.evict(connection.channel_max());
        let channel = connection.open_channel().await?;
        channel.confirm_select(Default::default()).await.map_err(error::failed)?;
        Ok(PublishChannel {
            connection,
            channel,
            route,
            opened: Instant::now(),
            exit_declared: None,
            routing: Routing::Unknown,
            witness,
            witnessed: Instant::now(),
        })
    }

    pub(crate) fn forget(&self, topic: &Topic) {
        self.0.lock().remove(topic);
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Closes unused channels, so that they take at most half of those that the broker allows a connection.
    fn evict(&self, channel_max: usize) {
        let mut cache = self.0.lock();
        cache.set_capacity(MAX_CHANNELS.min(channel_max / 2));
        cache.evict();
    }
}

/// A channel on which the broker confirms publishes.
pub(super) struct PublishChannel {
    pub(super) connection: Arc<Connection>,
    pub(super) channel: Channel,
    pub(super) route: Route,
    pub(super) opened: Instant,
    /// When the way from the delay ladder to this topic was last declared.
    exit_declared: Option<Instant>,
    pub(super) routing: Routing,
    /// The exchange that goes when the topic's is deleted, and when it was last asked for.
    witness: Option<ShortString>,
    witnessed: Instant,
}

/// What became of the last messages to a joined exchange that may have no queues. If queues took them and now none does, its
/// owner may have deleted it and made it again.
#[derive(Clone, Copy)]
pub(super) enum Routing {
    Unknown,
    Routed,
    CutOff(Instant),
}

impl PublishChannel {
    pub(super) fn is_open(&self) -> bool {
        self.channel.status().connected()
    }

    /// Has the broker close the channel before it takes the next message, if the exchange has lost its bindings. No answer is
    /// awaited.
    pub(super) async fn demand_witness(&mut self) -> Result<()> {
        let Some(witness) = self.witness.clone().filter(|_| self.witnessed.elapsed() >= WITNESS_INTERVAL)
        else {
            return Ok(());
        };
        self.witnessed = Instant::now();
        let options = ExchangeDeclareOptions { passive: true, nowait: true, ..Default::default() };
        let asked =
            self.channel.exchange_declare(witness, ExchangeKind::Fanout, options, FieldTable::default());
        asked.await.map_err(error::closed_by_others)
    }

    /// Makes sure that each of `ladders` has these tiers, and that they lead to the topic and along `group_routes`.
    ///
    /// Gives those of the routes whose queues do not exist. The ladder would take their messages, and drop them when due.
    pub(super) async fn prepare_delays(
        &mut self,
        client: &Client,
        topic: &Topic,
        ladders: Vec<(Ladder, Tiers)>,
        group_routes: Vec<Route>,
    ) -> Result<Vec<Route>> {
        let prepared = self.declare_delays(client, topic, ladders, group_routes).await;
        if prepared.is_err() {
            // Somebody may have deleted a ladder, so the next try starts over.
            self.connection.declared_delay_tiers.lock().await.fill(0);
        }
        prepared.map_err(|error| error.context("cannot set up the queues for delays"))
    }

    async fn declare_delays(
        &mut self,
        client: &Client,
        topic: &Topic,
        ladders: Vec<(Ladder, Tiers)>,
        group_routes: Vec<Route>,
    ) -> Result<Vec<Route>> {
        for &(ladder, tiers) in &ladders {
            if !ladder.is_declared(&self.connection, tiers).await {
                ladder.declare(&mut AdminChannel::open(client).await?, &self.connection, tiers).await?;
            }
        }
        let is_renewed = self.exit_declared.is_some_and(|at| at.elapsed() < EXIT_RENEWAL_INTERVAL);
        if is_renewed && group_routes.is_empty() {
            return Ok(Vec::new());
        }
        let mut admin = AdminChannel::open(client).await?;
        if !is_renewed {
            for (ladder, tiers) in ladders {
                ladder.check_queues(&mut admin, tiers).await?;
            }
        }
        let mut missing = Vec::new();
        for route in &group_routes {
            match admin.find_queue(&route.key).await? {
                Some(_) => delay::bind_route(&mut admin, route).await?,
                None => missing.push(route.clone()),
            }
        }
        // The retries of a group that was removed must leave nothing behind.
        if !topic.is_retries() || missing.is_empty() {
            admin::declare_topic(&mut admin, topic).await?;
            delay::declare_due_queue(&mut admin, topic, &self.route).await?;
            delay::bind_route(&mut admin, &self.route).await?;
            self.exit_declared = Some(Instant::now());
        }
        Ok(missing)
    }
}
