//! A map that forgets what was not used lately.

use std::{collections::HashMap, hash::Hash, time::Duration};

use tokio::time::Instant;

pub(crate) struct Recent<K, V> {
    entries: HashMap<K, (Instant, V)>,
    capacity: usize,
}

impl<K: Clone + Eq + Hash, V: Default> Recent<K, V> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { entries: HashMap::new(), capacity }
    }

    /// The value of a key. A new one pushes out the least recently used, if the map is full.
    pub(crate) fn touch(&mut self, key: &K, now: Instant) -> &mut V {
        if self.entries.len() >= self.capacity && !self.entries.contains_key(key) {
            let oldest = self.entries.iter().min_by_key(|(_, (used, _))| *used).map(|(key, _)| key.clone());
            oldest.inspect(|oldest| self.remove(oldest));
        }
        let (used, value) = self.entries.entry(key.clone()).or_insert_with(|| (now, V::default()));
        *used = now;
        value
    }

    pub(crate) fn remove(&mut self, key: &K) {
        self.entries.remove(key);
    }

    /// Forgets what has not been used for `idle`.
    pub(crate) fn expire(&mut self, idle: Duration, now: Instant) {
        self.entries.retain(|_, (used, _)| now.saturating_duration_since(*used) < idle);
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries.iter().map(|(key, (_, value))| (key, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_and_the_idle_are_forgotten() {
        let (start, mut recent) = (Instant::now(), Recent::<char, ()>::new(2));
        let at = |seconds| start + Duration::from_secs(seconds);
        let keys = |recent: &Recent<char, ()>| {
            let mut keys: Vec<_> = recent.iter().map(|(key, ())| *key).collect();
            keys.sort_unstable();
            keys
        };
        for (second, key) in (0..).zip("abac".chars()) {
            recent.touch(&key, at(second));
        }
        assert_eq!(keys(&recent), ['a', 'c']);
        recent.expire(Duration::from_secs(10), at(12));
        assert_eq!(keys(&recent), ['c']);
    }
}
