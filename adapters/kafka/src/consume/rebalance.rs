//! A member's callbacks: what it does as its partitions come and go. They run inside a poll, and block it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anymq_core::adapter::Progress;
use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    client::OAuthToken,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance},
    error::{KafkaError, KafkaResult},
};

use super::{commit::Commits, epochs::Position, offsets::Offsets, stall::Stalls};
use crate::{
    config::{Config, Login},
    connection::TopicGroup,
    error::{self, ConnectionProblem},
    names,
    protocol::{ffi, threads::Stop},
};

/// How often a rebalance looks whether the running attempts have ended.
const DRAIN_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// How often it makes sure meanwhile that this client is still a member.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);

/// The partition whose queue gets the records of all partitions, with [`Queues::Merged`].
pub(super) const MERGED_QUEUE: i32 = 0;

/// Where a member's fetched records wait. They are kept off the client's main queue, because polling that runs
/// callbacks and so can block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queues {
    /// In one queue. With a queue each, a partition whose queue was full would be fetched again only after the long
    /// poll for those that have nothing.
    Merged,
    /// In a queue for each of the first `partitions`. The records of any further partition are dropped.
    Separate { partitions: i32 },
}

pub(super) struct MemberContext {
    pub(super) offsets: Arc<Offsets>,
    pub(super) commits: Commits,
    pub(super) stalls: Arc<Stalls>,
    pub(super) queues: Queues,
    /// The partitions whose logs lacked the client's offset, each with that offset.
    pub(super) resets: Mutex<Vec<(i32, i64)>>,
    /// An error that the client has only logged, until the member's poll takes it.
    pub(super) logged_error: Mutex<Option<KafkaError>>,
    /// Set when a broker refuses the login.
    pub(super) was_refused: AtomicBool,
    login: Login,
    names: TopicGroup,
    drain_limit: Duration,
    session_timeout: Duration,
    request_timeout: Duration,
    stop: Stop,
    /// Why the acks were not stored, if the consumer was closed during a rebalance.
    failure_at_close: Mutex<Option<KafkaError>>,
    has_joined: AtomicBool,
    /// The client's `poll` gives `None` both for an empty queue and after it ran a callback. This tells them apart.
    ran_callback: AtomicBool,
}

impl MemberContext {
    pub(super) fn new(
        config: &Config,
        names: &TopicGroup,
        queues: Queues,
        drain_limit: Duration,
        stop: Stop,
    ) -> Self {
        let stalls = Arc::new(Stalls::new(config.session_timeout));
        let offsets = Arc::new(Offsets::default());
        Self {
            commits: Commits::new(names.clone(), offsets.clone(), stalls.clone()),
            offsets,
            stalls,
            queues,
            resets: Mutex::default(),
            logged_error: Mutex::default(),
            was_refused: AtomicBool::new(false),
            login: config.login.clone(),
            names: names.clone(),
            drain_limit,
            session_timeout: config.session_timeout,
            request_timeout: config.timeout,
            stop,
            failure_at_close: Mutex::default(),
            has_joined: AtomicBool::new(false),
            ran_callback: AtomicBool::new(false),
        }
    }

    /// Whether the group has assigned this member its partitions, at least once.
    pub(super) fn has_joined(&self) -> bool {
        self.has_joined.load(Ordering::Relaxed)
    }

    /// Whether a callback has run since the last call.
    pub(super) fn take_ran_callback(&self) -> bool {
        self.ran_callback.swap(false, Ordering::Relaxed)
    }

    fn note_callback(&self) {
        self.ran_callback.store(true, Ordering::Relaxed);
    }

    /// Starts to track a partition. It must be called before the client fetches from it.
    pub(super) fn assign(&self, client: &BaseConsumer<Self>, partition: i32) {
        self.offsets.lock().tracker.assign(partition);
        self.offsets.lock().epochs.reset(partition, None);
        if self.queues == Queues::Merged && partition != MERGED_QUEUE {
            ffi::forward_queue(client, &self.names.topic, partition, MERGED_QUEUE);
        }
    }

    /// Has the client check the positions that are in doubt, and go back where the log was cut.
    pub(super) fn check_positions(&self, client: &BaseConsumer<Self>) -> KafkaResult<()> {
        let mut offsets = self.offsets.lock();
        let assigned = offsets.tracker.assigned();
        let seeks: Vec<_> = assigned
            .filter_map(|&partition| Some((partition, offsets.epochs.wanted_seek(partition)?)))
            .collect();
        if seeks.is_empty() {
            return Ok(());
        }
        offsets.is_rebalancing = true;
        drop(offsets);
        for (partition, Position { offset, epoch }) in seeks {
            let mut list = self.names.position_list(&[(partition, offset)])?;
            ffi::set_listed_epoch(&mut list, 0, epoch);
            client.seek_partitions(list, self.request_timeout)?.elements()[0].error()?;
            self.offsets.lock().epochs.note_seek(partition);
        }
        self.offsets.lock().is_rebalancing = false;
        self.note_callback();
        Ok(())
    }

    /// Commits for the last time, as the consumer closes.
    pub(super) fn commit_last(&self, client: &BaseConsumer<Self>) -> KafkaResult<()> {
        self.commits.commit_last(client)?;
        self.failure_at_close.lock().take().map_or(Ok(()), Err)
    }

    /// Starts to track the partitions that the group has assigned, without what their last owners have finished.
    fn take_over(&self, client: &BaseConsumer<Self>, partitions: &[i32]) {
        for &partition in partitions {
            self.assign(client, partition);
        }
        if partitions.is_empty() || self.stop.is_set() {
            return;
        }
        match self.stored_progress(client, partitions) {
            Ok(stored) => stored.into_iter().for_each(|(partition, at)| self.commits.resume(partition, at)),
            Err(error) => {
                let group = &self.names.group;
                tracing::warn!(%error, group, "could not read which messages are finished; some may come again");
            }
        }
    }

    /// The progress of each partition whose commit lists finished offsets that still hold. It also notes their epochs.
    fn stored_progress(
        &self,
        client: &BaseConsumer<Self>,
        partitions: &[i32],
    ) -> KafkaResult<Vec<(i32, Progress)>> {
        let question =
            self.names.offset_list(partitions.iter().map(|&partition| (partition, Offset::Invalid)))?;
        let mut stored = Vec::new();
        let answer = client.committed_offsets(question, self.request_timeout)?;
        for (index, entry) in answer.elements().iter().enumerate() {
            let Offset::Offset(committed) = entry.offset() else { continue };
            let position = Position { offset: committed as u64, epoch: ffi::listed_epoch(&answer, index) };
            self.offsets.lock().epochs.reset(entry.partition(), Some(position));
            if let (_, Some(progress)) = names::split_metadata(entry.metadata()) {
                let (_, end) =
                    client.fetch_watermarks(entry.topic(), entry.partition(), self.request_timeout)?;
                if progress.is_valid(committed as u64, end.max(0) as u64) {
                    stored.push((entry.partition(), progress));
                }
            }
        }
        Ok(stored)
    }

    /// Lets the running attempts end, so that no message runs in two members, and then gives the partitions up.
    fn hand_over(&self, client: &BaseConsumer<Self>, partitions: &[i32]) {
        self.stalls.set_draining(true);
        self.drain(client, partitions);
        self.stalls.set_draining(false);
        if let Err(error) = self.commits.revoke_and_commit(client, partitions) {
            let group = &self.names.group;
            tracing::warn!(%error, group, "could not commit before a rebalance; some messages will come again");
            if self.stop.is_set() {
                *self.failure_at_close.lock() = Some(error);
            }
        }
    }

    /// Recalls the partitions' messages, and waits until none runs or waiting is of no use.
    ///
    /// librdkafka goes on sending heartbeats during a callback, but does not say when they fail. Commits show that.
    fn drain(&self, client: &BaseConsumer<Self>, partitions: &[i32]) {
        for partition in partitions {
            self.offsets.lock().tracker.recall(partition);
        }
        let start = Instant::now();
        let mut next_probe = start + PROBE_INTERVAL;
        while !partitions.iter().all(|partition| self.offsets.lock().tracker.is_idle(partition)) {
            let is_lost =
                client.assignment_lost() || self.commits.is_out_of_touch(start, self.session_timeout);
            if is_lost || self.stop.is_set() || start.elapsed() >= self.drain_limit {
                return;
            }
            if Instant::now() >= next_probe {
                next_probe += PROBE_INTERVAL;
                self.commits.probe();
            }
            thread::sleep(DRAIN_POLL_INTERVAL);
        }
    }
}

fn numbers(partitions: &TopicPartitionList) -> Vec<i32> {
    partitions.elements().iter().map(|entry| entry.partition()).collect()
}

impl ClientContext for MemberContext {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        self.note_callback();
        Ok(self.login.next_token()?)
    }

    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        self.note_callback();
        tracing::debug!(facility, "{text}");
        self.resets.lock().extend(error::out_of_range(facility, text));
        if let Some(error) = error::logged_error(facility, text) {
            *self.logged_error.lock() = Some(error);
        }
    }

    fn stats_raw(&self, _: &[u8]) {
        self.note_callback();
    }

    fn error(&self, error: KafkaError, reason: &str) {
        tracing::debug!(%error, "{reason}");
        if let ConnectionProblem::Refused = ConnectionProblem::of(&error, reason) {
            self.was_refused.store(true, Ordering::Relaxed);
        }
    }
}

impl ConsumerContext for MemberContext {
    fn pre_rebalance(&self, client: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        self.note_callback();
        self.offsets.lock().is_rebalancing = true;
        match rebalance {
            Rebalance::Assign(partitions) => {
                self.take_over(client, &numbers(partitions));
                self.has_joined.store(true, Ordering::Relaxed);
                self.stalls.end_rebalance();
            }
            Rebalance::Revoke(partitions) => {
                self.stalls.begin_rebalance();
                self.hand_over(client, &numbers(partitions));
            }
            Rebalance::Error(_) => {}
        }
    }

    fn post_rebalance(&self, _: &BaseConsumer<Self>, _: &Rebalance<'_>) {
        self.offsets.lock().is_rebalancing = false;
    }

    fn commit_callback(&self, _: KafkaResult<()>, _: &TopicPartitionList) {
        self.note_callback();
    }
}
