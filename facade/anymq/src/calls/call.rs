//! One call in flight, seen from the caller.

use std::{
    pin::pin,
    sync::Arc,
    task::{Context as Task, Poll},
    time::Duration,
};

use anymq_core::{Error, ErrorKind, QueueMessage, Result, Topic};
use bytes::Bytes;
use compact_str::CompactString;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{
    Amount, CALLED_VIA, DmqKind, DmqMessage, MqRemoteClient, agent,
    assembler::Assembler,
    envelope::{Extension, from_json},
    inbox::Signal,
    window,
};
use crate::{
    Mq, Route,
    context::Context,
    publish::new_id,
    telemetry::Watch,
    time::{after, show},
};

/// What a call shares with the inbox.
pub(super) struct CallState {
    pub(super) id: CompactString,
    pub(super) topic: Topic,
    pub(super) is_stream: bool,
    receiver: Arc<str>,
    replies: Mutex<Assembler>,
    reader: AtomicWaker,
    /// How much of the stream has been read.
    read: Mutex<Amount>,
}

impl CallState {
    pub(super) fn update(&self, change: impl FnOnce(&mut Assembler)) {
        change(&mut self.replies.lock());
        self.reader.wake();
    }

    pub(super) fn stop_message(&self, cx: &Context, inbox: &Topic) -> QueueMessage {
        stop_message(cx, &self.id, inbox, &self.receiver)
    }

    pub(super) fn credit_message(&self, inbox: &Topic) -> QueueMessage {
        signal(
            DmqMessage::bare(DmqKind::Credit, &self.id, inbox.as_str(), &self.receiver),
            Some(*self.read.lock()),
        )
    }
}

pub(super) fn stop_message(cx: &Context, id: &str, inbox: &Topic, receiver: &str) -> QueueMessage {
    let expire_at = Some(cx.backend.now_ms() as f64 / 1000.0 + 30.0);
    signal(DmqMessage { expire_at, ..DmqMessage::bare(DmqKind::Stop, id, inbox.as_str(), receiver) }, None)
}

fn signal(envelope: DmqMessage, read: Option<Amount>) -> QueueMessage {
    let extension = Some(Extension { read, ..Extension::default() });
    DmqMessage { extension, ..envelope }.wrap(QueueMessage::default().with_persistent(false))
}

/// What to ask for.
#[derive(Debug)]
pub(super) struct Order {
    pub(super) client: MqRemoteClient,
    pub(super) body: Result<Bytes>,
    /// The properties and headers that the request travels with.
    pub(super) carrier: QueueMessage,
    /// For an invoke the whole call, for a stream the wait for each chunk. Zero is no limit.
    pub(super) timeout: Duration,
    /// For a stream, the whole call.
    pub(super) total: Option<Duration>,
}

impl Order {
    pub(super) fn limit(&self) -> Duration {
        if self.timeout.is_zero() { Duration::MAX } else { self.timeout }
    }
}

/// A call whose request has left. Dropping it removes it from the inbox's table, and cancels it if it may still run.
pub(super) struct Call {
    mq: Mq,
    state: Arc<CallState>,
    window: Amount,
    credited: Amount,
    may_be_running: bool,
    /// None only until the request has left.
    watch: Option<Watch>,
    _permit: OwnedSemaphorePermit,
}

impl Call {
    /// Registers the call and sends its request, by `deadline`.
    pub(super) async fn start(order: Order, is_stream: bool, deadline: Instant) -> Result<Self> {
        let topic = order.client.topic.clone()?;
        let watch = order.client.mq.context().telemetry.call(&topic);
        let sent = watch.around(pin!(Self::send(order, topic, is_stream, deadline, &watch))).await;
        let mut call = sent.inspect_err(|error| watch.fail(error))?;
        call.watch = Some(watch);
        Ok(call)
    }

    async fn send(
        order: Order,
        topic: Topic,
        is_stream: bool,
        deadline: Instant,
        watch: &Watch,
    ) -> Result<Self> {
        let (limit, Order { client, body, carrier, total, .. }) = (order.limit(), order);
        let (mut body, mut carrier, caller) = (body?, watch.mark(carrier), client.mq.caller());
        let cx = &caller.cx;
        if !cx.middleware.is_empty() {
            let route = Route { topic: cx.config.unprefixed(&topic), group: None, is_call: true };
            carrier = Box::pin(cx.middleware.outgoing(route, carrier.with_payload(body))).await?;
            body = carrier.payload().cloned().unwrap_or_default();
            from_json::<IgnoredAny>("request that the middleware gave", &body)?;
        }
        if client.is_agent {
            agent::check_nesting(&body)?;
        }
        let via = CALLED_VIA.try_with(Vec::clone).unwrap_or_default();
        let (permit, inbox) = caller.admit(via.len(), deadline).await?;

        let id = if client.is_agent && !is_stream { agent::invoke_id(&body) } else { new_id() };
        watch.identify(&id);
        let now_ms = cx.backend.now_ms();
        let in_ms = |left: Duration| now_ms.saturating_add(left.as_millis().try_into().unwrap_or(u64::MAX));
        // Nobody waits for a request that no server has taken by the first deadline.
        let start_by_ms = (limit < Duration::MAX).then(|| in_ms(deadline.duration_since(Instant::now())));
        // On the topic itself, a call that comes back to it could wait behind requests that wait for its caller.
        let control = via.iter().any(|hop| hop.topic == topic.as_str()).then(|| topic.control());
        let buffer = cx.config.limits().stream_buffer.get();
        let window = window(buffer);
        let extension = Extension {
            window: is_stream.then_some(window),
            start_by_ms: start_by_ms.filter(|_| is_stream),
            via,
            ..Extension::default()
        };
        // A broker may drop an expired request, so a stream's must not expire: a crash could need it again.
        let carrier =
            start_by_ms.into_iter().filter(|_| !is_stream).fold(carrier, QueueMessage::with_expires_at_ms);
        let message = DmqMessage {
            body,
            reply_topic: inbox.as_str().into(),
            enable_stream: is_stream,
            expire_at: if is_stream { total.map(in_ms) } else { start_by_ms }
                .map(|at_ms| at_ms as f64 / 1000.0),
            extension: Some(extension),
            ..DmqMessage::bare(DmqKind::Request, &id, inbox.as_str(), &client.receiver)
        }
        .wrap(carrier);
        let message = cx.prepare(message)?;

        let state = Arc::new(CallState {
            id: id.into(),
            topic,
            is_stream,
            receiver: client.receiver,
            replies: Mutex::new(Assembler::new(is_stream, buffer)),
            reader: AtomicWaker::new(),
            read: Mutex::default(),
        });
        caller.register(&state)?;
        let mut call = Self {
            mq: client.mq.clone(),
            state,
            window,
            credited: Amount::default(),
            may_be_running: true,
            watch: None,
            _permit: permit,
        };
        if is_stream {
            caller.signal(Signal::Streaming);
        }
        let to = control.as_ref().unwrap_or(&call.state.topic);
        let sent_by = || deadline.min(after(cx.config.timeouts().publish.get()));
        let sent = cx.send_one(to, message, sent_by, || true).await;
        sent.inspect_err(|error| call.may_be_running = error.is_temporary())?;
        Ok(call)
    }

    /// The next reply, or none at the end of a stream.
    pub(super) fn poll_reply(&mut self, task: &mut Task<'_>) -> Poll<Result<Option<Bytes>>> {
        self.state.reader.register(task.waker());
        let Some(next) = self.state.replies.lock().take() else { return Poll::Pending };
        match &next {
            Ok(Some(chunk)) if self.state.is_stream => self.count(chunk),
            Ok(_) => {
                self.may_be_running = false;
                self.watch.iter().for_each(Watch::succeed);
            }
            Err(error) => {
                self.may_be_running = error.kind() != ErrorKind::Remote;
                self.note_failure(error);
            }
        }
        Poll::Ready(next)
    }

    /// A number that grows with every chunk that comes, also one that is not for the reader.
    pub(super) fn progress(&self) -> u64 {
        self.state.replies.lock().progress
    }

    pub(super) fn note_failure(&self, error: &Error) {
        self.watch.iter().for_each(|watch| watch.fail(error));
    }

    /// The error for a call that had no reply for `waited`. It tells an absent server from a slow or a dead one.
    pub(super) fn timed_out(&mut self, waited: Duration) -> Error {
        // The server of an invoke has the same deadline, and stops by itself.
        self.may_be_running = self.state.is_stream;
        let (replies, topic, waited) = (self.state.replies.lock(), &self.state.topic, show(waited));
        let text = if replies.heard {
            format!(
                "a server of '{topic}' took the call, then sent nothing for {waited}: it is slow or has died; raise the timeout, or call again"
            )
        } else {
            format!(
                "no server of '{topic}' answered within {waited}; check the name, and that a server is running and not saturated"
            )
        };
        let error = replies.gap().unwrap_or_else(|| Error::new(ErrorKind::Timeout, text));
        self.note_failure(&error);
        error
    }

    /// Gives the server new credit each time that a quarter of the window has been read.
    fn count(&mut self, chunk: &Bytes) {
        let mut read = self.state.read.lock();
        // `null` is kept as no bytes, and the server counted four.
        read.add_chunk(if chunk.is_empty() { 4 } else { chunk.len() });
        if read.leads(self.credited, Amount { chunks: self.window.chunks / 4, bytes: self.window.bytes / 4 })
        {
            self.credited = *read;
            self.mq.caller().signal(Signal::Credit(Arc::downgrade(&self.state)));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let caller = self.mq.caller();
        caller.calls.remove(&self.state.id);
        if self.may_be_running {
            // The signal must not keep unread chunks alive.
            *self.state.replies.lock() = Assembler::default();
            caller.signal(Signal::Stop(self.state.clone()));
        }
    }
}
