//! A publishing channel per topic, so that a publish which makes the broker close its channel harms no other topic.

use std::{sync::Arc, time::Duration};

use anymq_core::{ErrorKind, Result, Topic, adapter::TopicCache};
use lapin::Channel;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    admin::{self, AdminChannel},
    connection::{Client, Connection},
    delay::{Ladder, Tiers},
    error,
    names::{self, Route},
};

/// Beyond this many, unused channels are closed as others are opened. Each costs the broker a few processes.
const MAX_CHANNELS: usize = 256;

/// A channel that is idle for this long is closed too, such as the one to the inbox of a caller that has gone.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// Deleting an exchange silently unbinds it from the delay ladder, so the binding is renewed this often.
const LADDER_REBIND_INTERVAL: Duration = Duration::from_secs(5);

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
        if !route.exchange.is_empty() {
            admin::declare_topic(&mut AdminChannel::open(client).await?, topic).await?;
        }
        let connection = client.publishing.connection().await?;
        if connection.is_blocked() {
            return Err(error::blocked(ErrorKind::Unavailable));
        }
        self.evict(connection.channel_max());
        let channel = connection.open_channel().await?;
        channel.confirm_select(Default::default()).await.map_err(error::failed)?;
        Ok(PublishChannel { connection, channel, route, ladder_declared: None })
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
    /// When the delay ladder was last declared for this route, and for which tiers.
    ladder_declared: Option<(Instant, Tiers)>,
}

impl PublishChannel {
    pub(super) fn is_open(&self) -> bool {
        self.channel.status().connected()
    }

    /// Makes sure that the delay ladder has these tiers, and that it leads to the topic and along `group_routes`.
    ///
    /// Gives those of the routes whose queues do not exist. The ladder would take their messages, and drop them when due.
    pub(super) async fn declare_ladder(
        &mut self,
        client: &Client,
        topic: &Topic,
        tiers: Tiers,
        group_routes: Vec<Route>,
    ) -> Result<Vec<Route>> {
        if let Some((declared_at, declared)) = self.ladder_declared
            && declared.covers(tiers)
            && declared_at.elapsed() < LADDER_REBIND_INTERVAL
            && group_routes.is_empty()
        {
            return Ok(Vec::new());
        }
        let mut admin = AdminChannel::open(client).await?;
        admin::declare_topic(&mut admin, topic).await?;
        let ladder = Ladder::of(&client.config, topic);
        ladder.declare(&self.connection, admin.channel().await?, tiers, &self.route).await?;
        let mut missing = Vec::new();
        for route in group_routes {
            if admin.find_queue(&route.key).await?.is_some() {
                ladder.declare(&self.connection, admin.channel().await?, tiers, &route).await?;
            } else {
                missing.push(route);
            }
        }
        self.ladder_declared = Some((Instant::now(), tiers));
        Ok(missing)
    }
}
