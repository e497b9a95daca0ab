//! Shares one subscription's [`Scheduler`] and [`Gate`] among its tasks, and wakes each when a change concerns it.
//!
//! Every change goes through [`Dispatcher::change`]. A `Notify` keeps a wake-up that nobody waits for yet, so none is lost
//! between a look at the state and the wait after it. A worker that takes a job wakes the next, if more may start.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    gate::Gate,
    scheduler::{Job, Scheduler},
};
use crate::time::after;

/// How often jobs in backoff are checked for having been taken back by the broker.
const REVOCATION_CHECK: Duration = Duration::from_secs(1);

/// How long the gate stays closed before a member gives its messages back. A shorter pause causes no rebalance.
const LEAVE_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Dispatcher {
    state: Mutex<State>,
    prefetch: usize,
    /// Cancelled to start the drain. No job is handed out after that.
    pub(super) stop: CancellationToken,
    job_may_start: Notify,
    has_room: Notify,
    timer_is_earlier: Notify,
    became_idle: Notify,
    gate_is_open: watch::Sender<bool>,
}

struct State {
    scheduler: Scheduler,
    gate: Gate,
    /// Whether anybody waits for `became_idle`.
    is_draining: bool,
}

impl State {
    fn next_timer(&self) -> Option<Instant> {
        match (self.scheduler.next_timer(), self.gate.limited_until()) {
            (Some(job), Some(gate)) => Some(job.min(gate)),
            (job, gate) => job.or(gate),
        }
    }

    fn take(&mut self) -> Option<Job> {
        if !self.gate.is_open() {
            return None;
        }
        let job = self.scheduler.take()?;
        self.gate.count(1);
        Some(job)
    }
}

/// What a member holds at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Snapshot {
    pub(super) held: usize,
    pub(super) running: usize,
    pub(super) is_paused: bool,
    /// Nothing more is received and nothing can be attempted: all wait for their time, or behind one that does.
    pub(super) is_full_of_waits: bool,
}

impl Dispatcher {
    pub(super) fn new(scheduler: Scheduler, gate: Gate, prefetch: usize, stop: CancellationToken) -> Self {
        // A limit of zero is reached already.
        if scheduler.is_done() {
            stop.cancel();
        }
        Self {
            gate_is_open: watch::Sender::new(gate.is_open()),
            state: Mutex::new(State { scheduler, gate, is_draining: false }),
            prefetch,
            stop,
            job_may_start: Notify::new(),
            has_room: Notify::new(),
            timer_is_earlier: Notify::new(),
            became_idle: Notify::new(),
        }
    }

    /// Changes the state, and wakes whoever the change concerns.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let had_room = self.room(&state) > 0;
        let was_open = state.gate.is_open();
        let old_timer = state.next_timer();
        let outcome = change(&mut state);
        let is_open = state.gate.is_open();
        if is_open && state.scheduler.has_ready() {
            self.job_may_start.notify_one();
        }
        if is_open != was_open {
            self.gate_is_open.send_replace(is_open);
        }
        if !had_room && self.room(&state) > 0 {
            self.has_room.notify_one();
        }
        if state.next_timer().is_some_and(|timer| old_timer.is_none_or(|old| timer < old)) {
            self.timer_is_earlier.notify_one();
        }
        if state.scheduler.is_done() {
            self.stop.cancel();
        }
        if state.is_draining && state.scheduler.running() == 0 {
            self.became_idle.notify_one();
        }
        outcome
    }

    pub(super) fn update<T>(&self, update: impl FnOnce(&mut Scheduler) -> T) -> T {
        self.change(|state| update(&mut state.scheduler))
    }

    /// The same for adding messages. It wakes a worker even if none is ready, since a batch that is filling can also take
    /// what waits behind its own keys.
    pub(super) fn add(&self, add: impl FnOnce(&mut Scheduler)) {
        self.update(add);
        self.job_may_start.notify_one();
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        self.change(|state| state.gate.is_paused = is_paused);
        // A batch that is filling can grow no more.
        self.job_may_start.notify_one();
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let state = self.state.lock();
        let State { scheduler, gate, .. } = &*state;
        let is_idle = scheduler.running() == 0 && !scheduler.has_ready();
        Snapshot {
            held: scheduler.held(),
            running: scheduler.running(),
            is_paused: gate.is_paused,
            is_full_of_waits: is_idle && scheduler.held() >= self.prefetch && scheduler.admits_more(),
        }
    }

    /// Waits until more messages are wanted, and says how many.
    pub(super) async fn wait_for_room(&self) -> usize {
        loop {
            let room = self.room(&self.state.lock());
            if room > 0 {
                return room;
            }
            self.has_room.notified().await;
        }
    }

    /// While jobs are ready, room counts only once it is worth a trip to the backend.
    fn room(&self, state: &State) -> usize {
        let room = self.prefetch.saturating_sub(state.scheduler.held());
        let is_worthwhile = room >= self.prefetch / 4 || !state.scheduler.has_ready();
        if is_worthwhile && state.scheduler.admits_more() && !state.gate.is_paused { room } else { 0 }
    }

    /// The next job; none once the drain has begun.
    pub(super) async fn take(&self) -> Option<Job> {
        loop {
            tokio::task::consume_budget().await;
            // The stop is checked under the lock, so that a drain never finds all idle just before a job starts.
            let job = self.change(|state| (!self.stop.is_cancelled()).then(|| state.take()))?;
            if job.is_some() || !self.wait_for_job().await {
                return job;
            }
        }
    }

    /// Adds jobs to a batch, up to `size`. Says whether it is worth waiting for more.
    pub(super) fn fill(&self, batch: &mut Vec<Job>, size: usize) -> bool {
        self.change(|State { scheduler, gate, .. }| {
            let before = batch.len();
            scheduler.fill(batch, size.min(before.saturating_add(gate.room())));
            gate.count(batch.len() - before);
            // A retry that is ready does not wait for this batch to fill.
            batch.len() < size && gate.is_open() && scheduler.admits_more() && !scheduler.has_ready_retry()
        })
    }

    /// Says that a job which was taken will not be attempted, so that it does not count against the rate limit.
    pub(super) fn not_attempted(&self) {
        self.change(|state| state.gate.uncount());
    }

    /// Waits until a job may start. It is false once the drain has begun.
    pub(super) async fn wait_for_job(&self) -> bool {
        self.stop.run_until_cancelled(self.job_may_start.notified()).await.is_some()
    }

    /// Readies the jobs whose delay or backoff has ended, and lets the rate limit move on. Gives the time of the next timer.
    pub(super) fn fire_timers(&self) -> Option<Instant> {
        self.change(|state| {
            let now = Instant::now();
            state.scheduler.fire_timers(now);
            state.gate.advance(now);
            state.next_timer()
        })
    }

    /// Waits for the `next` timer, though for at most a second, or until an earlier one is set.
    pub(super) async fn wait_for_timer(&self, next: Option<Instant>) {
        let earlier = self.timer_is_earlier.notified();
        match next {
            Some(next) => _ = timeout_at(next.min(after(REVOCATION_CHECK)), earlier).await,
            None => earlier.await,
        }
    }

    /// Waits until nothing runs and nothing will for a long time. Then it drops every job, unacked.
    pub(super) async fn drop_jobs_in_a_long_wait(&self) {
        loop {
            self.wait_for_gate(|is_open| !is_open).await;
            sleep(LEAVE_AFTER).await;
            let has_dropped = self.change(|state| {
                let is_time = state.scheduler.running() == 0 && state.gate.is_closed_for_long(Instant::now());
                if is_time {
                    state.scheduler.clear();
                }
                is_time
            });
            if has_dropped {
                return;
            }
        }
    }

    pub(super) async fn wait_until_open(&self) {
        self.wait_for_gate(|is_open| is_open).await;
    }

    async fn wait_for_gate(&self, condition: fn(bool) -> bool) {
        // The sender is our own, so the wait cannot fail.
        _ = self.gate_is_open.subscribe().wait_for(|&is_open| condition(is_open)).await;
    }

    /// Waits until no attempt is running and no dead letter is being written.
    pub(super) async fn wait_until_idle(&self) {
        self.state.lock().is_draining = true;
        while self.state.lock().scheduler.running() > 0 {
            self.became_idle.notified().await;
        }
    }
}
