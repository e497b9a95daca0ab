//! Shares one subscription's [`Scheduler`], [`Gate`] and [`Window`] among its tasks, and wakes each when a change concerns it.
//!
//! Every change goes through [`Dispatcher::change`]. A `Notify` keeps a wake-up that nobody waits for yet, so none is lost
//! between a look at the state and the wait after it. A worker that takes a job wakes the next, if more may start.

use std::{
    mem::replace,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, futures::Notified, watch},
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    gate::{Gate, Rate},
    scheduler::{Job, JobState, Scheduler},
    window::{Bounds, Window},
};
use crate::consumer::{Refresh, URGENT_REFRESH_WAIT};

/// How long a member starts nothing for the sake of an optional refresh.
const OPTIONAL_REFRESH_WAIT: Duration = Duration::from_secs(1);

/// How often a member whose gate is closed checks whether to give its messages back.
const LEAVE_CHECK: Duration = Duration::from_millis(250);

pub(super) struct Dispatcher {
    state: Mutex<State>,
    has_rate: bool,
    /// Cancelled to start the drain. No job is handed out after that.
    pub(super) stop: CancellationToken,
    waiting_workers: AtomicUsize,
    job_may_start: Notify,
    demand_changed: Notify,
    timer_is_earlier: Notify,
    became_idle: Notify,
    became_slow: Notify,
    gate_is_open: watch::Sender<bool>,
}

struct State {
    scheduler: Scheduler,
    gate: Gate,
    window: Window,
    /// Whether a worker has asked for a job in vain, and has not been given enough since.
    has_idle_worker: bool,
    /// The [next timer](Self::next_timer) and whether the gate was open, as of the last change.
    known_timer: Option<Instant>,
    was_open: bool,
    /// Whether anybody waits for room.
    is_room_awaited: bool,
    /// Whether anybody waits for `became_idle`.
    is_draining: bool,
}

impl State {
    fn next_timer(&self) -> Option<Instant> {
        [self.scheduler.next_timer(), self.gate.limited_until(), self.window.period_end()]
            .into_iter()
            .flatten()
            .min()
    }

    fn take(&mut self) -> Option<Job> {
        if !self.gate.is_open() {
            return None;
        }
        let job = self.scheduler.take();
        self.has_idle_worker = job.is_none() || self.scheduler.running() < self.window.bounds.at_once;
        self.gate.reserve(usize::from(job.is_some()));
        job
    }

    /// While jobs are ready, room counts only once it is worth a trip to the backend.
    fn demand(&self) -> Demand {
        let Self { scheduler, window, .. } = self;
        let held = scheduler.held();
        if self.gate.is_held() {
            return Demand { held, ..Demand::default() };
        }
        let has_ready = scheduler.has_ready();
        let is_starved = self.has_idle_worker && !has_ready;
        let target = window.target(scheduler, is_starved);
        // A stream's reader may settle nothing until it has collected more, and what it has taken is its own to bound.
        let reader_has_all = window.bounds.is_stream && is_starved && held == scheduler.running();
        let bytes = window.free_bytes(scheduler).max(reader_has_all.into());
        let room = target.saturating_sub(held);
        let is_worthwhile = !has_ready || room >= window.ahead(scheduler) / 4;
        let room = if is_worthwhile && bytes > 0 && scheduler.admits_more() { room } else { 0 };
        Demand { held, target, room, bytes }
    }

    /// Says whether it is time to leave. If nothing runs, every job is then dropped, unacked.
    fn prepare_to_leave(&mut self, may_stay_away: bool) -> bool {
        let Self { scheduler, gate, .. } = self;
        if scheduler.is_idle() {
            let must_leave =
                gate.refresh.take().is_some() || (may_stay_away && gate.is_closed_for_long(Instant::now()));
            if must_leave {
                scheduler.clear();
            }
            return must_leave;
        }
        let Some((why, since)) = gate.refresh else { return false };
        let gives_up = why == Refresh::Optional && since.elapsed() >= OPTIONAL_REFRESH_WAIT;
        let cuts_off =
            why == Refresh::Urgent && since.elapsed() >= URGENT_REFRESH_WAIT && !scheduler.is_ordered();
        if gives_up || cuts_off {
            gate.refresh = None;
        }
        cuts_off
    }

    fn has_backlog(&self) -> bool {
        self.window.is_slow() && !self.gate.is_held()
    }
}

/// What a member wants of its backend.
#[derive(Default)]
pub(super) struct Demand {
    pub(super) held: usize,
    /// How many it should hold.
    pub(super) target: usize,
    /// How many to receive now.
    pub(super) room: usize,
    /// How many bytes those may have.
    pub(super) bytes: usize,
}

/// What a member holds at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Snapshot {
    pub(super) held: usize,
    pub(super) running: usize,
    pub(super) is_paused: bool,
    /// Nothing more is received and nothing can be attempted: all wait for their time, or behind one that does.
    pub(super) is_full_of_waits: bool,
    /// Since when a refresh has waited for running attempts, if that keeps other handlers idle.
    pub(super) held_up_since: Option<Instant>,
}

impl Dispatcher {
    pub(super) fn new(
        scheduler: Scheduler,
        rate: Option<Rate>,
        bounds: Bounds,
        stop: CancellationToken,
    ) -> Self {
        // A limit of zero is reached already.
        if scheduler.is_done() {
            stop.cancel();
        }
        let state = State {
            scheduler,
            gate: Gate::new(rate),
            window: Window::new(bounds),
            has_idle_worker: false,
            known_timer: None,
            was_open: true,
            is_room_awaited: false,
            is_draining: false,
        };
        Self {
            state: Mutex::new(state),
            has_rate: rate.is_some(),
            stop,
            waiting_workers: AtomicUsize::new(0),
            job_may_start: Notify::new(),
            demand_changed: Notify::new(),
            timer_is_earlier: Notify::new(),
            became_idle: Notify::new(),
            became_slow: Notify::new(),
            gate_is_open: watch::Sender::new(true),
        }
    }

    /// Changes the state, and wakes whoever the change concerns.
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let outcome = change(&mut state);
        let is_open = state.gate.is_open();
        if is_open && state.scheduler.has_ready() {
            self.job_may_start.notify_one();
        }
        if is_open != replace(&mut state.was_open, is_open) {
            self.gate_is_open.send_replace(is_open);
        }
        if state.is_room_awaited && state.demand().room > 0 {
            state.is_room_awaited = false;
            self.demand_changed.notify_waiters();
        }
        let timer = state.next_timer();
        let old_timer = replace(&mut state.known_timer, timer);
        if timer.is_some_and(|timer| old_timer.is_none_or(|old| timer < old)) {
            self.timer_is_earlier.notify_one();
        }
        if state.scheduler.is_done() {
            self.stop.cancel();
        }
        if state.is_draining && state.scheduler.is_idle() {
            self.became_idle.notify_one();
        }
        outcome
    }

    pub(super) fn update<T>(&self, update: impl FnOnce(&mut Scheduler) -> T) -> T {
        self.change(|state| update(&mut state.scheduler))
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let State { scheduler, gate, window, .. } = &*self.state.lock();
        let is_idle = scheduler.is_idle() && !scheduler.has_ready();
        Snapshot {
            held: scheduler.held(),
            running: scheduler.running(),
            is_paused: gate.is_paused(),
            is_full_of_waits: is_idle && window.is_full(scheduler) && scheduler.admits_more(),
            held_up_since: gate
                .refresh
                .filter(|_| scheduler.running() < window.bounds.at_once)
                .map(|(_, since)| since),
        }
    }

    /// Waits until no attempt is running, here or in a member that has borrowed a job, and no copy is being written.
    pub(super) async fn wait_until_idle(&self) {
        self.state.lock().is_draining = true;
        while !self.state.lock().scheduler.is_idle() {
            self.became_idle.notified().await;
        }
    }
}

/// For the task that receives.
impl Dispatcher {
    /// What to ask of the backend now. If that has no room, the wait ends once it has, or the target may have changed.
    pub(super) fn demand(&self) -> (Demand, Notified<'_>) {
        let mut state = self.state.lock();
        let demand = state.demand();
        state.is_room_awaited |= demand.room == 0;
        (demand, self.demand_changed.notified())
    }

    /// Adds jobs. It wakes a worker even if none is ready, since a batch that is filling can also take what waits behind its
    /// own keys.
    pub(super) fn add(&self, now: Instant, add: impl FnOnce(&mut Scheduler)) {
        self.change(|state| {
            state.window.wake(now);
            add(&mut state.scheduler);
        });
        self.job_may_start.notify_one();
    }

    pub(super) fn set_prefetch(&self, prefetch: usize) {
        self.change(|state| state.window.bounds.prefetch = prefetch);
    }

    pub(super) fn set_paused(&self, is_paused: bool) {
        self.hold(|gate| gate.set_paused(is_paused));
    }

    /// Starts no more attempts until it is [time to leave](Self::wait_until_leaving).
    pub(super) fn request_refresh(&self, why: Refresh) {
        self.hold(|gate| {
            let (pending, _) = gate.refresh.get_or_insert((why, Instant::now()));
            *pending = why.max(*pending);
        });
    }

    fn hold(&self, change: impl FnOnce(&mut Gate)) {
        self.change(|state| change(&mut state.gate));
        self.demand_changed.notify_waiters();
        // A batch that is filling can grow no more.
        self.job_may_start.notify_one();
    }

    /// Waits until the member should give its messages back: for a refresh or, if it `may_stay_away`, because nothing will run
    /// for a long time.
    pub(super) async fn wait_until_leaving(&self, may_stay_away: bool) {
        loop {
            self.wait_for_gate(|is_open| !is_open).await;
            sleep(LEAVE_CHECK).await;
            if self.change(|state| state.prepare_to_leave(may_stay_away)) {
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
}

/// For the workers.
impl Dispatcher {
    /// The next job; none once the drain has begun. The caller must [end its reservation](Self::end_reservation).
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

    /// Finishes a job that a handler has seen, and takes the next without waiting.
    pub(super) fn finish_and_take(&self, finished: JobState) -> Option<Job> {
        self.change(|state| {
            state.scheduler.finish(finished, true);
            if self.stop.is_cancelled() { None } else { state.take() }
        })
    }

    /// Adds jobs to a batch, up to `size`. Says whether it is worth waiting for more.
    pub(super) fn fill(&self, batch: &mut Vec<Job>, size: usize) -> bool {
        self.change(|State { scheduler, gate, window, .. }| {
            let before = batch.len();
            scheduler.fill(batch, size.min(before.saturating_add(gate.room())));
            gate.reserve(batch.len() - before);
            // A job that is still ready needs a batch of its own, and does not wait for this one to fill.
            let may_grow = gate.is_open() && scheduler.admits_more() && window.free_bytes(scheduler) > 0;
            batch.len() < size && may_grow && !scheduler.has_ready()
        })
    }

    /// Says whether the attempt at a job that was taken starts, and so counts against the rate limit.
    pub(super) fn end_reservation(&self, starts: bool) {
        if self.has_rate {
            self.change(|state| state.gate.end_reservation(starts));
        }
    }

    /// Waits until a job may start. It is false once the drain has begun.
    pub(super) async fn wait_for_job(&self) -> bool {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Ordering::Relaxed);
            }
        }
        self.waiting_workers.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(&self.waiting_workers);
        self.stop.run_until_cancelled(self.job_may_start.notified()).await.is_some()
    }
}

/// For the timers' task.
impl Dispatcher {
    /// Readies the jobs whose delay or backoff has ended, and lets the rate limit and the window move on. Gives the time of the
    /// next timer. While any job is held, that is at most a second away.
    pub(super) fn fire_timers(&self) -> Option<Instant> {
        self.change(|state| {
            let now = Instant::now();
            if state.window.end_period(&state.scheduler, now) {
                self.demand_changed.notify_waiters();
                if state.has_backlog() {
                    self.became_slow.notify_waiters();
                }
            }
            state.scheduler.fire_timers(now);
            state.gate.advance(now);
            state.next_timer()
        })
    }

    /// Waits for the `next` timer, or until an earlier one is set.
    pub(super) async fn wait_for_timer(&self, next: Option<Instant>) {
        let earlier = self.timer_is_earlier.notified();
        match next {
            Some(next) => _ = timeout_at(next, earlier).await,
            None => earlier.await,
        }
    }
}

/// For sharing work with other members.
impl Dispatcher {
    /// Whether jobs wait for slow handlers.
    pub(super) fn has_backlog(&self) -> bool {
        self.state.lock().has_backlog() && !self.stop.is_cancelled()
    }

    pub(super) async fn wait_for_backlog(&self) {
        loop {
            let became_slow = self.became_slow.notified();
            if self.has_backlog() {
                return;
            }
            became_slow.await;
        }
    }

    /// Takes a job that `is_lendable` out of the backlog. One that a worker is about to take is no backlog.
    pub(super) fn lend(&self, is_lendable: impl FnOnce(&Job) -> bool) -> Option<Job> {
        self.change(|state| {
            let is_stuck = !self.has_waiting_worker() || !state.gate.is_open();
            let may_lend = is_stuck && state.has_backlog() && !self.stop.is_cancelled();
            if may_lend && is_lendable(state.scheduler.next_to_lend()?) {
                state.scheduler.lend()
            } else {
                None
            }
        })
    }

    pub(super) fn has_waiting_worker(&self) -> bool {
        self.waiting_workers.load(Ordering::Relaxed) > 0
    }

    /// Whether it stops, pauses or refreshes, and so wants its loans back.
    pub(super) fn is_winding_down(&self) -> bool {
        self.stop.is_cancelled() || self.state.lock().gate.is_held()
    }

    /// How many more jobs of up to `max_bytes` each could start at once. The reader of a stream takes one whenever it waits.
    pub(super) fn free_slots(&self, max_bytes: usize) -> usize {
        let State { scheduler, gate, window, .. } = &*self.state.lock();
        if self.stop.is_cancelled() || !scheduler.admits_more() || window.is_full(scheduler) {
            return 0;
        }
        let idle =
            window.bounds.at_once.saturating_sub(scheduler.running()).max(self.has_waiting_worker().into());
        idle.min(gate.room())
            .saturating_sub(scheduler.ready())
            .min(window.free_bytes(scheduler).div_ceil(max_bytes.max(1)))
    }
}
