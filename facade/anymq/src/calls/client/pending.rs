//! The calls that wait for replies, and how a reply finds its call.

use std::{mem, sync::Arc};

use anymq_core::{Error, QueueMessage, Result, Topic};
use bytes::Bytes;
use foldhash::HashMap;
use futures::task::AtomicWaker;
use parking_lot::Mutex;

use super::assembler::Assembler;
use crate::{
    calls::{
        dialect::Dialect,
        envelope::{DmqKind, Envelope, PartialEnvelope},
        flow::Amount,
    },
    error::shut_down,
};

/// What a call shares with the inbox.
pub(in crate::calls) struct PendingCall {
    pub(super) id: Arc<str>,
    pub(super) topic: Topic,
    pub(super) is_stream: bool,
    /// A handler of this `Mq` has sent the request to the topic itself, and not to its control topic.
    pub(super) is_queued_by_handler: bool,
    pub(super) dialect: Arc<dyn Dialect>,
    pub(super) replies: Mutex<Assembler>,
    pub(super) reader: AtomicWaker,
    /// How much of the stream has been read.
    pub(super) read: Mutex<Amount>,
}

impl PendingCall {
    /// Gives an invoke its reply.
    pub(in crate::calls) fn answer(&self, body: Bytes) {
        self.update(|replies| replies.answer(body));
    }

    fn update(&self, change: impl FnOnce(&mut Assembler)) {
        change(&mut self.replies.lock());
        self.reader.wake();
    }
}

#[derive(Default)]
pub(super) struct PendingCalls(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_id: HashMap<Arc<str>, Arc<PendingCall>>,
    /// It is under the same lock, so that a shutdown either refuses a call or finds it.
    is_closed: bool,
    /// Whether the sender of signals runs its timer, or has been told to.
    is_timer_running: bool,
    /// Whether a call has begun since that timer's last tick.
    has_new_call: bool,
}

impl PendingCalls {
    /// Says whether the sender of signals must be told to start its timer.
    pub(super) fn insert(&self, call: &Arc<PendingCall>) -> Result<bool> {
        let mut table = self.0.lock();
        if table.is_closed {
            return Err(shut_down());
        }
        table.by_id.insert(call.id.clone(), call.clone());
        table.has_new_call = true;
        Ok(!mem::replace(&mut table.is_timer_running, true))
    }

    pub(super) fn remove(&self, id: &str) {
        self.0.lock().by_id.remove(id);
    }

    pub(super) fn len(&self) -> usize {
        self.0.lock().by_id.len()
    }

    /// Notes a tick of the timer, and gives the streams. `None` means that the timer must stop, since there is no stream and no
    /// call has begun since the last tick.
    pub(super) fn note_tick(&self) -> Option<Vec<Arc<PendingCall>>> {
        let mut table = self.0.lock();
        let streams: Vec<_> = table.by_id.values().filter(|call| call.is_stream).cloned().collect();
        table.is_timer_running = mem::take(&mut table.has_new_call) || !streams.is_empty();
        table.is_timer_running.then_some(streams)
    }

    pub(super) fn queued_by_handlers(&self, topic: &Topic) -> Vec<Arc<PendingCall>> {
        let table = self.0.lock();
        table
            .by_id
            .values()
            .filter(|call| call.is_queued_by_handler && call.topic == *topic)
            .cloned()
            .collect()
    }

    /// Ends every call with this error, and gives them.
    pub(super) fn fail_all(&self, error: &Error) -> Vec<Arc<PendingCall>> {
        let calls: Vec<_> = self.0.lock().by_id.drain().map(|(_, call)| call).collect();
        for call in &calls {
            call.update(|replies| replies.interrupt(error.clone()));
        }
        calls
    }

    /// The same for a shutdown, which also refuses new calls.
    pub(super) fn close(&self) -> Vec<Arc<PendingCall>> {
        self.0.lock().is_closed = true;
        self.fail_all(&shut_down())
    }

    /// Gives a reply to its call. One that nobody waits for is dropped, and one that cannot be read fails its own call only.
    ///
    /// It gives back the acceptance of a call that is over: that server joined too late to hear the STOP.
    pub(super) fn route(&self, message: &QueueMessage) -> Option<Envelope<'static>> {
        match Envelope::read_from(message) {
            Ok(reply) => match self.get(&reply.message_id) {
                Some(call) => call.update(|replies| replies.add(reply)),
                None if reply.kind == DmqKind::Accepted => return Some(reply.into_owned()),
                None => {}
            },
            Err(error) => match self.get(&PartialEnvelope::read(message.body()).message_id) {
                Some(call) => call.update(|replies| replies.interrupt(error)),
                None => {
                    tracing::warn!(id = message.message_id(), %error, "dropped a message in the reply inbox")
                }
            },
        }
        None
    }

    pub(super) fn get(&self, id: &str) -> Option<Arc<PendingCall>> {
        self.0.lock().by_id.get(id).cloned()
    }
}
