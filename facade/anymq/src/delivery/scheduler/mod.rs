//! Which of the messages that a subscription holds may be attempted next. It is plain state, without I/O or waiting.
//!
//! A job is in exactly one of these states, from [`add`](Scheduler::add) until [`finish`](Scheduler::finish) or
//! [`abandon`](Scheduler::abandon):
//!
//! | State | Where it is | It leaves by |
//! |---|---|---|
//! | Waiting for its time: a delay or a backoff | `timers` | `fire_timers` |
//! | Waiting for an earlier job of its key | that key's queue | the `finish` of that job, or `fill` |
//! | Ready | `fresh`, or `retries` if it was taken before | `take`, `fill` or `lend` |
//! | Running | with the caller | `finish`, `defer` or `abandon` |
//! | Lent to another member | with the caller | `finish_loan` or `take_back` |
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
//! - Only a fresh job of an unordered group without a limit is lent.

mod job;
#[cfg(test)]
mod model_test;
mod ready;

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use compact_str::CompactString;
use foldhash::HashMap;
pub(super) use job::{Job, JobState};
use tokio::time::Instant;

use self::ready::ReadyQueue;
use crate::time::after;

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
    held_bytes: usize,
    running: usize,
    lent: usize,
    progress: Progress,
    /// The attempts of the jobs that [`clear`](Self::clear) has dropped, by their ids. Without them, a message that fails
    /// would be retried for ever by a member that leaves between its attempts.
    interrupted: HashMap<CompactString, u32>,
}

/// Counts that only rise.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    /// Jobs that have stopped running, for good or for a retry.
    pub(super) own: usize,
    /// Jobs that other members have finished.
    pub(super) lent: usize,
}

impl Scheduler {
    pub(super) fn new(ordered: bool, by_priority: bool, limit: Option<usize>) -> Self {
        Self { ordered, by_priority: by_priority && !ordered, budget: limit, ..Self::default() }
    }

    /// Takes in a job. `due_in` is what is left of its delay, if anything.
    pub(super) fn add(&mut self, mut job: Job, due_in: Option<Duration>) {
        self.held += 1;
        self.held_bytes += job.state.weight;
        self.arrivals += 1;
        job.state.arrival = self.arrivals;
        job.state.priority = if self.by_priority { job.message.priority() } else { 0 };
        job.state.is_premature = due_in > Some(MAX_EARLINESS);
        if self.ordered && due_in.is_none() {
            job.state.key = job.message.key().map(CompactString::from);
        }
        if !self.interrupted.is_empty()
            && let Some(attempts) = self.interrupted.remove(job.message.message_id())
        {
            job.state.attempts = attempts;
            job.state.needs_own_batch = true;
        }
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

    pub(super) fn is_ordered(&self) -> bool {
        self.ordered
    }

    /// How many jobs it has, in any state.
    pub(super) fn held(&self) -> usize {
        self.held
    }

    pub(super) fn running(&self) -> usize {
        self.running
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Whether no job is running, here or in a member that has borrowed it.
    pub(super) fn is_idle(&self) -> bool {
        self.running == 0 && self.lent == 0
    }

    pub(super) fn ready(&self) -> usize {
        self.fresh.len() + self.retries.len()
    }

    /// How many jobs wait for a handler, or for an earlier job of their key.
    pub(super) fn queued(&self) -> usize {
        self.held - self.running - self.lent - self.timers.len()
    }

    pub(super) fn progress(&self) -> Progress {
        self.progress
    }

    /// When the job came that has waited longest for its first attempt, apart from those that are not yet due.
    pub(super) fn longest_waiting(&self) -> Option<Instant> {
        let behind_keys = self.keys.values().filter_map(|queue| queue.waiting.front());
        self.fresh.iter().chain(behind_keys).map(|job| job.state.received_at).min()
    }

    /// Whether [`take`](Self::take) would give a job.
    pub(super) fn has_ready(&self) -> bool {
        self.has_ready_retry() || (!self.fresh.is_empty() && self.admits_more())
    }

    fn has_ready_retry(&self) -> bool {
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
                if self.fresh.peek().is_some_and(|next| next.state.needs_own_batch) {
                    return;
                }
                let Some(job) = self.take_fresh() else { return };
                batch.push(job);
            }
        }
    }

    /// Forgets a running job and lets its key go on. Unless it `counts`, the limit admits another in its place.
    pub(super) fn finish(&mut self, state: JobState, counts: bool) {
        self.running -= 1;
        self.progress.own = self.progress.own.wrapping_add(1);
        self.forget(&state);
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
    pub(super) fn defer(&mut self, mut job: Job, at: Instant) {
        self.running -= 1;
        self.progress.own = self.progress.own.wrapping_add(1);
        job.state.attempt = None;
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

    /// The job that [`lend`](Self::lend) would give.
    pub(super) fn next_to_lend(&self) -> Option<&Job> {
        self.fresh.peek().filter(|_| !self.ordered && self.budget.is_none())
    }

    pub(super) fn lend(&mut self) -> Option<Job> {
        self.next_to_lend()?;
        self.lent += 1;
        self.fresh.pop()
    }

    pub(super) fn finish_loan(&mut self, state: JobState) {
        self.lent -= 1;
        self.progress.lent = self.progress.lent.wrapping_add(1);
        self.forget(&state);
    }

    /// Makes a job that was lent ready again.
    pub(super) fn take_back(&mut self, mut job: Job) {
        self.lent -= 1;
        job.state.attempt = None;
        self.fresh.push(job);
    }

    /// Drops every job, unacked, and gives the limit back for those that were admitted. It must be [idle](Self::is_idle).
    pub(super) fn clear(&mut self) {
        let behind_keys = self.keys.values().flat_map(|queue| &queue.waiting);
        let jobs = self.fresh.iter().chain(&self.retries).chain(self.timers.values()).chain(behind_keys);
        let interrupted = jobs
            .filter(|job| job.state.attempts > job.state.earlier_attempts)
            .map(|job| (job.message.message_id().into(), job.state.attempts))
            .collect();
        let limit = self.budget.map(|budget| budget + self.unfinished);
        *self =
            Self { interrupted, progress: self.progress, ..Self::new(self.ordered, self.by_priority, limit) };
    }

    /// Readies what is due, and what the broker wants back, so that it blocks its key no longer.
    pub(super) fn fire_timers(&mut self, now: Instant) {
        let fired: Vec<_> =
            self.timers.extract_if(.., |(at, _), job| *at <= now || job.ack.is_recalled()).collect();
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
        let job =
            queue.waiting.pop_front_if(|next| !next.state.is_admitted && !next.state.needs_own_batch)?;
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

    fn forget(&mut self, state: &JobState) {
        self.held -= 1;
        self.held_bytes -= state.weight;
    }

    fn make_ready(&mut self, job: Job) {
        if job.state.is_admitted { self.retries.push_back(job) } else { self.fresh.push(job) }
    }

    fn set_timer(&mut self, job: Job, at: Instant) {
        self.timers.insert((at, job.state.arrival), job);
    }
}
