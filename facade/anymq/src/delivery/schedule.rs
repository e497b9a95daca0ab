//! Which of the messages that a subscription holds may be attempted next. Plain state, without I/O or waiting.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use anymq_core::QueueMessage;
use compact_str::CompactString;
use foldhash::HashMap;
use tokio::time::Instant;

use super::ready::Ready;
use crate::{feed::Ack, time::after};

/// A broker lets go of a delayed message a second or two early at most. The rest is room for clocks that differ.
const MOST_EARLY: Duration = Duration::from_secs(600);

/// A message that is held unacked.
pub(super) struct Job {
    pub(super) message: QueueMessage,
    pub(super) ack: Ack,
    pub(super) ticket: Ticket,
}

/// What the schedule knows about a job.
pub(super) struct Ticket {
    /// Urgency, then arrival: the greatest goes first.
    pub(super) rank: (u8, Reverse<u64>),
    lane: Option<CompactString>,
    /// Whether it has been taken, and so counts against the limit.
    admitted: bool,
    pub(super) attempts: u32,
    /// It is due so much later that waiting for it would stall the subscription.
    pub(super) is_premature: bool,
}

/// The jobs of one key. Only when none is out does the first waiting one move on.
#[derive(Default)]
struct Lane {
    /// Jobs that are ready, running or in backoff. More than one only within a batch.
    out: usize,
    waiting: VecDeque<Job>,
}

#[derive(Default)]
pub(super) struct Schedule {
    ordered: bool,
    by_priority: bool,
    /// How many more messages the limit admits.
    budget: Option<usize>,
    fresh: Ready,
    again: VecDeque<Job>,
    lanes: HashMap<CompactString, Lane>,
    timers: BTreeMap<(Instant, u64), Job>,
    arrivals: u64,
    /// Admitted and not finished.
    unfinished: usize,
    pub(super) held: usize,
    pub(super) running: usize,
    /// Whether anybody waits for nothing to be running.
    pub(super) is_draining: bool,
}

impl Schedule {
    pub(super) fn new(ordered: bool, by_priority: bool, limit: Option<usize>) -> Self {
        Self { ordered, by_priority: by_priority && !ordered, budget: limit, ..Self::default() }
    }

    /// A message that is not yet due is outside the order of its key.
    pub(super) fn add(&mut self, message: QueueMessage, ack: Ack, early_by: Option<Duration>) {
        self.held += 1;
        self.arrivals += 1;
        let rank = (if self.by_priority { message.priority() } else { 0 }, Reverse(self.arrivals));
        let lane = message.key().filter(|_| self.ordered && early_by.is_none()).map(CompactString::from);
        let is_premature = early_by > Some(MOST_EARLY);
        let job =
            Job { message, ack, ticket: Ticket { rank, lane, admitted: false, attempts: 0, is_premature } };
        if let Some(early_by) = early_by.filter(|_| !is_premature) {
            return self.set_timer(job, after(early_by));
        }
        if let Some(key) = &job.ticket.lane {
            let lane = self.lanes.entry(key.clone()).or_default();
            if lane.out > 0 {
                return lane.waiting.push_back(job);
            }
            lane.out = 1;
        }
        self.fresh.push(job);
    }

    pub(super) fn has_ready(&self) -> bool {
        !self.again.is_empty() || (!self.fresh.is_empty() && self.admits_more())
    }

    pub(super) fn has_ready_retry(&self) -> bool {
        !self.again.is_empty()
    }

    pub(super) fn admits_more(&self) -> bool {
        self.budget != Some(0)
    }

    /// Whether the limit has been admitted and finished.
    pub(super) fn is_done(&self) -> bool {
        !self.admits_more() && self.unfinished == 0
    }

    /// The next job, retries first. It is running until it is finished, put off or abandoned.
    pub(super) fn take(&mut self) -> Option<Job> {
        match self.again.pop_front() {
            Some(job) => Some(self.start(job)),
            None => self.take_fresh(),
        }
    }

    /// Adds jobs that were never taken to a batch, up to `size`. One key's jobs may share a batch, in order.
    pub(super) fn fill(&mut self, batch: &mut Vec<Job>, size: usize) {
        let mut followed = 0;
        while batch.len() < size {
            match batch.get(followed).map(|leader| self.take_follower(&leader.ticket)) {
                Some(Some(job)) => batch.push(job),
                Some(None) => followed += 1,
                None => match self.take_fresh() {
                    Some(job) => batch.push(job),
                    None => return,
                },
            }
        }
    }

    /// Forgets a running job and lets its key go on. Unless it `counts`, the limit admits another in its place.
    pub(super) fn finish(&mut self, ticket: Ticket, counts: bool) {
        self.running -= 1;
        self.held -= 1;
        self.unfinished -= 1;
        self.budget = self.budget.map(|budget| budget + usize::from(!counts));
        let Some((key, lane)) = ticket.lane.and_then(|key| self.lanes.get_mut(&key).map(|lane| (key, lane)))
        else {
            return;
        };
        lane.out -= 1;
        if lane.out == 0 {
            match lane.waiting.pop_front() {
                Some(next) => {
                    lane.out = 1;
                    self.make_ready(next);
                }
                None => drop(self.lanes.remove(&key)),
            }
        }
    }

    /// Holds a running job, and its key, until `at`. Put off the jobs of a batch from last to first.
    pub(super) fn put_off(&mut self, job: Job, at: Instant) {
        self.running -= 1;
        match job.ticket.lane.as_ref().and_then(|key| self.lanes.get_mut(key)) {
            Some(lane) if lane.out > 1 => {
                lane.out -= 1;
                lane.waiting.push_front(job);
            }
            _ => self.set_timer(job, at),
        }
    }

    /// Lets go of a running job while the subscription ends. Its key stays blocked, so nothing overtakes it.
    pub(super) fn abandon(&mut self) {
        self.running -= 1;
    }

    /// Readies what is due, and what the broker has taken back, so that it blocks its key no longer.
    pub(super) fn fire_timers(&mut self, now: Instant) {
        let fired: Vec<_> =
            self.timers.extract_if(.., |(at, _), job| *at <= now || job.ack.is_revoked()).collect();
        fired.into_iter().for_each(|(_, job)| self.make_ready(job));
    }

    pub(super) fn next_timer(&self) -> Option<Instant> {
        self.timers.first_key_value().map(|((at, _), _)| *at)
    }

    fn take_fresh(&mut self) -> Option<Job> {
        let job = self.admits_more().then(|| self.fresh.pop())??;
        Some(self.start(job))
    }

    fn take_follower(&mut self, leader: &Ticket) -> Option<Job> {
        let admits_more = self.admits_more();
        let lane = self.lanes.get_mut(leader.lane.as_ref()?)?;
        let job = lane.waiting.pop_front_if(|next| admits_more && !next.ticket.admitted)?;
        lane.out += 1;
        Some(self.start(job))
    }

    fn start(&mut self, mut job: Job) -> Job {
        self.running += 1;
        if !std::mem::replace(&mut job.ticket.admitted, true) {
            self.unfinished += 1;
            self.budget = self.budget.map(|budget| budget - 1);
        }
        job
    }

    fn make_ready(&mut self, job: Job) {
        if job.ticket.admitted { self.again.push_back(job) } else { self.fresh.push(job) }
    }

    fn set_timer(&mut self, job: Job, at: Instant) {
        self.timers.insert((at, job.ticket.rank.1.0), job);
    }
}
