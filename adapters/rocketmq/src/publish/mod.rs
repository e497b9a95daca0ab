//! Publishing a batch: finding the topic's route, choosing each message's queue, and sending.
//!
//! The broker stores concurrent requests in any order. So each queue's part of a batch goes out one request at a time,
//! and stops at its first failure. Different queues are served at the same time, all in the caller's task.

mod destination;
mod unique_keys;

use std::{sync::Arc, time::Duration};

use anymq_core::{
    Error, ErrorKind, Outbound, Receipts, Result, Settings, Topic,
    adapter::{BatchResults, run_to_completion},
    now_ms,
};
use futures::{FutureExt, StreamExt, future::join_all, stream};
use tokio::time::{Instant, timeout_at};

use self::{
    destination::{Destination, Destinations},
    unique_keys::UniqueKeys,
};
use crate::{
    connection::Connection,
    mapping::{self, Delays},
    protocol::{
        Queue, Request, Response,
        send::{self, Record},
        transaction::{self, HalfLocation},
    },
};

/// Delayed messages go one per request, in no order.
const DELAYED_IN_FLIGHT: usize = 64;

/// How long one request may take on a cluster, where another master may do, and the least anywhere. A broker itself waits up to
/// 5 s for its disk.
const SEND_TIMEOUT: Duration = Duration::from_secs(7);

/// A request times out this long before the batch's deadline, so that a silent socket is noticed and replaced.
const DEADLINE_MARGIN: Duration = Duration::from_millis(100);

pub(crate) struct Publisher {
    connection: Arc<Connection>,
    destinations: Destinations,
    unique_keys: UniqueKeys,
}

/// A record with the index of its message in the batch.
type IndexedRecord = (usize, Record);

impl Publisher {
    pub(crate) fn new(connection: Arc<Connection>) -> Self {
        Self {
            destinations: Destinations::new(connection.clone()),
            connection,
            unique_keys: UniqueKeys::new(),
        }
    }

    pub(crate) async fn publish(&self, batch: &Outbound) -> Receipts {
        let mut results = BatchResults::new(batch.messages());
        // A second round is for a topic that was deleted since its route was cached. The broker has refused those
        // messages, so none of them is stored when that round begins.
        for is_last_round in [false, true] {
            let found = timeout_at(batch.deadline(), self.destinations.get(batch.topic())).await;
            let destination = match found.unwrap_or_else(|_| Err(not_confirmed())) {
                Ok(destination) => destination,
                Err(error) => return results.finish(|| error.clone()),
            };
            self.send_pending(&destination, batch, &mut results).await;
            if !results.has_failures() {
                break;
            }
            self.destinations.expire(batch.topic());
            if is_last_round || !results.retry(|error| error.kind() == ErrorKind::NotFound) {
                break;
            }
        }
        results.finish(not_confirmed)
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
        let delays = if self.connection.release.is_version_4() { Delays::LevelsOnly } else { Delays::Timers };
        let mut keyless_queues = destination.keyless_queues(&self.connection.sockets, batch.load());
        let may_be_resent = !self.unique_keys.is_empty();
        let mut immediate: Vec<Vec<IndexedRecord>> = queues.iter().map(|_| Vec::new()).collect();
        let mut delayed = Vec::new();
        for index in results.pending() {
            if results.skip_if_blocked(index) {
                continue;
            }
            let message = &batch.messages()[index];
            let queue = match message.key() {
                Some(key) => destination.queue_of_key(key),
                None => keyless_queues.next().unwrap_or_default(),
            };
            let mut record = match mapping::to_native(message, now, delays) {
                Ok(record) => record,
                Err(error) => {
                    results.fail(index, error);
                    continue;
                }
            };
            if may_be_resent {
                self.unique_keys.restore(batch, index, &mut record);
            }
            if record.delayed {
                delayed.push((queue, vec![(index, record)]));
            } else {
                immediate[queue].push((index, record));
            }
        }

        let send = |(queue, records): (usize, Vec<IndexedRecord>)| {
            self.send_in_order(&queues[queue], records, batch)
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
        queue: &Result<Queue>,
        records: Vec<IndexedRecord>,
        batch: &Outbound,
    ) -> Vec<(usize, Result<()>)> {
        let mut results = Vec::with_capacity(records.len());
        let mut outcome = Ok(());
        let mut rest = &records[..];
        while !rest.is_empty() {
            let count = send::records_per_request(rest.iter().map(|(_, record)| record));
            let (chunk, later) = rest.split_at(count);
            if outcome.is_ok() {
                outcome = match queue {
                    Ok(queue) => self.send_request(queue, chunk, batch.deadline()).await,
                    Err(outage) => Err(outage.clone()),
                };
            }
            if outcome.is_ok() {
                chunk.iter().for_each(|(index, _)| batch.confirmations().insert(*index));
            } else if outcome.as_ref().is_err_and(Error::may_be_stored) {
                chunk.iter().for_each(|(index, record)| self.unique_keys.remember(batch, *index, record));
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
        match self.call(queue, request, deadline).await {
            Err(error) if error.is_stored_in_part() && self.connection.config.accept_unreplicated => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Stores a half message, on the queue that it will have once it is committed.
    pub(crate) async fn send_half(
        &self,
        topic: &Topic,
        key: Option<&str>,
        record: &Record,
        producer_group: &str,
        deadline: Instant,
    ) -> Result<HalfLocation> {
        let destination =
            timeout_at(deadline, self.destinations.get(topic)).await.map_err(|_| not_confirmed())??;
        let index = match key {
            Some(key) => destination.queue_of_key(key),
            None => destination.keyless_queues(&self.connection.sockets, 1).next().unwrap_or_default(),
        };
        let sending = async {
            let queue = destination.queues[index].clone()?;
            let request = transaction::send_half(&queue, record, producer_group);
            HalfLocation::from_response(&queue, &self.call(&queue, request, deadline).await?)
        };
        sending.await.inspect_err(|_| self.destinations.expire(topic))
    }

    async fn call(&self, queue: &Queue, request: Request, deadline: Instant) -> Result<Response> {
        let time_left = deadline.checked_duration_since(Instant::now()).ok_or_else(not_confirmed)?;
        let time_left = time_left.saturating_sub(DEADLINE_MARGIN);
        let sockets = self.connection.sockets.clone();
        let limit = if sockets.health().is_cluster() { SEND_TIMEOUT } else { time_left.max(SEND_TIMEOUT) };
        let address = queue.broker.address.clone();
        let sending = async move { sockets.call(&address, request.with_timeout(limit)).await };
        // A request that times out fails its socket, and every other publish on that. So it outlasts a short deadline.
        let sending =
            if time_left < limit { run_to_completion(sending).left_future() } else { sending.right_future() };
        match timeout_at(deadline, sending).await {
            Ok(Err(error)) if error.kind() == ErrorKind::NotFound => {
                Err(Settings::missing_topic(&queue.topic))
            }
            Ok(outcome) => outcome,
            Err(_) => Err(not_confirmed()),
        }
    }
}

fn not_confirmed() -> Error {
    Error::new(ErrorKind::Timeout, "RocketMQ did not confirm the message in time; it may have been stored")
}
