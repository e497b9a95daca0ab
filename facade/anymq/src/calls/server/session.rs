//! One run of a server's handler, until it has replied or is interrupted.

use std::{convert::Infallible, future::pending, pin::pin, time::Duration};

use anymq_core::{QueueMessage, Result, codes};
use bytes::Bytes;
use futures::StreamExt;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until, timeout},
};

use super::{
    replier::{Replier, Reply},
    request::Request,
    state::ServerState,
    table::Credits,
};
use crate::{
    calls::{
        chain::CALLED_VIA,
        envelope::Extension,
        flow::{Amount, CREDIT_TIMEOUT},
    },
    handler::{HandlerError, HandlerResult, catch_panic},
    middleware::Route,
    telemetry::OperationSpan,
};

/// The most chunks in one batch. One batch is in flight while the next is made, so they stay in order.
const MAX_BATCH: usize = 512;

/// How a run has ended.
pub(super) enum Outcome {
    /// The caller has its answer, or can have none: it has gone, or its time is up.
    Over,
    /// An outage kept a reply from being sent, and the caller may still be waiting.
    ReplyLost,
    /// The server's drain ended it.
    CutOff,
}

/// Why a run ends before its handler does.
enum Interruption {
    Deadline,
    ReaderIsSilent,
    Drain,
}

pub(super) struct Session<'a> {
    pub(super) server: &'a ServerState,
    pub(super) replier: Replier<'a>,
    /// How much of a stream the caller has read.
    pub(super) credits: Option<&'a Credits>,
    pub(super) deadline: Option<Instant>,
    pub(super) span: OperationSpan,
}

impl Session<'_> {
    pub(super) async fn run(
        &self,
        request: Request<Bytes>,
        is_stream: bool,
        extension: Option<Extension>,
    ) -> Outcome {
        let caller_is_anymq = extension.is_some();
        let Extension { window, via, .. } = extension.unwrap_or_default();
        // What most calls do without is boxed, since this future is moved with every call.
        let interruption = {
            let answering = pin!(CALLED_VIA.scope(self.server.chain_after(via), async {
                if is_stream {
                    Box::pin(self.stream(request, window)).await
                } else {
                    self.invoke(request).await
                }
            }));
            let interrupted =
                pin!(async { Box::pin(self.interruption(window.is_some(), caller_is_anymq)).await });
            tokio::select! {
                biased;
                sent = self.span.around(answering) => return self.answered(sent),
                interruption = interrupted => interruption,
            }
        };
        Box::pin(self.interrupted(interruption)).await
    }

    fn answered(&self, sent: Result<()>) -> Outcome {
        let Err(error) = sent else {
            self.span.succeed();
            return Outcome::Over;
        };
        self.span.fail(&error);
        if error.is_temporary() {
            tracing::warn!(topic = %self.server.topic, id = self.replier.call_id(), %error, "cannot send a reply");
            Outcome::ReplyLost
        } else {
            tracing::debug!(topic = %self.server.topic, %error, "a reply did not reach its caller");
            Outcome::Over
        }
    }

    async fn interruption(&self, has_credits: bool, caller_is_anymq: bool) -> Interruption {
        tokio::select! {
            biased;
            () = sleep_until(self.deadline.unwrap_or_else(Instant::now)), if self.deadline.is_some() => Interruption::Deadline,
            () = self.reader_is_silent(), if has_credits => Interruption::ReaderIsSilent,
            () = self.server.abort.cancelled() => Interruption::Drain,
            never = self.announce_if_slow(), if caller_is_anymq => match never {},
        }
    }

    /// Tells the caller, unless it knows by itself or another server will answer it.
    async fn interrupted(&self, interruption: Interruption) -> Outcome {
        match interruption {
            Interruption::Deadline => Outcome::Over,
            Interruption::ReaderIsSilent => {
                let text = "the server heard nothing from the stream's reader, and gave up";
                self.replier.fail_briefly(codes::TIMEOUT, text).await;
                Outcome::Over
            }
            Interruption::Drain => {
                if !self.server.options.idempotent {
                    let text = "the server shut down before the call was finished";
                    self.replier.fail_briefly(codes::STOPPED, text).await;
                }
                Outcome::CutOff
            }
        }
    }

    /// Tells the caller of a slow call that a server has it. Its timeout can then say which side was missing, and a caller
    /// who has gone sends its STOP again.
    async fn announce_if_slow(&self) -> Infallible {
        const SECOND: Duration = Duration::from_secs(1);
        let time_left = self.deadline.map_or(SECOND, |deadline| deadline.duration_since(Instant::now()));
        sleep(SECOND.min(time_left / 4)).await;
        if let Ok(acceptance) = self.replier.acceptance() {
            _ = self.replier.send(acceptance).await;
        }
        pending().await
    }

    async fn reader_is_silent(&self) {
        let Some(mut credits) = self.credits() else { return pending().await };
        while timeout(CREDIT_TIMEOUT, credits.changed()).await.is_ok() {}
    }

    fn credits(&self) -> Option<watch::Receiver<Amount>> {
        self.credits.map(watch::Sender::subscribe)
    }

    async fn invoke(&self, request: Request<Bytes>) -> Result<()> {
        let handling = catch_panic(async {
            let Some(handler) = &self.server.options.invoke else {
                return Err(self.wrong_shape("streams", "`stream`"));
            };
            self.run_handler(request, |request| async { self.replier.reply(handler(request).await?) }).await
        });
        let message = match handling.await {
            Ok(Reply::Direct(call, body)) => {
                call.answer(body);
                return Ok(());
            }
            Ok(Reply::Message(message)) => message,
            Err(error) => self.failure(&error, 0)?,
        };
        self.replier.send(message).await
    }

    async fn stream(&self, request: Request<Bytes>, window: Option<Amount>) -> Result<()> {
        let (queue, mut queued) = mpsc::channel(MAX_BATCH);
        let producing = async move {
            let mut sent = Amount::default();
            let handling =
                self.run_handler(request, |request| self.produce_chunks(request, window, &queue, &mut sent));
            let end = match catch_panic(handling).await {
                Ok(end) => end,
                Err(error) => self.failure(&error, sent.chunks)?,
            };
            _ = queue.send(end).await;
            Ok(())
        };
        let sending = async {
            let mut batch = Vec::new();
            while queued.recv_many(&mut batch, MAX_BATCH).await > 0 {
                self.replier.send_all(std::mem::take(&mut batch)).await?;
            }
            Ok(())
        };
        tokio::try_join!(producing, sending).map(drop)
    }

    /// Queues the handler's chunks, never more than a window ahead of the reader. Gives the marker that ends the stream.
    async fn produce_chunks(
        &self,
        request: Request<Bytes>,
        window: Option<Amount>,
        queue: &mpsc::Sender<QueueMessage>,
        sent: &mut Amount,
    ) -> HandlerResult<QueueMessage> {
        let Some(handler) = &self.server.options.stream else {
            return Err(self.wrong_shape("gives single replies", "`invoke`"));
        };
        let mut flow_control = window.zip(self.credits());
        let mut chunks = handler(request).await?;
        let mut last_yield = Instant::now();
        while let Some(chunk) = chunks.next().await.transpose()? {
            let bytes = chunk.len();
            _ = queue.send(self.replier.chunk(chunk, sent.chunks)?).await;
            sent.add_chunk(bytes);
            // A handler that computes without waiting must not keep its chunks from being sent.
            if last_yield.elapsed() > Duration::from_millis(2) {
                tokio::task::yield_now().await;
                last_yield = Instant::now();
            }
            if let Some((window, read)) = &mut flow_control
                && sent.leads(*read.borrow(), *window)
            {
                _ = read.wait_for(|&read| !sent.leads(read, *window)).await;
            }
        }
        self.replier.end_of_stream(sent.chunks)
    }

    /// Checks a request, and runs a handler on it inside the program's middleware. Gives the last reply.
    async fn run_handler<R: Send, F>(
        &self,
        request: Request<Bytes>,
        handler: impl FnOnce(Request<Bytes>) -> F + Send,
    ) -> HandlerResult<R>
    where
        F: Future<Output = HandlerResult<R>> + Send,
    {
        let ServerState { cx, topic, options, .. } = self.server;
        options.dialect.check_payload(&request.payload)?;
        if cx.middleware.is_empty() {
            return handler(request).await;
        }
        Box::pin(async move {
            let route = Route { topic: cx.config().unprefixed(topic), group: None, is_call: true };
            let request = self.pass_incoming(route, request).await?;
            let messages = [request.message.clone()];
            let reply = cx.middleware.around(route, &messages, async move { handler(request).await }).await?;
            reply.ok_or_else(|| HandlerError::new("the server's middleware ended the call without a reply"))
        })
        .await
    }

    /// The middleware's `incoming` step sees the request's JSON in place of the envelope.
    async fn pass_incoming(
        &self,
        route: Route<'_>,
        mut request: Request<Bytes>,
    ) -> HandlerResult<Request<Bytes>> {
        let envelope = request.message.payload().cloned().unwrap_or_default();
        let json = if request.payload.is_empty() { Bytes::from_static(b"null") } else { request.payload };
        let message = self.server.cx.middleware.incoming(route, request.message.with_payload(json)).await?;
        request.payload = message.payload().cloned().unwrap_or_default();
        request.message = message.with_payload(envelope);
        Ok(request)
    }

    /// The reply for a handler that has failed after so many chunks.
    fn failure(&self, error: &HandlerError, chunks: u64) -> Result<QueueMessage> {
        tracing::info!(topic = %self.server.topic, id = self.replier.call_id(), %error, "a call failed");
        let code = error.code().unwrap_or(codes::REMOTE_HANDLER);
        self.span.fail_handler(code, error);
        self.replier.failure(code, &error.to_string(), chunks)
    }

    fn wrong_shape(&self, offers: &str, method: &str) -> HandlerError {
        let text = format!("the server of '{}' only {offers}; use {method}", self.server.topic);
        HandlerError::new(text).with_code(codes::HANDLER)
    }
}
