//! One call in flight, seen from the server: its handler and its replies.

use std::{convert::Infallible, pin::pin, time::Duration};

use anymq_core::{Outbound, QueueMessage, Result, Topic, codes};
use bytes::Bytes;
use futures::StreamExt;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    Amount, CALLED_VIA, CREDIT_SILENCE, DmqKind, DmqMessage, Request, agent,
    envelope::Extension,
    server::{Controls, ServerState},
};
use crate::{HandlerError, HandlerResult, Route, handler::guarded, telemetry::Watch, time::after};

/// The most chunks in one batch. One batch is in flight while the next is made, so they stay in order.
const BATCH: usize = 512;

/// Writes the replies of one call.
pub(super) struct Replier<'a> {
    server: &'a ServerState,
    inbox: Topic,
    blank: DmqMessage,
}

impl<'a> Replier<'a> {
    pub(super) fn new(server: &'a ServerState, inbox: Topic, request: &DmqMessage) -> Self {
        // openJiuwen's callers drop a reply that is not from the agent they asked for.
        let own_id = server.behaviour.agent.as_ref().map_or(server.topic.as_str(), |agent| agent.id());
        let sender = if request.receiver_id.is_empty() { own_id } else { &request.receiver_id };
        let mut blank = DmqMessage::bare(DmqKind::Reply, &request.message_id, sender, &request.sender_id);
        if server.behaviour.idempotent && request.enable_stream && request.extension.is_some() {
            blank.extension = Some(Extension { run: Some(fastrand::u32(..)), ..Extension::default() });
        }
        Self { server, inbox, blank }
    }

    /// Tells the caller of a failure, without waiting long for a broker that is away.
    pub(super) async fn fail_briefly(&self, code: i32, text: &str) {
        if let Ok(failure) = self.pack(self.blank.clone().into_failure(code, text)) {
            _ = timeout(Duration::from_secs(2), self.send(failure)).await;
        }
    }

    fn pack(&self, reply: DmqMessage) -> Result<QueueMessage> {
        self.server.cx.prepare(reply.wrap(QueueMessage::default().with_persistent(false)))
    }

    /// Packs a handler's value. One that cannot travel becomes the handler's failure.
    fn value(&self, body: Bytes, seq: u64, last_chunk: bool) -> HandlerResult<QueueMessage> {
        let checked =
            if self.server.behaviour.agent.is_some() { agent::check_nesting(&body) } else { Ok(()) };
        let packed =
            checked.and_then(|()| self.pack(DmqMessage { body, seq, last_chunk, ..self.blank.clone() }));
        packed.map_err(|error| error.context("the reply cannot be sent").into())
    }

    async fn send(&self, reply: QueueMessage) -> Result<()> {
        self.server.cx.send_one(&self.inbox, reply, || self.deadline(), || true).await
    }

    async fn send_all(&self, mut replies: Vec<QueueMessage>) -> Result<()> {
        if replies.len() == 1 {
            return self.send(replies.remove(0)).await;
        }
        let batch = Outbound::new(self.inbox.clone(), replies, self.deadline()).with_passes_cap(true);
        self.server.cx.send(batch).await.into_iter().collect()
    }

    fn deadline(&self) -> Instant {
        after(self.server.cx.config.timeouts().publish.get())
    }
}

/// Why a call ends before its handler does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Interruption {
    Deadline,
    Silence,
    Drain,
}

pub(super) struct Session<'a> {
    pub(super) server: &'a ServerState,
    pub(super) replier: Replier<'a>,
    pub(super) controls: &'a Controls,
    pub(super) deadline: Option<Instant>,
    pub(super) watch: Watch,
}

impl Session<'_> {
    /// Runs the call. Gives false if the server's drain cut it off.
    pub(super) async fn run(&self, envelope: Box<DmqMessage>, message: QueueMessage) -> bool {
        let DmqMessage { message_id: id, body: payload, enable_stream, extension, .. } = *envelope;
        let is_anymq = extension.is_some();
        let Extension { window, mut via, .. } = extension.unwrap_or_default();
        via.push(self.server.hop.clone());
        let request = Request { payload, id, deadline: self.deadline, message };
        // What most calls do without is boxed, since this future is moved with every call.
        let why = {
            let answering = pin!(CALLED_VIA.scope(via, async {
                match enable_stream {
                    true => Box::pin(self.stream(request, window)).await,
                    false => self.invoke(request).await,
                }
            }));
            let interruption = pin!(async { Box::pin(self.interruption(window.is_some(), is_anymq)).await });
            tokio::select! {
                biased;
                () = self.controls.cancel.cancelled() => return true,
                sent = self.watch.around(answering) => {
                    if let Err(error) = sent {
                        tracing::debug!(topic = %self.server.topic, %error, "a reply did not reach its caller");
                        self.watch.fail(&error);
                    }
                    self.watch.succeed();
                    return true;
                }
                why = interruption => why,
            }
        };
        Box::pin(self.report(why)).await
    }

    async fn interruption(&self, has_credits: bool, is_anymq: bool) -> Interruption {
        tokio::select! {
            biased;
            () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => Interruption::Deadline,
            () = self.reader_is_silent(), if has_credits => Interruption::Silence,
            () = self.server.abort.cancelled() => Interruption::Drain,
            never = self.announce(), if is_anymq => match never {},
        }
    }

    async fn report(&self, why: Interruption) -> bool {
        let failure = match why {
            Interruption::Silence => {
                Some((codes::TIMEOUT, "the server heard nothing from the stream's reader, and gave up"))
            }
            Interruption::Drain if !self.server.behaviour.idempotent => {
                Some((codes::STOPPED, "the server shut down before the call was finished"))
            }
            Interruption::Drain | Interruption::Deadline => None,
        };
        if let Some((code, text)) = failure {
            self.replier.fail_briefly(code, text).await;
        }
        why != Interruption::Drain
    }

    /// Tells the caller of a slow call that a server has it, so that a timeout can say which side was missing, and
    /// so that a caller who has gone says so again.
    async fn announce(&self) -> Infallible {
        let second = Duration::from_secs(1);
        sleep(
            self.deadline
                .map_or(second / 4, |deadline| (deadline.duration_since(Instant::now()) / 4).min(second)),
        )
        .await;
        let mut accepted = DmqMessage { kind: DmqKind::Accepted, ..self.replier.blank.clone() };
        accepted.extension.get_or_insert_default().via.push(self.server.hop.clone());
        if let Ok(accepted) = self.replier.pack(accepted) {
            _ = self.replier.send(accepted).await;
        }
        std::future::pending().await
    }

    async fn reader_is_silent(&self) {
        let Some(mut credits) = self.credits() else { return std::future::pending().await };
        while timeout(CREDIT_SILENCE, credits.changed()).await.is_ok() {}
    }

    fn credits(&self) -> Option<watch::Receiver<Amount>> {
        self.controls.read.as_ref().map(watch::Sender::subscribe)
    }

    /// Takes a request through the program's middleware, which sees its JSON in place of the envelope.
    async fn checked(&self, mut request: Request<Bytes>) -> HandlerResult<Request<Bytes>> {
        let ServerState { cx, topic, behaviour, .. } = self.server;
        if behaviour.agent.is_some() {
            agent::check_nesting(&request.payload)?;
        }
        if !cx.middleware.is_empty() {
            let route = Route { topic: cx.config.unprefixed(topic), group: None, is_call: true };
            let envelope = request.message.payload().cloned().unwrap_or_default();
            let json = if request.payload.is_empty() { Bytes::from_static(b"null") } else { request.payload };
            let message = Box::pin(cx.middleware.incoming(route, request.message.with_payload(json))).await?;
            request.payload = message.payload().cloned().unwrap_or_default();
            request.message = message.with_payload(envelope);
        }
        Ok(request)
    }

    /// `seq` is the number of chunks before the failure.
    fn failure(&self, error: &HandlerError, seq: u64) -> Result<QueueMessage> {
        tracing::info!(topic = %self.server.topic, id = self.replier.blank.message_id(), %error, "a call failed");
        let code = error.code().unwrap_or(codes::REMOTE_HANDLER);
        self.watch.fail_handler(code, error);
        self.replier
            .pack(DmqMessage { seq, ..self.replier.blank.clone() }.into_failure(code, &error.to_string()))
    }

    fn wrong_shape(&self, has: &str, mend: &str) -> HandlerError {
        HandlerError::new(format!("the server of '{}' only {has}; use {mend}", self.server.topic))
            .with_code(codes::HANDLER)
    }

    async fn invoke(&self, request: Request<Bytes>) -> Result<()> {
        let reply = guarded(async {
            let handler = self
                .server
                .behaviour
                .invoke
                .as_ref()
                .ok_or_else(|| self.wrong_shape("streams", "`stream`"))?;
            self.replier.value(handler(self.checked(request).await?).await?, 0, true)
        });
        let reply = reply.await.or_else(|error| self.failure(&error, 0))?;
        self.replier.send(reply).await
    }

    async fn stream(&self, request: Request<Bytes>, window: Option<Amount>) -> Result<()> {
        let (queue, mut queued) = mpsc::channel(BATCH);
        let producing = async move {
            let (mut sent, mut flow) = (Amount::default(), window.zip(self.credits()));
            let end = guarded(async {
                let handler = self
                    .server
                    .behaviour
                    .stream
                    .as_ref()
                    .ok_or_else(|| self.wrong_shape("gives single replies", "`invoke`"))?;
                let (mut chunks, mut yielded) =
                    (handler(self.checked(request).await?).await?, Instant::now());
                while let Some(chunk) = chunks.next().await.transpose()? {
                    let bytes = chunk.len();
                    _ = queue.send(self.replier.value(chunk, sent.chunks, false)?).await;
                    sent.add_chunk(bytes);
                    // A handler that computes without waiting must not keep its chunks from being sent.
                    if yielded.elapsed() > Duration::from_millis(2) {
                        tokio::task::yield_now().await;
                        yielded = Instant::now();
                    }
                    if let Some((window, read)) = &mut flow
                        && sent.leads(*read.borrow(), *window)
                    {
                        _ = read.wait_for(|&read| !sent.leads(read, *window)).await;
                    }
                }
                self.replier.value(self.replier.blank.body.clone(), sent.chunks, true)
            });
            let end = end.await;
            _ = queue.send(end.or_else(|error| self.failure(&error, sent.chunks))?).await;
            Ok(())
        };
        let sending = async {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, BATCH).await > 0 {
                self.replier.send_all(std::mem::take(&mut batch)).await?;
            }
            Ok(())
        };
        tokio::try_join!(producing, sending).map(drop)
    }
}
