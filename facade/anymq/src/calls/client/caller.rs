//! The calling side of one `Mq`: how many calls may be in flight, and the inbox for their replies.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use anymq_core::{Error, ErrorKind, Result, Topic};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{inbox::Inbox, pending::PendingCalls, signals::Signal};
use crate::{
    calls::{
        chain::{Hop, MAX_DEPTH},
        flow::WindowPool,
    },
    context::Context,
    error::shut_down,
};

pub(crate) struct Caller {
    pub(crate) cx: Arc<Context>,
    pub(super) calls: Arc<PendingCalls>,
    /// One permit for each call in flight. Each depth of nesting has its own, so that calls do not starve the calls that
    /// they wait for. They are closed when the `Mq` takes no more calls.
    permits: [Arc<Semaphore>; MAX_DEPTH],
    inbox: Mutex<Option<Arc<Inbox>>>,
    pub(super) windows: WindowPool,
    /// This `Mq`'s own servers. In a shutdown they take no more requests from their topics, but still answer its calls.
    own_servers: Mutex<Vec<Weak<Hop>>>,
}

impl Caller {
    pub(crate) fn new(cx: Arc<Context>) -> Self {
        let permits = std::array::from_fn(|_| Arc::new(Semaphore::new(cx.config().limits().calls())));
        let windows = WindowPool::new(cx.config().limits().half_of_prefetch_bytes());
        Self {
            cx,
            calls: Arc::default(),
            permits,
            inbox: Mutex::default(),
            windows,
            own_servers: Mutex::default(),
        }
    }

    /// Notes a server of this `Mq`, until the result is dropped.
    pub(in crate::calls) fn add_own_server(&self, hop: Hop) -> Arc<Hop> {
        let hop = Arc::new(hop);
        let mut servers = self.own_servers.lock();
        servers.retain(|server| server.strong_count() > 0);
        servers.push(Arc::downgrade(&hop));
        hop
    }

    pub(super) fn own_server(&self, topic: &Topic) -> Option<Hop> {
        let server =
            self.own_servers.lock().iter().filter_map(Weak::upgrade).find(|hop| hop.topic == topic.as_str());
        server.map(|hop| Hop::clone(&hop))
    }

    /// Whether a handler waits for a call whose request may still be on this topic. `is_taken` knows of some that are not.
    pub(in crate::calls) fn has_handler_waiting_on(
        &self,
        topic: &Topic,
        is_taken: impl Fn(&str) -> bool,
    ) -> bool {
        let calls = self.calls.queued_by_handlers(topic);
        calls.iter().any(|call| !call.replies.lock().heard && !is_taken(&call.id))
    }

    pub(crate) fn in_flight(&self) -> usize {
        self.calls.len()
    }

    /// Waits for a permit to call, and for the inbox to be ready.
    pub(super) async fn admit(
        &self,
        depth: usize,
        deadline: Instant,
    ) -> Result<(OwnedSemaphorePermit, Topic)> {
        let permits = &self.permits[depth.min(MAX_DEPTH - 1)];
        if let Ok(permit) = permits.clone().try_acquire_owned()
            && let Some(inbox) = self.inbox.lock().as_ref().filter(|inbox| inbox.is_ready())
        {
            return Ok((permit, inbox.topic.clone()));
        }
        Box::pin(self.admit_later(permits.clone(), deadline)).await
    }

    async fn admit_later(
        &self,
        permits: Arc<Semaphore>,
        deadline: Instant,
    ) -> Result<(OwnedSemaphorePermit, Topic)> {
        let Ok(acquired) = timeout_at(deadline, permits.acquire_owned()).await else {
            let limit = self.cx.config().limits().calls();
            let text = format!("{limit} calls stayed in flight; call less, or raise `limits.calls`");
            return Err(Error::new(ErrorKind::Overloaded, text));
        };
        let permit = acquired.map_err(|_| shut_down())?;
        let inbox = self.inbox()?;
        let no_inbox =
            |_| Error::new(ErrorKind::Timeout, "the reply inbox was not ready in time; check the broker");
        timeout_at(deadline, inbox.ready()).await.map_err(no_inbox)??;
        Ok((permit, inbox.topic.clone()))
    }

    /// The inbox, made on first use and after one has failed.
    fn inbox(&self) -> Result<Arc<Inbox>> {
        match &mut *self.inbox.lock() {
            _ if self.permits[0].is_closed() => Err(shut_down()),
            Some(inbox) if !inbox.has_failed() => Ok(inbox.clone()),
            slot => Ok(slot.insert(Arc::new(Inbox::open(&self.cx, &self.calls)?)).clone()),
        }
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(inbox) = &*self.inbox.lock() {
            _ = inbox.signals.send(signal);
        }
    }

    /// Fails the calls in flight, tells their servers, and refuses new ones.
    pub(crate) fn refuse_calls(&self) {
        for permits in &self.permits {
            permits.close();
        }
        for call in self.calls.close() {
            self.signal(Signal::Stop(call));
        }
    }

    /// Also sends the last signals and removes the inbox.
    pub(crate) async fn close(&self) -> Result<()> {
        self.refuse_calls();
        let Some(inbox) = self.inbox.lock().take() else { return Ok(()) };
        inbox.close().await
    }
}

impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cx.fmt(f)
    }
}
