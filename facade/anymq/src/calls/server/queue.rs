//! Requests that wait for a permit to run. They get one in the order in which they came, unless they are lent first.

use std::{
    collections::VecDeque,
    future::{Ready, ready},
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt,
    future::{BoxFuture, Either},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};

use super::{incoming::Incoming, unacked::Unacked};

/// A request that has waited this long is worth lending to an idle server.
const LEND_AFTER: Duration = Duration::from_millis(100);

/// A request that has not started.
pub(super) struct Waiting {
    /// Without the box, each future that it passes through would have room for a copy.
    pub(super) incoming: Box<Incoming>,
    pub(super) unacked: Unacked,
}

/// The wait for a turn. Most requests need none.
pub(super) type NextTurn = Either<Ready<Turn>, BoxFuture<'static, Turn>>;

/// How a wait has ended.
pub(super) enum Turn {
    Run(Waiting, OwnedSemaphorePermit),
    /// The server drains.
    Closed(Waiting),
    /// It was lent, or sent round again.
    Gone,
}

pub(super) struct Queue {
    permits: Arc<Semaphore>,
    /// The oldest comes first. It may still hold places that have been left.
    places: Mutex<VecDeque<Arc<Place>>>,
    has_grown: Notify,
}

struct Place {
    since: Instant,
    request: Mutex<Option<Waiting>>,
    lent: Notify,
}

impl Queue {
    pub(super) fn new(concurrency: usize) -> Self {
        Self {
            permits: Arc::new(Semaphore::new(concurrency)),
            places: Mutex::default(),
            has_grown: Notify::new(),
        }
    }

    pub(super) fn free_permits(&self) -> usize {
        if self.permits.is_closed() { 0 } else { self.permits.available_permits() }
    }

    /// Joins the queue at once, and not when the future is first polled, so that requests keep their order.
    pub(super) fn join(&self, request: Waiting) -> NextTurn {
        if let Ok(permit) = self.permits.clone().try_acquire_owned() {
            return Either::Left(ready(Turn::Run(request, permit)));
        }
        // The first poll joins the semaphore's queue. It is unconstrained, since tokio skips that when a task has run for long.
        let mut acquiring =
            tokio::task::unconstrained(self.permits.clone().acquire_owned()).map(Result::ok).boxed();
        if let Some(permit) = (&mut acquiring).now_or_never() {
            return Either::Left(ready(Turn::of(Some(request), permit)));
        }
        let place = Arc::new(Place {
            since: Instant::now(),
            request: Mutex::new(Some(request)),
            lent: Notify::new(),
        });
        let mut places = self.places.lock();
        drop_left_places(&mut places);
        places.push_back(place.clone());
        if places.len() == 1 {
            self.has_grown.notify_one();
        }
        Either::Right(
            async move {
                tokio::select! {
                    permit = acquiring => Turn::of(place.request.lock().take(), permit),
                    () = place.lent.notified() => Turn::Gone,
                }
            }
            .boxed(),
        )
    }

    pub(super) fn close(&self) {
        self.permits.close();
    }

    pub(super) fn has_backlog(&self) -> bool {
        self.lendable_at().is_some_and(|at| at <= Instant::now())
    }

    pub(super) async fn wait_for_backlog(&self) {
        loop {
            match self.lendable_at() {
                Some(at) if at <= Instant::now() => return,
                Some(at) => sleep_until(at).await,
                None => self.has_grown.notified().await,
            }
        }
    }

    /// Takes out the oldest request, if it has waited for long enough.
    pub(super) fn lend(&self) -> Option<Waiting> {
        let mut places = self.places.lock();
        while let Some(place) = places.pop_front_if(|place| place.since.elapsed() >= LEND_AFTER) {
            if let Some(request) = place.request.lock().take() {
                place.lent.notify_one();
                return Some(request);
            }
        }
        None
    }

    fn lendable_at(&self) -> Option<Instant> {
        let mut places = self.places.lock();
        drop_left_places(&mut places);
        places.front().map(|oldest| oldest.since + LEND_AFTER)
    }
}

fn drop_left_places(places: &mut VecDeque<Arc<Place>>) {
    while places.pop_front_if(|place| place.request.lock().is_none()).is_some() {}
}

impl Turn {
    fn of(request: Option<Waiting>, permit: Option<OwnedSemaphorePermit>) -> Self {
        match (request, permit) {
            (Some(request), Some(permit)) => Self::Run(request, permit),
            (Some(request), None) => Self::Closed(request),
            (None, _) => Self::Gone,
        }
    }
}
