//! Which queue each message of a topic goes to.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Result, Topic, TopicKind,
    adapter::{RoundRobin, TopicCache, java_string_hash},
};
use cheetah_string::CheetahString;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    admin::topics,
    connection::{Connection, Shard, TopicRoute},
    error,
    protocol::{Queue, SocketPool},
};

/// How long a route is trusted, and how long while one of its masters is away.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const OUTAGE_REFRESH_INTERVAL: Duration = Duration::from_secs(1);

const MAX_IDLE: Duration = Duration::from_secs(300);

/// How long a replica group that the name servers have dropped keeps its keys, while the topic has others.
const VANISHED_KEEPS_KEYS_FOR: Duration = Duration::from_secs(10 * 60);

/// The writable queues of a topic.
pub(super) struct Destination {
    route: TopicRoute,
    /// At least one. One whose master is away stands as that error.
    pub(super) queues: Vec<Result<Queue>>,
    round_robin: RoundRobin,
    /// Since when a replica group of the route has been missing from the name servers.
    vanished_since: Option<Instant>,
}

impl Destination {
    fn new(route: TopicRoute, vanished_since: Option<Instant>) -> Result<Self> {
        let mut queues = Vec::new();
        for shard in &route.shards {
            queues.extend((0..shard.counts.writable).map(|id| Ok(route.queue(&shard.master.clone()?, id))));
        }
        if queues.is_empty() {
            let text =
                format!("topic '{}' has no writable queue; check its `perm` on the broker", route.name);
            return Err(error::unavailable(text));
        }
        Ok(Self { route, queues, round_robin: RoundRobin::default(), vanished_since })
    }

    /// The index of the queue that the Java client's `SelectMessageQueueByHash` picks, which drops the sign of the hash.
    pub(super) fn queue_of_key(&self, key: &str) -> usize {
        java_string_hash(key).unsigned_abs() as usize % self.queues.len()
    }

    /// The index of a queue for each message without a key. They pass over a master that has failed, if there is another.
    pub(super) fn keyless_queues(&self, sockets: &SocketPool, load: usize) -> impl Iterator<Item = usize> {
        let is_usable = |&index: &usize| {
            self.queues[index].as_ref().is_ok_and(|queue| !sockets.health().is_shunned(&queue.broker.address))
        };
        let mut usable: Vec<_> = (0..self.queues.len()).filter(is_usable).collect();
        if usable.is_empty() {
            usable.extend(0..self.queues.len());
        }
        self.round_robin.assign(usable.len(), load).map(move |index| usable[index])
    }

    /// What decides a key's queue.
    fn layout(&self) -> Vec<(&CheetahString, u32)> {
        let writable = self.route.shards.iter().filter(|shard| shard.counts.writable > 0);
        writable.map(|shard| (&shard.group, shard.counts.writable)).collect()
    }
}

/// The destinations of the topics that were published to lately.
pub(super) struct Destinations {
    connection: Arc<Connection>,
    cache: Mutex<TopicCache<Cached>>,
}

#[derive(Clone)]
struct Cached {
    destination: Arc<Destination>,
    refresh_at: Instant,
}

impl Destinations {
    pub(super) fn new(connection: Arc<Connection>) -> Self {
        // A route holds nothing on the broker, so only idleness limits the cache.
        Self { connection, cache: Mutex::new(TopicCache::new(usize::MAX, MAX_IDLE)) }
    }

    pub(super) async fn get(&self, topic: &Topic) -> Result<Arc<Destination>> {
        let earlier = match self.cache.lock().get(topic).cloned() {
            Some(cached) if Instant::now() < cached.refresh_at => return Ok(cached.destination),
            cached => cached.map(|cached| cached.destination),
        };
        let destination = match (self.look_up(topic, earlier.as_deref()).await, earlier) {
            (Ok(destination), Some(earlier))
                if topic.is_users() && destination.layout() != earlier.layout() =>
            {
                tracing::warn!(%topic, "the topic's writable queues have changed, so a key's new messages may overtake its older ones");
                Arc::new(destination)
            }
            (Ok(destination), _) => Arc::new(destination),
            // The brokers may well be up while the name servers are not.
            (Err(error), Some(earlier)) if error.is_temporary() => earlier,
            (Err(error), _) => return Err(error),
        };
        let interval =
            if destination.route.outage().is_some() { OUTAGE_REFRESH_INTERVAL } else { REFRESH_INTERVAL };
        let cached = Cached { destination: destination.clone(), refresh_at: Instant::now() + interval };
        self.cache.lock().insert(topic.clone(), cached);
        Ok(destination)
    }

    /// Has the route looked up before its next use. It stays cached in case that fails.
    pub(super) fn expire(&self, topic: &Topic) {
        if let Some(cached) = self.cache.lock().get(topic) {
            cached.refresh_at = Instant::now();
        }
    }

    async fn look_up(&self, topic: &Topic, earlier: Option<&Destination>) -> Result<Destination> {
        let connection = &self.connection;
        let name = connection.config.topic_name(topic);
        if topic.kind() == TopicKind::Inbox {
            return Destination::new(connection.find_route(&name).await?.ok_or_else(|| topic.gone())?, None);
        }
        let vanished = match earlier {
            Some(earlier) if topic.kind() == TopicKind::Plain => self.vanished_shards(earlier).await?,
            _ => Vec::new(),
        };
        // Made anew on another broker, the topic would lack its groups, and they would skip what is published meanwhile.
        if earlier.is_some_and(|earlier| vanished.len() == earlier.route.shards.len())
            && connection.find_route(&name).await?.is_none()
        {
            return Err(error::no_master(&vanished[0].group));
        }
        let mut route = topics::find_or_create(connection, topic).await?;
        if vanished.is_empty() {
            return Destination::new(route, None);
        }
        let since = earlier.and_then(|earlier| earlier.vanished_since).unwrap_or_else(Instant::now);
        if since.elapsed() >= VANISHED_KEEPS_KEYS_FOR {
            return Destination::new(route, None);
        }
        route.shards.extend(vanished);
        route.shards.sort_by(|left, right| left.group.cmp(&right.group));
        route.shards.dedup_by(|left, right| left.group == right.group);
        Destination::new(route, Some(since))
    }

    /// The writable parts of a route whose replica groups the name servers no longer list. They forget one that is down.
    async fn vanished_shards(&self, earlier: &Destination) -> Result<Vec<Shard>> {
        if !self.connection.sockets.health().is_cluster() {
            return Ok(Vec::new());
        }
        let listed = self.connection.name_servers.replica_groups().await?;
        let has_vanished = |shard: &&Shard| {
            shard.counts.writable > 0 && listed.iter().all(|group| group.name != shard.group)
        };
        let without_master =
            |shard: &Shard| Shard { master: Err(error::no_master(&shard.group)), ..shard.clone() };
        Ok(earlier.route.shards.iter().filter(has_vanished).map(without_master).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Broker, QueueCounts};

    fn destination(shards: &[(&str, u32, bool)]) -> Destination {
        let shard = |&(name, queues, is_up): &(&str, u32, bool)| {
            let counts = QueueCounts { readable: queues, writable: queues };
            let shard = Shard::on(Broker { name: name.into(), address: name.into() }, counts);
            if is_up { shard } else { Shard { master: Err(error::no_master(name)), ..shard } }
        };
        Destination::new(TopicRoute { name: "t".into(), shards: shards.iter().map(shard).collect() }, None)
            .unwrap()
    }

    #[test]
    fn a_key_hashes_as_in_java() {
        let destination = destination(&[("a", 250, true)]);
        let queues = ["", "hello", "😀", "polygenelubricants"].map(|key| destination.queue_of_key(key));
        assert_eq!(queues, [0, 99_162_322, 1_772_899, 1 << 31].map(|hash: usize| hash % 250));
    }

    #[test]
    fn no_key_moves_while_a_master_is_away() {
        let [whole, degraded] = [true, false].map(|is_up| destination(&[("a", 4, is_up), ("b", 4, true)]));
        assert_eq!(whole.layout(), degraded.layout());
        for key in ('a'..='z').map(String::from) {
            let index = whole.queue_of_key(&key);
            assert_eq!((degraded.queue_of_key(&key), degraded.queues[index].is_ok()), (index, index >= 4));
        }
    }
}
