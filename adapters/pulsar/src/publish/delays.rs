//! What a delayed message is up against. A topic's TTL counts from publishing, so it would drop one that is due later.

use std::{sync::Once, time::Duration};

use anymq_core::{
    Error, ErrorKind, Outbound, Topic,
    adapter::{BatchResults, TopicCache, Version},
    now_ms,
};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{admin, connection::Cluster};

/// A delay from which the conditions of delays are worth a warning. The broker applies a TTL every five minutes by default.
const LONG_DELAY: Duration = Duration::from_secs(5 * 60);

/// How long a topic's TTL is trusted.
const TTL_HOLDS_FOR: Duration = Duration::from_secs(60);

pub(super) struct DelayCheck {
    /// Each with the time at which it was read.
    ttls: Mutex<TopicCache<(Option<Duration>, Instant)>>,
    warning: Once,
}

impl DelayCheck {
    pub(super) fn new() -> Self {
        Self { ttls: Mutex::new(TopicCache::new(usize::MAX, TTL_HOLDS_FOR)), warning: Once::new() }
    }

    /// Fails the messages that would expire before they are due, and gives their indexes.
    pub(super) async fn refuse_doomed(
        &self,
        cluster: &Cluster,
        batch: &Outbound,
        results: &mut BatchResults<'_>,
    ) -> Vec<usize> {
        let now = now_ms();
        let delays = batch.messages().iter().map(|message| {
            Duration::from_millis(message.deliver_at_ms().map_or(0, |due| due.saturating_sub(now)))
        });
        if delays.clone().any(|delay| delay >= LONG_DELAY) {
            self.warning.call_once(|| warn_of_conditions(cluster));
        }
        let Some(ttl) = self.ttl(cluster, batch.topic()).await else { return Vec::new() };
        let doomed: Vec<_> =
            delays.enumerate().filter(|(_, delay)| *delay >= ttl).map(|(index, _)| index).collect();
        for &index in &doomed {
            let text = format!(
                "Pulsar drops the messages of '{}' after {ttl:?}, before this one is due; shorten the delay, or lift the topic's \
                 `messageTTL`",
                batch.topic()
            );
            results.fail(index, Error::new(ErrorKind::InvalidMessage, text));
        }
        doomed
    }

    async fn ttl(&self, cluster: &Cluster, topic: &Topic) -> Option<Duration> {
        let api = cluster.config.admin_api.as_ref()?;
        let known = self.ttls.lock().get(topic).copied();
        if let Some((ttl, _)) = known.filter(|(_, read_at)| read_at.elapsed() < TTL_HOLDS_FOR) {
            return ttl;
        }
        // The admin API must not stop what works without it.
        let ttl = admin::message_ttl(api, &cluster.config.names.topic(topic)).await.unwrap_or_else(|error| {
            tracing::warn!(%topic, %error, "cannot check delays against the topic's TTL");
            None
        });
        self.ttls.lock().insert(topic.clone(), (ttl, Instant::now()));
        ttl
    }
}

fn warn_of_conditions(cluster: &Cluster) {
    if cluster.config.admin_api.is_none() {
        tracing::warn!(
            "Pulsar drops a delayed message that is due after its topic's TTL; set `backends.pulsar.admin_url`, and anymq \
             refuses such a delay"
        );
    }
    if cluster.version().is_some_and(|version| version < Version(4, 0)) {
        tracing::warn!(
            "before Pulsar 4, a member that joins an ordered group gets nothing until the delayed messages from before are \
             handled; upgrade the broker, or give delayed messages a topic of their own"
        );
    }
}
