//! The calling side of one `Mq`, and the table that routes replies to its calls.

use std::sync::Arc;

use anymq_core::{Error, ErrorKind, QueueMessage, Result, Topic};
use compact_str::CompactString;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use super::{
    DmqKind, DmqMessage, MAX_DEPTH,
    call::CallState,
    envelope::Remains,
    inbox::{Inbox, Signal},
};
use crate::context::{Context, shut_down};

pub(crate) struct Caller {
    pub(super) cx: Arc<Context>,
    pub(super) calls: Arc<Calls>,
    /// One permit for each call in flight, at each depth of nesting. Closed when the `Mq` takes no more calls.
    permits: [Arc<Semaphore>; MAX_DEPTH],
    inbox: Mutex<Option<Arc<Inbox>>>,
}

impl Caller {
    pub(crate) fn new(cx: Arc<Context>) -> Self {
        let permits = std::array::from_fn(|_| Arc::new(Semaphore::new(cx.config.limits().calls())));
        Self { cx, calls: Arc::default(), permits, inbox: Mutex::default() }
    }

    /// A place among the calls in flight, and an inbox that is ready. Each depth has its own places, so that calls do
    /// not starve the calls that they wait for.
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
        let permit = timeout_at(deadline, permits.acquire_owned()).await.map_err(|_| {
            let limit = self.cx.config.limits().calls();
            let text = format!("{limit} calls stayed in flight; call less, or raise `limits.calls`");
            Error::new(ErrorKind::Overloaded, text)
        })?;
        let (permit, inbox) = (permit.map_err(|_| shut_down())?, self.inbox()?);
        let no_inbox =
            |_| Error::new(ErrorKind::Timeout, "the reply inbox was not ready in time; check the broker");
        timeout_at(deadline, inbox.ready()).await.map_err(no_inbox)??;
        Ok((permit, inbox.topic.clone()))
    }

    pub(super) fn in_flight(&self) -> usize {
        self.calls.0.lock().len()
    }

    /// The inbox, made on first use and after one has failed.
    fn inbox(&self) -> Result<Arc<Inbox>> {
        match &mut *self.inbox.lock() {
            _ if self.permits[0].is_closed() => Err(shut_down()),
            Some(inbox) if !inbox.has_failed() => Ok(inbox.clone()),
            slot => Ok(slot.insert(Arc::new(Inbox::open(&self.cx, &self.calls)?)).clone()),
        }
    }

    /// Checked under the table's lock, so that a shutdown either refuses the call or finds it.
    pub(super) fn register(&self, call: &Arc<CallState>) -> Result<()> {
        let mut calls = self.calls.0.lock();
        if self.permits[0].is_closed() {
            return Err(shut_down());
        }
        calls.insert(call.id.clone(), call.clone());
        Ok(())
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(inbox) = &*self.inbox.lock() {
            _ = inbox.signals.send(signal);
        }
    }

    /// Fails the calls in flight, tells their servers, and refuses new ones.
    pub(crate) fn refuse_calls(&self) {
        self.permits.iter().for_each(|permits| permits.close());
        self.calls.interrupt_all(&shut_down()).into_iter().for_each(|call| self.signal(Signal::Stop(call)));
    }

    /// Also sends the last signals and removes the inbox.
    pub(crate) async fn close(&self) -> Result<()> {
        self.refuse_calls();
        let Some(inbox) = self.inbox.lock().take() else { return Ok(()) };
        inbox.close().await
    }
}

/// The calls in flight, by id.
#[derive(Default)]
pub(super) struct Calls(Mutex<HashMap<CompactString, Arc<CallState>>>);

impl Calls {
    pub(super) fn remove(&self, id: &str) {
        self.0.lock().remove(id);
    }

    pub(super) fn streams(&self) -> Vec<Arc<CallState>> {
        self.0.lock().values().filter(|call| call.is_stream).cloned().collect()
    }

    pub(super) fn interrupt_all(&self, error: &Error) -> Vec<Arc<CallState>> {
        let calls: Vec<_> = self.0.lock().drain().map(|(_, call)| call).collect();
        calls.iter().for_each(|call| call.update(|replies| replies.interrupt(error.clone())));
        calls
    }

    fn get(&self, id: &str) -> Option<Arc<CallState>> {
        self.0.lock().get(id).cloned()
    }

    /// A reply that nobody waits for is dropped. One that cannot be read fails its own call only.
    ///
    /// Gives back the acceptance of a call that is over: its server joined too late to hear the STOP.
    pub(super) fn route(&self, message: &QueueMessage) -> Option<DmqMessage> {
        match DmqMessage::decode(message.payload().cloned().unwrap_or_default()) {
            Ok(reply) => match self.get(&reply.message_id) {
                Some(call) => call.update(|replies| replies.add(reply)),
                None => return (reply.kind == DmqKind::Accepted).then_some(reply),
            },
            Err(error) => match self.get(&Remains::of(message.body()).message_id) {
                Some(call) => call.update(|replies| replies.interrupt(error)),
                None => {
                    tracing::warn!(id = message.message_id(), %error, "dropped a message in the reply inbox")
                }
            },
        }
        None
    }
}
