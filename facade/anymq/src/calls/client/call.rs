//! One call in flight, seen from the caller.

use std::{
    future::poll_fn,
    pin::pin,
    sync::Arc,
    task::{Context as Task, Poll},
    time::Duration,
};

use anymq_core::{Error, ErrorKind, QueueMessage, Result, Topic};
use bytes::Bytes;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use serde::de::IgnoredAny;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, timeout_at},
};

use super::{assembler::Assembler, caller::Caller, pending::PendingCall, signals::Signal};
use crate::{
    calls::{
        chain::{CALLED_VIA, Hop},
        dialect::Dialect,
        envelope::{DmqKind, Envelope, Extension, from_json},
        flow::Amount,
    },
    middleware::Route,
    publish::{WhenFull, new_id},
    telemetry::OperationSpan,
    time::{after, show},
};

/// What to ask for, and of whom.
#[derive(Debug)]
pub(crate) struct CallSpec {
    pub(super) caller: Arc<Caller>,
    pub(super) topic: Result<Topic>,
    pub(super) dialect: Arc<dyn Dialect>,
    pub(super) body: Result<Bytes>,
    /// The properties and headers that the request travels with.
    pub(super) carrier: QueueMessage,
    /// For an invoke the whole call, for a stream the wait for each chunk. Zero is no limit.
    pub(crate) timeout: Duration,
    /// For a stream, the whole call.
    pub(super) total_timeout: Option<Duration>,
}

impl CallSpec {
    /// The timeout, with `Duration::MAX` for no limit.
    pub(super) fn limit(&self) -> Duration {
        if self.timeout.is_zero() { Duration::MAX } else { self.timeout }
    }
}

/// What a call wants back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wants {
    Reply,
    Stream,
}

impl Wants {
    fn operation(self) -> &'static str {
        match self {
            Self::Reply => "invoke",
            Self::Stream => "stream",
        }
    }
}

/// Makes a call, and gives its one reply, which `decode` gets as JSON text.
pub(crate) async fn invoke<R>(spec: CallSpec, decode: impl FnOnce(Bytes) -> Result<R>) -> Result<R> {
    let limit = spec.limit();
    let deadline = after(limit);
    let mut call = Call::start(spec, Wants::Reply, deadline).await?;
    let reply = match timeout_at(deadline, poll_fn(|task| call.poll_reply(task))).await {
        Ok(reply) => reply,
        Err(_) => Err(call.timed_out(limit)),
    };
    reply.and_then(|json| decode(json.unwrap_or_default())).map_err(|error| call.locate(error))
}

/// A call whose request has left. Dropping it removes it from the pending calls, and cancels it if it may still run.
pub(super) struct Call {
    caller: Arc<Caller>,
    pending: Arc<PendingCall>,
    window: Amount,
    /// How much had been read at the last credit.
    credited: Amount,
    may_be_running: bool,
    /// None only until the request has left.
    span: Option<OperationSpan>,
    _permit: OwnedSemaphorePermit,
    _window_share: Option<OwnedSemaphorePermit>,
}

impl Call {
    /// Registers the call and sends its request, by `deadline`.
    pub(super) async fn start(spec: CallSpec, wants: Wants, deadline: Instant) -> Result<Self> {
        let topic = spec.topic.clone().map_err(|error| error.with_operation(wants.operation()))?;
        let cx = spec.caller.cx.clone();
        let span = cx.telemetry.call(&topic);
        let sent = span.around(pin!(Self::send(spec, topic.clone(), wants, deadline, &span))).await;
        let mut call = sent.map_err(|error| {
            span.fail(&error);
            cx.config().locate(error, wants.operation(), &topic)
        })?;
        call.span = Some(span);
        Ok(call)
    }

    async fn send(
        spec: CallSpec,
        topic: Topic,
        wants: Wants,
        deadline: Instant,
        span: &OperationSpan,
    ) -> Result<Self> {
        let has_limit = spec.limit() < Duration::MAX;
        let CallSpec { caller, dialect, body, carrier, total_timeout, .. } = spec;
        let cx = &caller.cx;
        let is_stream = wants == Wants::Stream;
        cx.connection.require_for_calls(is_stream)?;
        let mut body = body?;
        let mut carrier = span.inject(carrier);
        if !cx.middleware.is_empty() {
            let route = Route { topic: cx.config().unprefixed(&topic), group: None, is_call: true };
            carrier = Box::pin(cx.middleware.outgoing(route, carrier.with_payload(body))).await?;
            body = carrier.payload().cloned().unwrap_or_default();
            from_json::<IgnoredAny>("request that the middleware gave", &body)?;
        }
        dialect.check_payload(&body)?;
        let mut via = CALLED_VIA.try_with(|via| via.to_vec()).unwrap_or_default();
        let (permit, inbox) = caller.admit(via.len(), deadline).await?;
        let is_in_chain = |via: &[Hop]| via.iter().any(|hop| hop.topic == topic.as_str());
        if cx.services.is_shutting_down() && !is_in_chain(&via) {
            // Our own server may be the only one. It has left its topic, but takes a call that names it.
            via.extend(caller.own_server(&topic));
        }
        // On the topic itself, a call that comes back to it could wait behind requests that wait for its caller.
        let control = is_in_chain(&via).then(|| topic.control());

        let id = if is_stream { new_id() } else { dialect.invoke_id(&body) };
        span.record_id(&id);
        let time_left = deadline.duration_since(Instant::now());
        let now_ms = cx.now_ms();
        let ms_after =
            |wait: Duration| now_ms.saturating_add(wait.as_millis().try_into().unwrap_or(u64::MAX));
        // Nobody waits for a request that no server has taken by the first deadline.
        let start_by_ms = has_limit.then(|| ms_after(time_left));
        let buffer = cx.config().limits().stream_buffer.get();
        let (window, window_share) = if is_stream { caller.windows.take(buffer) } else { Default::default() };
        let mut extension = Extension { via, ..Extension::default() };
        let mut end_by_ms = start_by_ms;
        if is_stream {
            // The carrier gets no expiry, since a broker may drop an expired request and a crash could need it again.
            extension.window = Some(window);
            extension.start_by_ms = start_by_ms;
            end_by_ms = total_timeout.map(ms_after);
        } else if let Some(start_by_ms) = start_by_ms {
            carrier = carrier.with_expires_at_ms(start_by_ms);
        }
        let message = Envelope {
            body,
            reply_topic: inbox.as_str().into(),
            enable_stream: is_stream,
            expire_at: end_by_ms.map(|end_by_ms| end_by_ms as f64 / 1000.0),
            extension: Some(extension),
            ..Envelope::bare(DmqKind::Request, &id, inbox.as_str(), dialect.server_id())
        }
        .wrap(carrier);
        let message = cx.publisher.prepare_at(now_ms, message)?;

        let pending = Arc::new(PendingCall {
            id: id.into(),
            topic,
            is_stream,
            is_queued_by_handler: control.is_none() && cx.services.is_called_by_a_handler(),
            dialect,
            replies: Mutex::new(Assembler::new(is_stream, buffer)),
            reader: AtomicWaker::new(),
            read: Mutex::default(),
        });
        if caller.calls.insert(&pending)? {
            caller.signal(Signal::StartTimer);
        }
        let mut call = Self {
            caller,
            pending,
            window,
            credited: Amount::default(),
            may_be_running: true,
            span: None,
            _permit: permit,
            _window_share: window_share,
        };
        let publisher = &call.caller.cx.publisher;
        let destination = control.as_ref().unwrap_or(&call.pending.topic);
        let timeout = time_left.min(publisher.default_timeout());
        if let Err(error) = publisher.send_one(destination, &message, timeout, WhenFull::Exceed).await {
            call.may_be_running = error.is_temporary() || error.may_be_stored();
            return Err(error);
        }
        Ok(call)
    }

    /// The next reply, or none at the end of a stream.
    pub(super) fn poll_reply(&mut self, task: &mut Task<'_>) -> Poll<Result<Option<Bytes>>> {
        self.pending.reader.register(task.waker());
        let Some(next) = self.pending.replies.lock().take() else { return Poll::Pending };
        match &next {
            Ok(Some(chunk)) if self.pending.is_stream => self.count_as_read(chunk),
            Ok(_) => {
                self.may_be_running = false;
                if let Some(span) = &self.span {
                    span.succeed();
                }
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
        self.pending.replies.lock().progress
    }

    /// Names the operation and the topic in an error.
    pub(super) fn locate(&self, error: Error) -> Error {
        let wants = if self.pending.is_stream { Wants::Stream } else { Wants::Reply };
        self.caller.cx.config().locate(error, wants.operation(), &self.pending.topic)
    }

    pub(super) fn note_failure(&self, error: &Error) {
        if let Some(span) = &self.span {
            span.fail(error);
        }
    }

    /// The error for a call that had no reply for `waited`. It tells an absent server from a slow or a dead one.
    pub(super) fn timed_out(&mut self, waited: Duration) -> Error {
        // The server of an invoke has the same deadline, and stops by itself.
        self.may_be_running = self.pending.is_stream;
        let replies = self.pending.replies.lock();
        let topic = &self.pending.topic;
        let waited = show(waited);
        let text = if replies.heard {
            format!(
                "a server of '{topic}' took the call, then sent nothing for {waited}: it is slow or has died; raise the timeout, or call again"
            )
        } else {
            format!(
                "no server of '{topic}' answered within {waited}; check the name, that a server is running and not saturated, \
                 and that its clock agrees with this one"
            )
        };
        let error = replies.gap().unwrap_or_else(|| Error::new(ErrorKind::Timeout, text));
        self.note_failure(&error);
        error
    }

    /// Gives the server new credit each time that a quarter of the window has been read.
    fn count_as_read(&mut self, chunk: &Bytes) {
        let mut read = self.pending.read.lock();
        // `null` is kept as no bytes, and the server counted four.
        read.add_chunk(if chunk.is_empty() { 4 } else { chunk.len() });
        if read.leads(self.credited, self.window.quarter()) {
            self.credited = *read;
            self.caller.signal(Signal::Credit(Arc::downgrade(&self.pending)));
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let caller = &self.caller;
        caller.calls.remove(&self.pending.id);
        if self.may_be_running {
            // The signal must not keep unread chunks alive.
            *self.pending.replies.lock() = Assembler::default();
            caller.signal(Signal::Stop(self.pending.clone()));
        }
    }
}
