//! The shared heart of one subscription: it takes messages in from the feed and hands attempts out.

use std::{
    convert::Infallible,
    sync::{Arc, OnceLock},
    time::Duration,
};

use anymq_core::{Feature, GroupSpec, QueueMessage, Result, engine::Lifecycle};
use parking_lot::Mutex;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use tokio_util::sync::CancellationToken;

use super::{
    Delivery, RetryPolicy, Source,
    schedule::{Job, Schedule},
};
use crate::{
    HandlerResult, Route,
    context::Context,
    feed::{Ack, Feed},
    telemetry::Watch,
    time::after,
};

pub(super) struct Intake {
    pub(super) cx: Arc<Context>,
    pub(super) spec: GroupSpec,
    pub(super) source: Arc<Source>,
    pub(super) retry: RetryPolicy,
    /// Cancelled to start the drain.
    pub(super) stop: CancellationToken,
    /// Cancelled when the drain is over.
    pub(super) ended: CancellationToken,
    /// Why a handler stopped the subscription.
    pub(super) released: OnceLock<String>,
    schedule: Mutex<Schedule>,
    /// A job may be ready.
    work: Notify,
    /// The feed may have room.
    room: Notify,
    /// There is an earlier timer.
    timer: Notify,
    /// Nothing is running, during the drain.
    idle: Notify,
}

impl Intake {
    pub(super) fn new(
        cx: Arc<Context>,
        spec: GroupSpec,
        source: Source,
        retry: RetryPolicy,
        limit: Option<usize>,
        stop: CancellationToken,
    ) -> Arc<Self> {
        cx.telemetry.subscribed(&spec);
        let by_priority = cx.capabilities.has(Feature::Priority) && spec.group().is_some();
        let schedule = Mutex::new(Schedule::new(spec.ordered(), by_priority, limit));
        let (source, ended) = (Arc::new(source), CancellationToken::new());
        let [work, room, timer, idle] = std::array::from_fn(|_| Notify::new());
        let intake = Arc::new(Self {
            cx,
            spec,
            source,
            retry,
            stop,
            ended,
            released: OnceLock::new(),
            schedule,
            work,
            room,
            timer,
            idle,
        });
        // A limit of none is reached already.
        intake.update(|_| ());
        intake
    }

    /// Changes the schedule, and wakes whoever the change concerns.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Schedule) -> T) -> T {
        let mut schedule = self.schedule.lock();
        let (had_room, timer) = (self.room_in(&schedule) > 0, schedule.next_timer());
        let outcome = change(&mut schedule);
        if schedule.has_ready() {
            self.work.notify_one();
        }
        if !had_room && self.room_in(&schedule) > 0 {
            self.room.notify_one();
        }
        if schedule.next_timer().is_some_and(|next| timer.is_none_or(|timer| next < timer)) {
            self.timer.notify_one();
        }
        if schedule.is_done() {
            self.stop.cancel();
        }
        if schedule.running == 0 && schedule.is_draining {
            self.idle.notify_one();
        }
        outcome
    }

    /// While there is work at hand, room is reported only once it is worth a trip to the backend.
    fn room_in(&self, schedule: &Schedule) -> usize {
        let room = self.spec.prefetch().saturating_sub(schedule.held);
        if schedule.admits_more() && (room >= self.spec.prefetch() / 4 || !schedule.has_ready()) {
            room
        } else {
            0
        }
    }

    /// Keeps the schedule filled. It ends only with an error.
    pub(super) async fn receive(&self, feed: &mut Feed) -> Result<Infallible> {
        loop {
            let room = self.room_in(&self.schedule.lock());
            if room == 0 {
                self.room.notified().await;
                continue;
            }
            let wanted: Vec<_> =
                feed.next(room).await?.into_iter().filter_map(|received| self.filter(received)).collect();
            let now_ms = self.cx.backend.now_ms();
            self.update(|schedule| {
                for (message, ack) in wanted {
                    let early_by =
                        message.deliver_at_ms().filter(|&due| due > now_ms).map(|due| due - now_ms);
                    schedule.add(message, ack, early_by.map(Duration::from_millis));
                }
            });
            // A batch that is gathering can also take what waits behind its own keys.
            self.work.notify_one();
            tokio::task::consume_budget().await;
        }
    }

    /// Acks what is meant for another group or has an unwanted tag.
    fn filter(&self, (message, ack): (QueueMessage, Ack)) -> Option<(QueueMessage, Ack)> {
        let tags = self.spec.tags();
        let tag_wanted =
            tags.is_empty() || message.tag().is_some_and(|tag| tags.iter().any(|wanted| wanted == tag));
        match message.only_group() {
            None if tag_wanted => Some((message, ack)),
            only if tag_wanted && only == self.source.group.as_deref() => {
                Some((message.with_only_group(None), ack))
            }
            _ => {
                ack.spend();
                None
            }
        }
    }

    /// Readies jobs as their delay or backoff ends.
    pub(super) async fn run_timers(&self) -> Infallible {
        loop {
            let next = self.update(|schedule| {
                schedule.fire_timers(Instant::now());
                schedule.next_timer()
            });
            match next {
                // Looking once a second finds jobs that the broker has taken back.
                Some(next) => {
                    _ = timeout_at(next.min(after(Duration::from_secs(1))), self.timer.notified()).await
                }
                None => self.timer.notified().await,
            }
        }
    }

    /// The next job to attempt; none once the drain has begun.
    pub(super) async fn next(self: &Arc<Self>) -> Option<Job> {
        loop {
            tokio::task::consume_budget().await;
            // Checked under the lock, so that the drain never sees an idle schedule that is about to run a job.
            match self.update(|schedule| (!self.stop.is_cancelled()).then(|| schedule.take()))? {
                Some(job) => {
                    if let Some(job) = self.screen(job) {
                        return Some(job);
                    }
                }
                None => self.wait_for_work().await?,
            }
        }
    }

    pub(super) async fn wait_for_work(&self) -> Option<()> {
        self.stop.run_until_cancelled(self.work.notified()).await
    }

    /// Counts an attempt, and gives what the handler sees of it.
    pub(super) fn begin_attempt(&self, job: &mut Job) -> Delivery {
        job.ticket.attempts = job.ticket.attempts.saturating_add(1);
        Delivery { message: job.message.clone(), attempt: job.ticket.attempts, source: self.source.clone() }
    }

    /// Starts to watch an attempt at these deliveries.
    pub(super) fn watch(&self, deliveries: &[Delivery]) -> Watch {
        let attempt = deliveries.first().map_or(1, Delivery::attempt);
        self.cx.telemetry.handle(&self.spec, attempt, deliveries.iter().map(Delivery::message))
    }

    /// Takes a delivery through the program's middleware.
    pub(super) async fn admit(&self, delivery: &mut Delivery) -> HandlerResult {
        if !self.cx.middleware.is_empty() {
            let route =
                Route { topic: &self.source.topic, group: self.source.group.as_deref(), is_call: false };
            delivery.message = Box::pin(self.cx.middleware.incoming(route, delivery.message.clone())).await?;
        }
        Ok(())
    }

    /// Waits until no attempt is running and no dead letter is being written.
    pub(super) async fn idle(&self) {
        self.schedule.lock().is_draining = true;
        while self.schedule.lock().running > 0 {
            self.idle.notified().await;
        }
    }
}
