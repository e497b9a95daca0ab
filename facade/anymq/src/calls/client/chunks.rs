//! Reading a streamed reply.

use std::{
    fmt,
    future::poll_fn,
    marker::PhantomData,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use anymq_core::{Error, ErrorKind, Result};
use bytes::Bytes;
use futures::Stream;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, Sleep, sleep_until};

use super::call::{Call, CallSpec, Wants};
use crate::{
    calls::envelope::from_json,
    time::{after, show},
};

/// The chunks of a streamed reply, in order and each once. Dropping it cancels the handler.
///
/// It ends without an error only when every chunk has come. An error is its last item. The server runs at most 2,048
/// chunks or 4 MiB ahead of the reader, and less while the `Mq` has many streams open.
#[must_use = "dropping a stream cancels it"]
pub struct Chunks<C> {
    call: Option<Call>,
    /// A first chunk that was waited for and not yet read.
    peeked: Option<Bytes>,
    /// How long to wait for each chunk.
    idle: Duration,
    /// The limit for the whole stream, and when it is reached.
    total: Option<(Duration, Instant)>,
    timer: Pin<Box<Sleep>>,
    /// The stream's progress when the timer was set for the present wait. Time in which nobody reads does not count.
    waiting_since: Option<u64>,
    chunk: PhantomData<fn() -> C>,
}

impl<C> Chunks<C> {
    pub(crate) async fn open(spec: CallSpec) -> Result<Self> {
        let idle = spec.limit();
        let total = spec.total_timeout.map(|total| (total, after(total)));
        let first_by = total.map_or(after(idle), |(_, end)| end.min(after(idle)));
        let call = Some(Call::start(spec, Wants::Stream, first_by).await?);
        Ok(Self {
            call,
            peeked: None,
            idle,
            total,
            timer: Box::pin(sleep_until(first_by)),
            waiting_since: None,
            chunk: PhantomData,
        })
    }

    /// Waits until the stream has begun, has ended or has failed.
    pub(crate) async fn begun(&mut self) -> Result<()> {
        self.peeked = poll_fn(|task| self.poll_json(task)).await?;
        Ok(())
    }

    fn poll_json(&mut self, task: &mut Context<'_>) -> Poll<Result<Option<Bytes>>> {
        if let Some(chunk) = self.peeked.take() {
            return Poll::Ready(Ok(Some(chunk)));
        }
        let Some(call) = &mut self.call else { return Poll::Ready(Ok(None)) };
        let next = match call.poll_reply(task) {
            Poll::Ready(next) => next,
            Poll::Pending => {
                // A second run that repeats what was read gives no chunk, but is not idle.
                let progress = call.progress();
                if self.waiting_since.replace(progress) != Some(progress) {
                    let quiet_until = after(self.idle);
                    self.timer
                        .as_mut()
                        .reset(self.total.map_or(quiet_until, |(_, end)| end.min(quiet_until)));
                }
                ready!(self.timer.as_mut().poll(task));
                Err(match self.total.filter(|(_, end)| Instant::now() >= *end) {
                    Some((total, _)) => {
                        let error = Error::new(
                            ErrorKind::Timeout,
                            format!("the stream did not end within {}", show(total)),
                        );
                        call.note_failure(&error);
                        error
                    }
                    None => call.timed_out(self.idle),
                })
            }
        };
        let next = next.map_err(|error| call.locate(error));
        self.waiting_since = None;
        if !matches!(next, Ok(Some(_))) {
            self.call = None;
        }
        Poll::Ready(next)
    }
}

impl<C: DeserializeOwned> Stream for Chunks<C> {
    type Item = Result<C>;

    fn poll_next(mut self: Pin<&mut Self>, task: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(json) = ready!(self.poll_json(task))? else { return Poll::Ready(None) };
        let chunk = from_json("chunk", &json).map_err(|error| match self.call.take() {
            Some(call) => call.locate(error),
            None => error,
        });
        Poll::Ready(Some(chunk))
    }
}

impl<C> fmt::Debug for Chunks<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunks").field("ended", &self.call.is_none()).finish_non_exhaustive()
    }
}
