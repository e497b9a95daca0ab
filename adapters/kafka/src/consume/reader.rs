//! The reader thread of one consumer, from start to end.
//!
//! It makes the client and sets where it starts. It then serves the client's events until it is told to stop, with the
//! committer or the heartbeat thread beside it. That thread has ended before the last commit is made.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{GroupSpec, Result, TopicKind, adapter::Progress};
use rdkafka::Offset;
use tokio::sync::oneshot;

use super::{
    heartbeat,
    member::{Member, MemberSettings},
    offsets::Offsets,
    rebalance::{MERGED_QUEUE, Queues},
    records::{BrowseEnds, Records},
    stall::Stalls,
    topic_watch::TopicWatch,
};
use crate::{
    admin::{groups, topics},
    config,
    connection::{Connection, GroupClient, TopicGroup},
    error,
    protocol::{
        record_queue::MAX_RUN,
        threads::{self, Stop},
    },
};

/// How long subscribing waits for the group to assign its partitions. Nothing is missed if that takes longer.
const JOIN_WAIT: Duration = Duration::from_secs(5);

/// The longest time without a poll. A member that does not poll is put out of its group.
const POLL_INTERVAL: Duration = Duration::from_secs(3);

/// How long a rebalance of an unordered group waits for running attempts, so that their messages do not come again.
const UNORDERED_DRAIN_LIMIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Shares the partitions with the group's other members.
    Member,
    /// Reads every partition, without a group.
    Broadcast,
    /// Reads what a group has left, up to the present end.
    Browse,
}

pub(super) struct Reader {
    pub(super) connection: Arc<Connection>,
    pub(super) spec: GroupSpec,
    pub(super) mode: Mode,
}

/// What the engine's task shares with a reader that has started.
type Started = (Arc<Records>, Arc<Offsets>, Arc<Stalls>);

impl Reader {
    pub(super) fn run(
        &self,
        stop: &Stop,
        report_start: oneshot::Sender<Result<Started>>,
        report_last_commit: oneshot::Sender<Result<()>>,
    ) {
        let counted = self.connection.consumers.clone();
        // The connection's own reference is no consumer.
        let member = match self.new_member(Arc::strong_count(&counted) - 1, stop) {
            Ok(member) => member,
            Err(error) => {
                _ = report_start.send(Err(error));
                return;
            }
        };
        let records = Arc::new(Records::new(&self.connection.config, &self.spec));
        let started = match self.mode {
            Mode::Member => self.start_member(&member, &records, stop),
            Mode::Broadcast => self.start_broadcast(&member, &records),
            Mode::Browse => self.start_browsing(&member, &records),
        };
        match started {
            Ok(()) => {
                let is_watched = self.mode != Mode::Browse && self.spec.topic().kind() == TopicKind::Plain;
                let mut watch = is_watched.then(|| TopicWatch::start(&self.connection, &member, &self.spec));
                _ = report_start.send(Ok((
                    records.clone(),
                    member.offsets().clone(),
                    member.stalls().clone(),
                )));
                self.serve_until_stopped(&member, &records, watch.as_mut(), stop);
                if let Some(watch) = watch.take().filter(|_| self.mode == Mode::Member) {
                    watch.check_before_closing();
                }
                _ = report_last_commit.send(self.commit_at_close(&member));
            }
            Err(error) => _ = report_start.send(Err(error)),
        }
        let queue = records.take_queue();
        drop(member);
        // Records that were fetched and not taken refer to the client, whose drop would wait for them.
        if let Some(mut queue) = queue {
            while !queue.take(MAX_RUN).is_empty() {}
        }
    }

    /// `consumers` is how many the connection has, with this one.
    fn new_member(&self, consumers: usize, stop: &Stop) -> Result<Member<'_>> {
        let config = &self.connection.config;
        let intervals = config.idle_intervals(consumers);
        let buffers = config::buffer_sizes(config, self.spec.buffer_bytes());
        let mut tuning = vec![
            ("heartbeat.interval.ms", intervals.heartbeat_ms.as_str()),
            ("fetch.wait.max.ms", intervals.fetch_wait_ms.as_str()),
            ("fetch.queue.backoff.ms", intervals.full_queue_ms.as_str()),
            ("queued.max.messages.kbytes", buffers.queue_kbytes.as_str()),
            ("max.partition.fetch.bytes", buffers.partition_fetch_bytes.as_str()),
        ];
        let mut drain_limit = UNORDERED_DRAIN_LIMIT;
        let rebalance_timeout_ms = config.ordered_rebalance_timeout().as_millis().to_string();
        if self.spec.ordered() {
            tuning.push(("max.poll.interval.ms", &rebalance_timeout_ms));
            // The broker's clock starts before the heartbeat by which a member learns of the rebalance.
            drain_limit = config.ordered_rebalance_timeout().saturating_sub(config.session_timeout / 2);
        }
        if self.mode == Mode::Browse {
            tuning.push(("enable.partition.eof", "true"));
        }
        let settings = MemberSettings {
            names: TopicGroup::of(config, &self.spec),
            tuning: &tuning,
            queues: Queues::Merged,
            drain_limit,
            stop,
            joins_group: self.mode == Mode::Member,
        };
        Member::new(&self.connection, settings)
    }

    fn start_member(&self, member: &Member<'_>, records: &Arc<Records>, stop: &Stop) -> Result<()> {
        let partitions = topics::ensure(&self.connection, self.spec.topic())?.count;
        groups::ensure(&self.connection, &member.client, &self.spec, partitions)?;
        open_queue(member, records, None)?;
        member.join()?;
        let deadline = Instant::now() + JOIN_WAIT;
        while !member.has_joined() && !stop.is_set() && Instant::now() < deadline {
            if !member.poll()? {
                thread::park_timeout(deadline.saturating_duration_since(Instant::now()).min(POLL_INTERVAL));
            }
        }
        Ok(())
    }

    fn start_broadcast(&self, member: &Member<'_>, records: &Arc<Records>) -> Result<()> {
        let topic = self.spec.topic();
        let partitions = topics::ensure(&self.connection, topic)?.count;
        let from = if topic.kind() == TopicKind::Inbox { Offset::Beginning } else { Offset::End };
        // Given "the end" in place of numbers, the client would look it up later, and miss what is published meanwhile.
        let starts = groups::watermarks(&member.client, partitions, from)?.into_iter().map(Progress::at);
        open_queue(member, records, None)?;
        member.assign((0..).zip(starts).collect())
    }

    fn start_browsing(&self, member: &Member<'_>, records: &Arc<Records>) -> Result<()> {
        let partitions = groups::partitions(&self.connection, &self.spec)?;
        let config = &self.connection.config;
        let unread = if groups::is_holding(&self.spec) {
            groups::unread(&member.client, &self.spec, partitions)?
        } else {
            let counter = GroupClient::for_counting(config, TopicGroup::of(config, &self.spec))?;
            groups::unread(&counter, &self.spec, partitions)?
        };
        groups::check_no_members(&member.client, &self.spec, partitions)?;
        let mut starts = Vec::new();
        let mut ends = HashMap::new();
        for (partition, unread) in (0..).zip(unread) {
            if unread.count() > 0 {
                starts.push((partition, unread.start));
                ends.insert(partition, unread.end);
            }
        }
        open_queue(member, records, Some(BrowseEnds(ends)))?;
        member.assign(starts)
    }

    /// Returns when the engine closes the consumer. Acks are committed until then, also after a failure.
    fn serve_until_stopped(
        &self,
        member: &Member<'_>,
        records: &Records,
        watch: Option<&mut TopicWatch<'_>>,
        stop: &Stop,
    ) {
        thread::scope(|scope| {
            let (stop_background, background_stopped) = oneshot::channel();
            let outcome = self
                .start_background(scope, member, records, background_stopped)
                .and_then(|()| serve_events(member, records, watch, stop));
            records.fail(outcome.err().unwrap_or_else(error::closed));
            while !stop.is_set() {
                thread::park();
            }
            _ = stop_background.send(());
        });
    }

    /// Starts the committer thread or the heartbeat thread, if this consumer needs one.
    fn start_background<'scope>(
        &'scope self,
        scope: &'scope thread::Scope<'scope, '_>,
        member: &'scope Member<'_>,
        records: &'scope Records,
        stopped: oneshot::Receiver<()>,
    ) -> Result<()> {
        let connection = &self.connection;
        let topic = self.spec.topic();
        match self.mode {
            Mode::Member | Mode::Browse => {
                spawn_until(scope, stopped, records, member.keep_committing(&connection.commit_throttle))
            }
            Mode::Broadcast if topic.is_anymq_inbox() => {
                spawn_until(scope, stopped, records, heartbeat::keep_alive(connection, topic))
            }
            Mode::Broadcast => Ok(()),
        }
    }

    fn commit_at_close(&self, member: &Member<'_>) -> Result<()> {
        if self.mode == Mode::Broadcast {
            return Ok(());
        }
        member.commit_last()?;
        if self.spec.topic().is_dead_letters() && member.offsets().has_acks() {
            topics::trim(&self.connection, &member.positions()?)?;
        } else if groups::is_holding(&self.spec) && member.offsets().has_acks() {
            topics::trim_or_warn(&self.connection, &member.positions()?);
        }
        Ok(())
    }
}

/// Gives `records` the queue that the member's partitions are fetched into.
fn open_queue(member: &Member<'_>, records: &Arc<Records>, browse_ends: Option<BrowseEnds>) -> Result<()> {
    let weak_records = Arc::downgrade(records);
    let queue = member.split_queue(MERGED_QUEUE, move || {
        if let Some(records) = weak_records.upgrade() {
            records.wake();
        }
    })?;
    records.open(queue, browse_ends);
    Ok(())
}

/// Polls the client until the reader is stopped or the client fails.
fn serve_events(
    member: &Member<'_>,
    records: &Records,
    mut watch: Option<&mut TopicWatch<'_>>,
    stop: &Stop,
) -> Result<()> {
    while !stop.is_set() {
        if let Some(watch) = &mut watch {
            watch.check()?;
        }
        for error in records.take_errors() {
            member.ignore_transient(&error)?;
        }
        if member.poll()? {
            // The event may have been a rebalance, during which the engine's task took no records.
            records.wake();
        } else {
            thread::park_timeout(POLL_INTERVAL);
        }
    }
    Ok(())
}

/// Runs `work` on a new thread, and drops it at its next `await` once `stopped` fires. So a heartbeat that hangs on a
/// broker that is down does not hold up closing. If `work` fails, so does the consumer.
fn spawn_until<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    stopped: oneshot::Receiver<()>,
    records: &'scope Records,
    work: impl Future<Output = Result<Infallible>> + Send + 'scope,
) -> Result<()> {
    let work_until_stopped = async {
        tokio::select! {
            biased;
            _ = stopped => Ok(()),
            Err(error) = work => Err(error),
        }
    };
    let spawned = threads::builder().spawn_scoped(scope, || {
        if let Err(error) = threads::block_on_with_timer(work_until_stopped) {
            records.fail(error);
        }
    });
    spawned.map(drop).map_err(threads::cannot_start)
}
