//! What a publisher keeps for each topic.

use std::{borrow::Borrow, hash::Hash, time::Duration};

use hashlink::LinkedHashMap;
use tokio::time::Instant;

use crate::names::Topic;

/// A value for each topic that was used lately, such as a producer, a channel or a route.
///
/// A server replies to ever new inboxes, so such a map must forget. This one drops the entries that are idle, and the least
/// recently used beyond its capacity, whenever a new one is added and at each [`evict`](Self::evict). Until then an
/// idle entry is still found. Values are dropped within those calls, so their `Drop` must not take the lock around the cache.
#[derive(Debug)]
pub struct TopicCache<V, K: Eq + Hash = Topic> {
    /// The least recently used comes first.
    entries: LinkedHashMap<K, Entry<V>>,
    capacity: usize,
    max_idle: Duration,
    is_pinned: fn(&V) -> bool,
}

#[derive(Debug)]
struct Entry<V> {
    value: V,
    used: Instant,
}

impl<V, K: Clone + Eq + Hash> TopicCache<V, K> {
    /// A cache for at most `capacity` topics, each for `max_idle` after its last use.
    pub fn new(capacity: usize, max_idle: Duration) -> Self {
        Self { entries: LinkedHashMap::new(), capacity, max_idle, is_pinned: |_| false }
    }

    /// Never evicts a value of which this is true, even if the cache then exceeds its capacity.
    #[must_use]
    pub fn with_pinned(self, is_pinned: fn(&V) -> bool) -> Self {
        Self { is_pinned, ..self }
    }

    /// Changes the capacity. It takes effect at the next eviction.
    pub fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
    }

    /// A topic's value, which now counts as used.
    pub fn get<Q: Eq + Hash + ?Sized>(&mut self, topic: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        let entry = self.entries.to_back(topic)?;
        entry.used = Instant::now();
        Some(&mut entry.value)
    }

    /// A topic's value, which is made if there is none.
    pub fn get_or_insert_with(&mut self, topic: &K, make: impl FnOnce() -> V) -> &mut V {
        if !self.entries.contains_key(topic) {
            self.evict_down_to(self.capacity.saturating_sub(1));
        }
        let used = Instant::now();
        // This also moves an existing entry to the back.
        let entry = self.entries.entry(topic.clone()).or_insert_with(|| Entry { value: make(), used });
        entry.used = used;
        &mut entry.value
    }

    /// Sets a topic's value.
    pub fn insert(&mut self, topic: K, value: V) {
        self.entries.remove(&topic);
        self.get_or_insert_with(&topic, || value);
    }

    /// Forgets a topic.
    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, topic: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.entries.remove(topic).map(|entry| entry.value)
    }

    /// Forgets every topic, pinned ones too.
    pub fn clear(&mut self) {
        self.entries.clear();
    }

    /// Every topic with its value, the least recently used first. It counts as no use.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(topic, entry)| (topic, &entry.value))
    }

    /// Drops the entries that are idle or too many.
    pub fn evict(&mut self) {
        self.evict_down_to(self.capacity);
    }

    fn evict_down_to(&mut self, size: usize) {
        let excess = self.entries.len().saturating_sub(size);
        let mut evicted = Vec::new();
        for (topic, entry) in &self.entries {
            if evicted.len() >= excess && entry.used.elapsed() < self.max_idle {
                break;
            }
            if !(self.is_pinned)(&entry.value) {
                evicted.push(topic.clone());
            }
        }
        for topic in evicted {
            self.entries.remove(&topic);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn topics<V>(cache: &TopicCache<V, char>) -> String {
        cache.iter().map(|(topic, _)| topic).collect()
    }

    #[tokio::test(start_paused = true)]
    async fn the_least_recently_used_and_the_idle_are_forgotten() {
        let mut cache = TopicCache::new(2, 10 * SECOND);
        for topic in "abac".chars() {
            cache.get_or_insert_with(&topic, || ());
            advance(SECOND).await;
        }
        assert_eq!(topics(&cache), "ac");
        advance(8 * SECOND).await;
        cache.evict();
        assert_eq!(topics(&cache), "c");
    }

    #[tokio::test(start_paused = true)]
    async fn a_pinned_value_stays_and_a_look_up_is_a_use() {
        let mut cache = TopicCache::new(3, 10 * SECOND).with_pinned(|&pinned| pinned);
        for topic in "abc".chars() {
            cache.insert(topic, topic == 'a');
        }
        cache.get(&'b');
        cache.insert('d', false);
        assert_eq!(topics(&cache), "abd");
        advance(10 * SECOND).await;
        cache.evict();
        assert_eq!(topics(&cache), "a");
    }
}
