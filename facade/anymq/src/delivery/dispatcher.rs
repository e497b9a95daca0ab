//! Shares one subscription's [`Scheduler`] among its tasks, and wakes each when a change concerns it.
//!
//! Every change goes through [`Dispatcher::update`]. A `Notify` keeps a wake-up that nobody waits for yet, so none is lost
//! between a look at the scheduler and the wait after it. A worker that takes a job wakes the next, if more are ready.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::scheduler::{Job, Scheduler};
use crate::time::after;

/// How often jobs in backoff are checked for having been taken back by the broker.
const REVOCATION_CHECK: Duration = Duration::from_secs(1);

pub(super) struct Dispatcher {
    scheduler: Mutex<Scheduler>,
    prefetch: usize,
    /// Cancelled to start the drain. No job is handed out after that.
    pub(super) stop: CancellationToken,
    /// Whether anybody waits for `became_idle`. It is read and written under the scheduler's lock.
    is_draining: AtomicBool,
    job_is_ready: Notify,
    has_room: Notify,
    timer_is_earlier: Notify,
    became_idle: Notify,
}

impl Dispatcher {
    pub(super) fn new(scheduler: Scheduler, prefetch: usize, stop: CancellationToken) -> Self {
        // A limit of zero is reached already.
        if scheduler.is_done() {
            stop.cancel();
        }
        Self {
            scheduler: Mutex::new(scheduler),
            prefetch,
            stop,
            is_draining: AtomicBool::new(false),
            job_is_ready: Notify::new(),
            has_room: Notify::new(),
            timer_is_earlier: Notify::new(),
            became_idle: Notify::new(),
        }
    }

    /// Changes the scheduler, and wakes whoever the change concerns.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Scheduler) -> T) -> T {
        let mut scheduler = self.scheduler.lock();
        let had_room = self.room(&scheduler) > 0;
        let old_timer = scheduler.next_timer();
        let outcome = change(&mut scheduler);
        if scheduler.has_ready() {
            self.job_is_ready.notify_one();
        }
        if !had_room && self.room(&scheduler) > 0 {
            self.has_room.notify_one();
        }
        if scheduler.next_timer().is_some_and(|timer| old_timer.is_none_or(|old| timer < old)) {
            self.timer_is_earlier.notify_one();
        }
        if scheduler.is_done() {
            self.stop.cancel();
        }
        if scheduler.running() == 0 && self.is_draining.load(Ordering::Relaxed) {
            self.became_idle.notify_one();
        }
        outcome
    }

    /// The same for adding messages. It wakes a worker even if none is ready, since a batch that is filling can also take
    /// what waits behind its own keys.
    pub(super) fn add(&self, add: impl FnOnce(&mut Scheduler)) {
        self.update(add);
        self.job_is_ready.notify_one();
    }

    /// Waits until more messages are wanted, and says how many.
    pub(super) async fn wait_for_room(&self) -> usize {
        loop {
            let room = self.room(&self.scheduler.lock());
            if room > 0 {
                return room;
            }
            self.has_room.notified().await;
        }
    }

    /// While jobs are ready, room counts only once it is worth a trip to the backend.
    fn room(&self, scheduler: &Scheduler) -> usize {
        let room = self.prefetch.saturating_sub(scheduler.held());
        let is_worthwhile = room >= self.prefetch / 4 || !scheduler.has_ready();
        if scheduler.admits_more() && is_worthwhile { room } else { 0 }
    }

    /// The next job; none once the drain has begun.
    pub(super) async fn take(&self) -> Option<Job> {
        loop {
            tokio::task::consume_budget().await;
            // The stop is checked under the lock, so that a drain never finds all idle just before a job starts.
            let job = self.update(|scheduler| (!self.stop.is_cancelled()).then(|| scheduler.take()))?;
            if job.is_some() || !self.wait_for_job().await {
                return job;
            }
        }
    }

    /// Waits until a job may be ready. It is false once the drain has begun.
    pub(super) async fn wait_for_job(&self) -> bool {
        self.stop.run_until_cancelled(self.job_is_ready.notified()).await.is_some()
    }

    /// Readies jobs as their delay or backoff ends.
    pub(super) async fn run_timers(&self) -> Infallible {
        loop {
            let next = self.update(|scheduler| {
                scheduler.fire_timers(Instant::now());
                scheduler.next_timer()
            });
            let earlier = self.timer_is_earlier.notified();
            match next {
                Some(next) => _ = timeout_at(next.min(after(REVOCATION_CHECK)), earlier).await,
                None => earlier.await,
            }
        }
    }

    /// Waits until no attempt is running and no dead letter is being written.
    pub(super) async fn wait_until_idle(&self) {
        loop {
            {
                let scheduler = self.scheduler.lock();
                if scheduler.running() == 0 {
                    return;
                }
                self.is_draining.store(true, Ordering::Relaxed);
            }
            self.became_idle.notified().await;
        }
    }
}
