//! One member under a crash limit: which messages it watches, and which it runs alone.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    future::pending,
    sync::{
        Arc, Weak,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anymq_core::{GroupSpec, Lease, QueueMessage, Result};
use parking_lot::Mutex;
use tokio::{
    sync::{RwLockReadGuard, RwLockWriteGuard},
    time::{sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;

use super::{
    log::Log,
    record::{Crashes, Record, Records, fingerprint},
};
use crate::{context::Context, delivery::scheduler::Job, publish::new_id, time::backoff_up_to};

/// A member stops watching once it has written this much. What a crash has left comes at the head of a backlog, and the rest
/// of a long one need not pay for it.
const WATCH_BYTES: usize = 4 << 20;

/// The most messages in one record. The oldest are named, which run first.
const MAX_NAMED: usize = 10_000;

/// How far a publisher's clock may be from ours.
const CLOCK_SLACK_MS: u64 = 5000;

/// How often the record is written again while the messages that it names are finished or given back.
const UPDATE_INTERVAL: Duration = Duration::from_secs(1);

/// By this long after a message has come, a member that is alive has withdrawn its own claim on it.
const WITHDRAWN_AFTER: Duration = Duration::from_millis(2500);

/// A dead letter is cleared only when the ack of its original has surely arrived. If the original came again after a further
/// crash, it would otherwise start with a clean record.
const CLEAR_AFTER_MS: u64 = 3000;

const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);

pub(in crate::delivery) struct CrashGuard {
    log: Log,
    spec: GroupSpec,
    limit: u32,
    started_ms: u64,
    /// How much more it writes for new messages. It is zero from the start if no member may have crashed.
    watch_bytes: AtomicUsize,
    /// What the other members' records say, by fingerprint.
    suspects: Mutex<HashMap<u64, Crashes>>,
    /// It is held during a reading.
    others: tokio::sync::Mutex<Others>,
    /// The watched messages that are held, in the order in which they came, each with its lease.
    watched: Mutex<Vec<(Weak<u64>, Lease)>>,
    cleared: Mutex<Vec<(u64, u64)>>,
    /// The record that was last written. It is held during a write, so that they stay in order.
    written: tokio::sync::Mutex<Record>,
}

/// What is known of the other members.
struct Others {
    /// As last read.
    records: Records,
    /// Those that have kept their claim on a message which had come here.
    dead: HashSet<String>,
}

pub(in crate::delivery) enum Admission<'a> {
    Run(Turn<'a>),
    /// It holds the error of the dead letter.
    OverLimit(String),
    /// The drain began while it waited.
    Stopped,
}

/// The right to run one attempt.
pub(in crate::delivery) enum Turn<'a> {
    InCompany { _lock: RwLockReadGuard<'a, ()> },
    Alone { guard: &'a CrashGuard, _lock: RwLockWriteGuard<'a, ()> },
}

impl Turn<'_> {
    /// Nothing else starts until the log says that the message has survived.
    pub(in crate::delivery) async fn end(self) {
        if let Self::Alone { guard, .. } = self {
            Box::pin(guard.write(|record| record.alone = None)).await;
        }
    }
}

impl CrashGuard {
    pub(in crate::delivery) async fn open(cx: &Arc<Context>, spec: &GroupSpec, limit: u32) -> Result<Self> {
        let log = Log { cx: cx.clone(), holding: spec.crash_log().ok_or_else(|| spec.not_found())? };
        let own = Record { member: new_id(), at_ms: cx.now_ms(), ..Record::default() };
        let records = log.read_and_compact(&own).await;
        let records =
            records.map_err(|error| error.context(format_args!("cannot use the crash log of {spec}")))?;
        let started_ms = cx.now_ms();
        Ok(Self {
            log,
            spec: spec.clone(),
            limit,
            started_ms,
            watch_bytes: AtomicUsize::new(if records.may_have_crashed() { WATCH_BYTES } else { 0 }),
            suspects: Mutex::new(records.crashes(started_ms)),
            others: tokio::sync::Mutex::new(Others { records, dead: HashSet::new() }),
            watched: Mutex::default(),
            cleared: Mutex::default(),
            written: tokio::sync::Mutex::new(own),
        })
    }

    /// Writes down those of these new jobs that a crashed member may have had, before any of them can run.
    pub(in crate::delivery) async fn watch(&self, jobs: impl Iterator<Item = &mut Job>) {
        if self.watch_bytes.load(Ordering::Relaxed) == 0 {
            return;
        }
        let now_ms = self.log.cx.now_ms();
        let mut watched = Vec::new();
        for job in jobs.filter(|job| self.may_be_older(&job.message, now_ms)) {
            let fingerprint = job.state.fingerprint.insert(Arc::new(fingerprint(&job.message)));
            job.state.needs_own_batch |= self.suspects.lock().contains_key(fingerprint);
            watched.push((Arc::downgrade(fingerprint), job.ack.lease().clone()));
        }
        if !watched.is_empty() {
            self.watched.lock().append(&mut watched);
            Box::pin(self.write(|_| ())).await;
        }
    }

    /// Whether a message may have been published before this member started. A time that lies ahead says nothing.
    fn may_be_older(&self, message: &QueueMessage, now_ms: u64) -> bool {
        let newer = self.started_ms + CLOCK_SLACK_MS..=now_ms + CLOCK_SLACK_MS;
        message.timestamp_ms().is_none_or(|at_ms| !newer.contains(&at_ms))
    }

    /// Waits until a job may run, which a suspect may only alone.
    pub(in crate::delivery) async fn admit(&self, job: &Job, stop: &CancellationToken) -> Admission<'_> {
        let fingerprint = job.state.fingerprint.as_deref().copied().filter(|_| job.state.needs_own_batch);
        if fingerprint.is_none()
            && let Ok(lock) = self.log.cx.attempts.try_read()
        {
            return Admission::Run(Turn::InCompany { _lock: lock });
        }
        Box::pin(stop.run_until_cancelled(self.admit_later(job, fingerprint)))
            .await
            .unwrap_or(Admission::Stopped)
    }

    async fn admit_later(&self, job: &Job, fingerprint: Option<u64>) -> Admission<'_> {
        let attempts = &self.log.cx.attempts;
        let crashes = match fingerprint {
            Some(fingerprint) => self.crashes_of(job, fingerprint).await,
            None => None,
        };
        match crashes {
            None => Admission::Run(Turn::InCompany { _lock: attempts.read().await }),
            Some(crashes) if crashes.reach(self.limit) => Admission::OverLimit(format!(
                "the message killed its process: {} crashes happened while it was handled, {} of them with nothing \
                 running beside it, and the crash limit is {}",
                crashes.all, crashes.alone, self.limit
            )),
            Some(_) => {
                let id = job.message.message_id();
                tracing::warn!(source = %self.spec, id, "a member has crashed while it had this message, so it runs alone");
                let lock = attempts.write().await;
                self.write(|record| record.alone = fingerprint).await;
                Admission::Run(Turn::Alone { guard: self, _lock: lock })
            }
        }
    }

    /// None if the message is no suspect.
    ///
    /// The record of a member that has handed the message over alive looks like a crash, until it is withdrawn. So the log is read
    /// again after the time for that, unless all who claim the message are known to be dead.
    async fn crashes_of(&self, job: &Job, fingerprint: u64) -> Option<Crashes> {
        let known = || self.suspects.lock().get(&fingerprint).copied();
        known()?;
        let others = &mut *self.others.lock().await;
        if others.records.claimants(fingerprint).any(|member| !others.dead.contains(member)) {
            sleep_until(job.state.received_at + WITHDRAWN_AFTER).await;
            self.read_again(others).await;
            others.dead.extend(others.records.claimants(fingerprint).map(String::from));
        }
        known()
    }

    async fn read_again(&self, others: &mut Others) {
        match self.log.read().await {
            Ok(mut records) => {
                // This member has not crashed, and knows its own dead letters before the log does.
                let now_ms = self.log.cx.now_ms();
                let member = self.written.lock().await.member.clone();
                let cleared = self.cleared.lock().clone();
                records.add(Record { member, number: u64::MAX, at_ms: now_ms, cleared, ..Record::default() });
                *self.suspects.lock() = records.crashes(now_ms);
                others.records = records;
            }
            Err(error) => tracing::debug!(source = %self.spec, %error, "cannot read the crash log again"),
        }
    }

    /// Says that a message has become a dead letter, so that it starts afresh if it is published again.
    pub(in crate::delivery) fn clear(&self, fingerprint: u64) {
        if self.suspects.lock().remove(&fingerprint).is_some() {
            self.cleared.lock().push((fingerprint, self.log.cx.now_ms()));
        }
    }

    /// Withdraws the claim on messages that are finished or given back.
    pub(in crate::delivery) async fn keep_current(guard: Option<&Self>) -> Infallible {
        let Some(guard) = guard.filter(|guard| guard.watch_bytes.load(Ordering::Relaxed) > 0) else {
            return pending().await;
        };
        loop {
            sleep(UPDATE_INTERVAL).await;
            guard.write(|_| ()).await;
        }
    }

    /// Says that this member has not crashed. If that fails, the next member is merely watchful.
    pub(in crate::delivery) async fn close(&self) {
        let mut record = self.written.lock().await.clone();
        // A write that the drain has cut off may have taken the next number.
        record.number += 2;
        record.at_ms = self.log.cx.now_ms();
        record.has_left = true;
        record.cleared = self.cleared.lock().clone();
        if let Err(error) = self.log.append(&record, LEAVE_TIMEOUT).await {
            tracing::debug!(source = %self.spec, %error, "cannot note a clean stop in the crash log");
        }
    }

    /// Writes the member's present state if that has changed, and tries for as long as it takes.
    async fn write(&self, change: impl FnOnce(&mut Record)) {
        let mut written = self.written.lock().await;
        let now_ms = self.log.cx.now_ms();
        let mut record = written.clone();
        change(&mut record);
        record.holds = self.holds(record.alone);
        record.alone = record.alone.filter(|alone| record.holds.contains(alone));
        record.cleared = self.cleared.lock().clone();
        record.cleared.retain(|&(_, at_ms)| at_ms + CLEAR_AFTER_MS <= now_ms);
        if record == *written {
            return;
        }
        record.number += 1;
        record.at_ms = now_ms;

        let mut backoff = backoff_up_to(Duration::from_secs(5));
        let mut stall = None;
        let bytes = loop {
            match self.log.append(&record, self.log.cx.publisher.default_timeout()).await {
                Ok(bytes) => break bytes,
                Err(error) => {
                    let cause = format!("its crash log cannot be written: {error}");
                    stall.get_or_insert_with(|| self.log.cx.stalls.begin(&self.spec, cause));
                }
            }
            backoff.wait().await;
        };
        *written = record;
        self.watch_bytes
            .store(self.watch_bytes.load(Ordering::Relaxed).saturating_sub(bytes), Ordering::Relaxed);
    }

    /// The messages to name. One that the broker has taken back is no longer this member's, even while its handler runs.
    fn holds(&self, alone: Option<u64>) -> Vec<u64> {
        let mut watched = self.watched.lock();
        watched.retain(|(fingerprint, lease)| fingerprint.strong_count() > 0 && !lease.is_revoked());
        let mut held = watched.iter().filter_map(|(fingerprint, _)| Some(*fingerprint.upgrade()?));
        let mut holds: Vec<_> = held.by_ref().take(MAX_NAMED).collect();
        holds.extend(held.find(|&later| Some(later) == alone));
        // A message that is held twice has still been in one crash.
        holds.sort_unstable();
        holds.dedup();
        holds
    }
}
