//! Publishing a batch: finding the topic's route, choosing each message's queue, and sending.
//!
//! The broker stores concurrent requests in any order. So each queue's part of a batch goes out one request at a time,
//! and stops at its first failure. Different queues are served at the same time, all in the caller's task.

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Outbound, Receipts, Result, Settings, Topic, TopicKind,
    adapter::{BatchResults, RoundRobin, TopicCache, java_string_hash},
    now_ms,
};
use futures::{StreamExt, future::join_all, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use crate::{
    admin::topics,
    connection::Connection,
    error, mapping,
    protocol::{
        Queue,
        send::{self, Record},
    },
};

/// Delayed messages go one per request, in no order.
const DELAYED_IN_FLIGHT: usize = 64;

const ROUTE_REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const ROUTE_MAX_IDLE: Duration = Duration::from_secs(300);

/// A request that times out makes its socket fail. So a publish with a short deadline must not shorten the request's.
const MIN_SEND_TIMEOUT: Duration = Duration::from_secs(3);

/// A request times out this long before the batch's deadline, so that a silent socket is noticed and replaced.
const DEADLINE_MARGIN: Duration = Duration::from_millis(100);

pub(crate) struct Publisher {
    connection: Arc<Connection>,
    routes: Mutex<TopicCache<CachedRoute>>,
}

#[derive(Clone)]
struct CachedRoute {
    destination: Arc<Destination>,
    refresh_at: Instant,
}

/// The writable queues of a topic: at least one.
struct Destination {
    queues: Vec<Queue>,
    round_robin: RoundRobin,
}

/// A record with the index of its message in the batch.
type IndexedRecord = (usize, Record);

impl Publisher {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        // A route holds nothing on the broker, so only idleness limits the cache.
        Self { connection, routes: Mutex::new(TopicCache::new(usize::MAX, ROUTE_MAX_IDLE)) }
    }

    pub(crate) async fn publish(&self, batch: &Outbound) -> Receipts {
        let mut results = BatchResults::new(batch.messages());
        // A second round is for a topic that was deleted since its route was cached. The broker has refused those
        // messages, so none of them is stored when that round begins.
        for is_last_round in [false, true] {
            let found = timeout_at(batch.deadline(), self.destination(batch.topic())).await;
            let destination = match found.unwrap_or_else(|_| Err(not_confirmed())) {
                Ok(destination) => destination,
                Err(error) => return results.finish(|| error.clone()),
            };
            self.send_pending(&destination, batch, &mut results).await;
            if !results.has_failures() {
                break;
            }
            self.expire_route(batch.topic());
            if is_last_round || !results.retry(|error| error.kind() == ErrorKind::NotFound) {
                break;
            }
        }
        results.finish(not_confirmed)
    }

    async fn destination(&self, topic: &Topic) -> Result<Arc<Destination>> {
        let cached = self.routes.lock().get(topic).cloned();
        if let Some(cached) = &cached
            && Instant::now() < cached.refresh_at
        {
            return Ok(cached.destination.clone());
        }
        let destination = match (self.look_up(topic).await, cached) {
            (Ok(destination), _) => Arc::new(destination),
            // The brokers may well be up while the name servers are not.
            (Err(error), Some(cached)) if error.is_temporary() => cached.destination,
            (Err(error), _) => return Err(error),
        };
        let refresh_at = Instant::now() + ROUTE_REFRESH_INTERVAL;
        self.routes
            .lock()
            .insert(topic.clone(), CachedRoute { destination: destination.clone(), refresh_at });
        Ok(destination)
    }

    /// Has the route looked up before its next use. It stays cached in case that fails.
    fn expire_route(&self, topic: &Topic) {
        if let Some(cached) = self.routes.lock().get(topic) {
            cached.refresh_at = Instant::now();
        }
    }

    async fn look_up(&self, topic: &Topic) -> Result<Destination> {
        let route = if topic.kind() == TopicKind::Inbox {
            let name = self.connection.config.topic_name(topic);
            self.connection.find_route(&name).await?.ok_or_else(|| topic.gone())?
        } else {
            topics::find_or_create(&self.connection, topic).await?
        };
        if route.writable.is_empty() {
            let text =
                format!("topic '{}' has no writable queue; check its `perm` on the broker", route.name);
            return Err(error::unavailable(text));
        }
        Ok(Destination { queues: route.writable, round_robin: RoundRobin::default() })
    }

    /// Sends the messages that have no result yet, and gives each one.
    async fn send_pending(
        &self,
        destination: &Destination,
        batch: &Outbound,
        results: &mut BatchResults<'_>,
    ) {
        let queues = &destination.queues;
        let now = now_ms();
        let mut keyless_queues = destination.round_robin.assign(queues.len(), batch.load());
        let mut immediate: Vec<Vec<IndexedRecord>> = queues.iter().map(|_| Vec::new()).collect();
        let mut delayed = Vec::new();
        for index in results.pending() {
            if results.skip_if_blocked(index) {
                continue;
            }
            let message = &batch.messages()[index];
            let queue = match message.key() {
                Some(key) => key_hash(key) % queues.len(),
                None => keyless_queues.next().unwrap_or_default(),
            };
            match mapping::to_native(message, now) {
                Ok(record) if record.delayed => delayed.push((queue, vec![(index, record)])),
                Ok(record) => immediate[queue].push((index, record)),
                Err(error) => results.fail(index, error),
            }
        }

        let send = |(queue, records): (usize, Vec<IndexedRecord>)| {
            self.send_in_order(&queues[queue], records, batch.deadline())
        };
        let immediate = immediate.into_iter().enumerate().filter(|(_, records)| !records.is_empty());
        let (immediate, delayed) = tokio::join!(
            join_all(immediate.map(send)),
            stream::iter(delayed).map(send).buffer_unordered(DELAYED_IN_FLIGHT).collect::<Vec<_>>(),
        );
        for (index, result) in immediate.into_iter().chain(delayed).flatten() {
            results.record(index, result);
        }
    }

    /// Sends nothing more after a failure. The records that are left get the same error.
    async fn send_in_order(
        &self,
        queue: &Queue,
        records: Vec<IndexedRecord>,
        deadline: Instant,
    ) -> Vec<(usize, Result<()>)> {
        let mut results = Vec::with_capacity(records.len());
        let mut outcome = Ok(());
        let mut rest = &records[..];
        while !rest.is_empty() {
            let count = send::records_per_request(rest.iter().map(|(_, record)| record));
            let (chunk, later) = rest.split_at(count);
            if outcome.is_ok() {
                outcome = self.send_request(queue, chunk, deadline).await;
            }
            results.extend(chunk.iter().map(|(index, _)| (*index, outcome.clone())));
            rest = later;
        }
        results
    }

    async fn send_request(&self, queue: &Queue, records: &[IndexedRecord], deadline: Instant) -> Result<()> {
        let request = match records {
            [(_, record)] => send::single(queue, record),
            _ => send::batch(queue, records.iter().map(|(_, record)| record)),
        };
        let time_left = deadline.checked_duration_since(Instant::now()).ok_or_else(not_confirmed)?;
        let request = request.with_timeout(time_left.saturating_sub(DEADLINE_MARGIN).max(MIN_SEND_TIMEOUT));
        match timeout_at(deadline, self.connection.sockets.call(&queue.broker.address, request)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(error)) if error.kind() == ErrorKind::NotFound => {
                Err(Settings::missing_topic(&queue.topic))
            }
            Ok(Err(error)) => Err(error),
            Err(_) => Err(not_confirmed()),
        }
    }
}

/// Picks the queue that the Java client's `SelectMessageQueueByHash` picks, which drops the sign of the hash.
fn key_hash(key: &str) -> usize {
    java_string_hash(key).unsigned_abs() as usize
}

fn not_confirmed() -> Error {
    Error::new(ErrorKind::Timeout, "RocketMQ did not confirm the message in time; it may have been stored")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_hashes_as_in_java() {
        let hashes = ["", "hello", "😀", "polygenelubricants"].map(key_hash);
        assert_eq!(hashes, [0, 99_162_322, 1_772_899, 1 << 31]);
    }
}
