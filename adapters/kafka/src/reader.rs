//! The thread behind a consumer: it takes its place in the log, polls, and commits at the end.

use std::{
    collections::HashMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{GroupSpec, Result, TopicKind};
use rdkafka::{Message, Offset};
use tokio::sync::oneshot;

use crate::{
    admin,
    connection::Connection,
    consumer::Buffer,
    error, group, inbox, mapping,
    member::{Event, Ledger, Member},
    threads::{self, Stop},
};

/// How long subscribing waits for the group to deal out its partitions. Nothing is missed if that takes longer.
const JOIN_WAIT: Duration = Duration::from_secs(5);

/// Pausing throws away what was fetched ahead, so a full buffer first gets this long to drain.
const PAUSE_AFTER: Duration = Duration::from_secs(2);

/// Until then one poll in this time keeps rebalances going.
const TRICKLE: Duration = Duration::from_millis(200);

/// The longest time without a poll.
const IDLE: Duration = Duration::from_secs(1);

/// The most records, and bytes, that are handed over at once.
const BATCH: (usize, usize) = (128, 1 << 20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// Shares the partitions with the group's other members.
    Member,
    /// Reads every partition, without a group.
    Broadcast,
    /// Reads what a group has left, up to the present end.
    Browse,
}

pub(crate) struct Job {
    pub(crate) connection: Arc<Connection>,
    pub(crate) spec: GroupSpec,
    pub(crate) mode: Mode,
    pub(crate) buffer: Arc<Buffer>,
}

impl Job {
    /// Answers `ready` once the start is fixed, and `committed` when it has stopped.
    pub(crate) fn run(
        &self,
        stop: &Stop,
        ready: oneshot::Sender<Result<Arc<Ledger>>>,
        committed: oneshot::Sender<Result<()>>,
    ) {
        let tuning: &[_] = if self.mode == Mode::Browse { &[("enable.partition.eof", "true")] } else { &[] };
        let member = match Member::of(&self.connection.config, &self.spec, tuning) {
            Ok(member) => member,
            Err(error) => return drop(ready.send(Err(error))),
        };
        let mut reader = Reader { job: self, member: &member, ends: HashMap::new() };
        if let Err(error) = reader.start(stop) {
            return drop(ready.send(Err(error)));
        }
        _ = ready.send(Ok(member.ledger().clone()));

        thread::scope(|scope| {
            let helper = self.start_helper(scope, &member);
            if let Err(error) = helper.and_then(|()| reader.read(stop)) {
                self.buffer.end(Err(error));
            }
            // Acks go on until the engine closes the consumer.
            while !stop.is_set() {
                thread::park();
            }
            member.ledger().close();
        });
        self.buffer.end(Err(error::closed()));
        _ = committed.send(self.finish(&member));
    }

    /// Commits and heartbeats wait for the broker, so they have a thread of their own.
    fn start_helper<'s>(&'s self, scope: &'s thread::Scope<'s, '_>, member: &'s Member<'_>) -> Result<()> {
        let topic = self.spec.topic();
        let started = match self.mode {
            Mode::Member | Mode::Browse => {
                threads::builder().spawn_scoped(scope, || member.keep_committing())
            }
            Mode::Broadcast if topic.is_anymq_inbox() => {
                // It is not waited for: a heartbeat may hang for as long as the broker is down.
                let (connection, topic) = (self.connection.clone(), topic.clone());
                let (ledger, buffer) = (member.ledger().clone(), self.buffer.clone());
                let beating = threads::builder().spawn(move || {
                    if let Err(error) = inbox::keep_alive(&connection, &topic, &ledger) {
                        buffer.end(Err(error));
                    }
                });
                return beating.map(drop).map_err(threads::cannot_start);
            }
            Mode::Broadcast => return Ok(()),
        };
        started.map(drop).map_err(threads::cannot_start)
    }

    fn finish(&self, member: &Member<'_>) -> Result<()> {
        if self.mode != Mode::Broadcast {
            member.commit()?;
            if group::holds_letters(&self.spec) {
                admin::trim(&self.connection, &member.positions()?);
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    job: &'a Job,
    member: &'a Member<'a>,
    /// When browsing: where each partition that is not finished ends.
    ends: HashMap<i32, u64>,
}

impl Reader<'_> {
    fn start(&mut self, stop: &Stop) -> Result<()> {
        let (Job { connection, spec, mode, .. }, member) = (self.job, self.member);
        match mode {
            Mode::Member => {
                group::fix_start(member, spec, admin::open(connection, spec.topic())?)?;
                member.join()?;
                let deadline = Instant::now() + JOIN_WAIT;
                while !member.has_joined() && !stop.is_set() && Instant::now() < deadline {
                    if !self.fetch(1)? {
                        thread::park_timeout(TRICKLE);
                    }
                }
                Ok(())
            }
            Mode::Broadcast => {
                // Assigning at "the end" would look it up later, and miss what is published meanwhile.
                let edge =
                    if spec.topic().kind() == TopicKind::Inbox { Offset::Beginning } else { Offset::End };
                let starts = group::edges(member, admin::open(connection, spec.topic())?, edge)?;
                member.assign(&(0..).zip(starts).collect::<Vec<_>>())
            }
            Mode::Browse => {
                let ranges = group::unread(connection, member, spec)?;
                group::check_unattended(member, spec)?;
                let unread = || (0..).zip(&ranges).filter(|(_, range)| !range.is_empty());
                self.ends = unread().map(|(partition, range)| (partition, range.end)).collect();
                member
                    .assign(&unread().map(|(partition, range)| (partition, range.start)).collect::<Vec<_>>())
            }
        }
    }

    fn read(&mut self, stop: &Stop) -> Result<()> {
        // When the buffer filled, and when the next poll is due.
        let mut stall: Option<(Instant, Instant)> = None;
        while !stop.is_set() {
            if self.job.mode == Mode::Browse && self.ends.is_empty() {
                self.job.buffer.end(Ok(()));
                break;
            }
            if self.job.buffer.is_full() {
                let now = Instant::now();
                let (since, next_poll) = stall.get_or_insert((now, now + TRICKLE));
                if now < *since + PAUSE_AFTER {
                    if now >= *next_poll {
                        *next_poll = now + TRICKLE;
                        self.fetch(1)?;
                    }
                    thread::park_timeout(*next_poll - now);
                    continue;
                }
                // A member that does not poll is put out of its group.
                self.member.pause()?;
            } else if stall.take().is_some() {
                self.member.resume()?;
            }
            if !self.fetch(BATCH.0)? {
                thread::park_timeout(IDLE);
            }
        }
        Ok(())
    }

    /// Moves up to `max` records to the buffer. Says whether there may be more to do.
    fn fetch(&mut self, max: usize) -> Result<bool> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let more = loop {
            let record = match self.member.poll() {
                Ok(Event::Record(record)) => record,
                Ok(Event::EndOfPartition(partition)) => {
                    self.ends.remove(&partition);
                    break Ok(true);
                }
                Ok(Event::Other) => break Ok(true),
                Ok(Event::Nothing) => break Ok(self.job.mode == Mode::Browse && self.ends.is_empty()),
                Err(error) => break Err(error),
            };
            let is_wanted = match self.job.mode {
                Mode::Browse => self.is_within_end(record.partition(), record.offset() as u64),
                _ => !(self.job.spec.topic().kind() == TopicKind::Inbox && inbox::is_heartbeat(&record)),
            };
            if is_wanted && let Some(token) = self.member.ledger().deliver(&record) {
                bytes += record.payload_len();
                batch.push((mapping::from_record(&record), token));
            }
            if !is_wanted || batch.len() >= max || bytes >= BATCH.1 {
                break Ok(true);
            }
        };
        self.job.buffer.push(batch);
        more
    }

    fn is_within_end(&mut self, partition: i32, offset: u64) -> bool {
        let Some(&end) = self.ends.get(&partition) else { return false };
        if offset + 1 >= end {
            self.ends.remove(&partition);
        }
        offset < end
    }
}
