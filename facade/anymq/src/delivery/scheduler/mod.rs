//! Which of the messages that a subscription holds may be attempted next. It is plain state, without I/O or waiting.
//!
//! A job is in exactly one of these states, from [`add`](Scheduler::add) until [`finish`](Scheduler::finish) or
//! [`abandon`](Scheduler::abandon):
//!
//! | State | Where it is | It leaves by |
//! |---|---|---|
//! | Waiting for its time: a delay or a backoff | `timers` | `fire_timers` |
//! | Waiting for an earlier job of its key | that key's queue | the `finish` of that job, or `fill` |
//! | Ready | `fresh`, or `retries` if it was taken before | `take` or `fill` |
//! | Running | with the caller | `finish`, `defer` or `abandon` |
//!
//! # Invariants
//!
//! - In an ordered group, at most one job of a key is *active*: ready, running or in backoff. Only one batch may run several,
//!   and it has them in their order of arrival. All others wait in the key's queue, in that order too.
//! - A key has a queue exactly while it has an active job. An abandoned job stays active, so that nothing overtakes it.
//! - A job that arrives before it is due is outside the order of its key.
//! - Retries go before fresh jobs. Fresh jobs go by priority, where that applies, and then by arrival.
//! - A job uses one of the limit when it is first taken, and gives it back if it is finished without counting. Retries need
//!   none, so every job that was admitted is seen through.

mod job;
#[cfg(test)]
mod model_test;
mod ready;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use anymq_core::QueueMessage;
use compact_str::CompactString;
use foldhash::HashMap;
pub(super) use job::{Job, JobState};
use tokio::time::Instant;

use self::ready::ReadyQueue;
use crate::{consumer::AckHandle, time::after};

/// A broker lets go of a delayed message a second or two early at most. The rest is room for clocks that differ.
const MAX_EARLINESS: Duration = Duration::from_secs(600);

#[derive(Default)]
struct KeyQueue {
    active: usize,
    waiting: VecDeque<Job>,
}

#[derive(Default)]
pub(super) struct Scheduler {
    ordered: bool,
    by_priority: bool,
    /// How many more messages the limit admits.
    budget: Option<usize>,
    fresh: ReadyQueue,
    retries: VecDeque<Job>,
    keys: HashMap<CompactString, KeyQueue>,
    /// By the time when they are due, then by arrival.
    timers: BTreeMap<(Instant, u64), Job>,
    arrivals: u64,
    /// Jobs that were admitted and are not finished.
    unfinished: usize,
    held: usize,
    running: usize,
}

impl Scheduler {
    pub(super) fn new(ordered: bool, by_priority: bool, limit: Option<usize>) -> Self {
        Self { ordered, by_priority: by_priority && !ordered, budget: limit, ..Self::default() }
    }

    /// Takes in a message. `due_in` is what is left of its delay, if anything.
    pub(super) fn add(&mut self, message: QueueMessage, ack: AckHandle, due_in: Option<Duration>) {
        self.held += 1;
        self.arrivals += 1;
        let priority = if self.by_priority { message.priority() } else { 0 };
        let keeps_order = self.ordered && due_in.is_none();
        let state = JobState {
            rank: (priority, Reverse(self.arrivals)),
            key: if keeps_order { message.key().map(CompactString::from) } else { None },
            is_admitted: false,
            attempts: 0,
            is_premature: due_in > Some(MAX_EARLINESS),
        };
        let job = Job { message, ack, state };
        if let Some(due_in) = due_in
            && !job.state.is_premature
        {
            return self.set_timer(job, after(due_in));
        }
        if let Some(key) = &job.state.key {
            let queue = self.keys.entry(key.clone()).or_default();
            if queue.active > 0 {
                return queue.waiting.push_back(job);
            }
            queue.active = 1;
        }
        self.fresh.push(job);
    }

    /// How many jobs it has, in any state.
    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    /// Whether [`take`](Self::take) would give a job.
    pub(super) fn has_ready(&self) -> bool {
        self.has_ready_retry() || (!self.fresh.is_empty() && self.admits_more())
    }

    pub(super) fn has_ready_retry(&self) -> bool {
        !self.retries.is_empty()
    }

    pub(super) fn admits_more(&self) -> bool {
        self.budget != Some(0)
    }

    /// Whether as many jobs as the limit allows have been admitted and finished.
    pub(super) fn is_done(&self) -> bool {
        !self.admits_more() && self.unfinished == 0
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((at, _), _)| *at)
    }

    /// The next job, which is now running.
    pub(super) fn take(&mut self) -> Option<Job> {
        match self.retries.pop_front() {
            Some(job) => Some(self.start(job)),
            None => self.take_fresh(),
        }
    }

    /// Adds jobs that were never taken to a batch, up to `size`. The next jobs of the batch's own keys come first.
    pub(super) fn fill(&mut self, batch: &mut Vec<Job>, size: usize) {
        // The keys of the jobs before this index have nothing more to give.
        let mut leader = 0;
        while batch.len() < size {
            if leader < batch.len() {
                match self.take_next_of_key(&batch[leader].state) {
                    Some(job) => batch.push(job),
                    None => leader += 1,
                }
            } else {
                let Some(job) = self.take_fresh() else { return };
                batch.push(job);
            }
        }
    }

    /// Forgets a running job and lets its key go on. Unless it `counts`, the limit admits another in its place.
    pub(super) fn finish(&mut self, state: JobState, counts: bool) {
        self.running -= 1;
        self.held -= 1;
        self.unfinished -= 1;
        if !counts && let Some(budget) = &mut self.budget {
            *budget += 1;
        }
        let Some(key) = state.key else { return };
        let Some(queue) = self.keys.get_mut(&key) else { return };
        if queue.active > 1 {
            queue.active -= 1;
        } else if let Some(next) = queue.waiting.pop_front() {
            self.make_ready(next);
        } else {
            self.keys.remove(&key);
        }
    }

    /// Holds a running job, and so its key, until `at`.
    ///
    /// Defer the jobs of a batch from last to first. Only a key's first then waits for its time, and the others wait for it.
    pub(super) fn defer(&mut self, job: Job, at: Instant) {
        self.running -= 1;
        match job.state.key.as_ref().and_then(|key| self.keys.get_mut(key)) {
            Some(queue) if queue.active > 1 => {
                queue.active -= 1;
                queue.waiting.push_front(job);
            }
            _ => self.set_timer(job, at),
        }
    }

    /// Lets go of a running job while the subscription ends. Its key stays blocked.
    pub(super) fn abandon(&mut self) {
        self.running -= 1;
    }

    /// Drops every job, unacked, and gives the limit back for those that were admitted. None may be running.
    pub(super) fn clear(&mut self) {
        let limit = self.budget.map(|budget| budget + self.unfinished);
        *self = Self::new(self.ordered, self.by_priority, limit);
    }

    /// Readies what is due, and what the broker has taken back, so that it blocks its key no longer.
    pub(super) fn fire_timers(&mut self, now: Instant) {
        let fired: Vec<_> =
            self.timers.extract_if(.., |(at, _), job| *at <= now || job.ack.is_revoked()).collect();
        for (_, job) in fired {
            self.make_ready(job);
        }
    }

    fn take_fresh(&mut self) -> Option<Job> {
        if !self.admits_more() {
            return None;
        }
        let job = self.fresh.pop()?;
        Some(self.start(job))
    }

    fn take_next_of_key(&mut self, running: &JobState) -> Option<Job> {
        if !self.admits_more() {
            return None;
        }
        let queue = self.keys.get_mut(running.key.as_ref()?)?;
        let job = queue.waiting.pop_front_if(|next| !next.state.is_admitted)?;
        queue.active += 1;
        Some(self.start(job))
    }

    fn start(&mut self, mut job: Job) -> Job {
        self.running += 1;
        if !job.state.is_admitted {
            job.state.is_admitted = true;
            self.unfinished += 1;
            if let Some(budget) = &mut self.budget {
                *budget -= 1;
            }
        }
        job
    }

    fn make_ready(&mut self, job: Job) {
        if job.state.is_admitted { self.retries.push_back(job) } else { self.fresh.push(job) }
    }

    fn set_timer(&mut self, job: Job, at: Instant) {
        let (_, Reverse(arrival)) = job.state.rank;
        self.timers.insert((at, arrival), job);
    }
}
