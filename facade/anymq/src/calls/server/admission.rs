//! Which requests a server takes, and when each may start.

use std::{future::ready, sync::Arc};

use anymq_core::{Error, ErrorKind, Result, Topic};
use futures::{FutureExt, future::Either};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::calls::{chain::MAX_DEPTH, envelope::DmqMessage};

/// How openJiuwen names its inboxes, after any prefix. Its callers may call any server, so this is no matter of dialect.
const RUNNER_INBOX: &str = "openjiuwen.reply.runner.";

pub(super) struct Admission {
    topic: Topic,
    /// The permits to run, for each number of times that a call has come back to this topic.
    permits: Vec<Arc<Semaphore>>,
    inboxes_only: bool,
    /// The reply address that was last found valid. Most requests repeat it.
    last_inbox: Mutex<Option<Topic>>,
}

impl Admission {
    pub(super) fn new(topic: Topic, concurrency: usize, inboxes_only: bool) -> Self {
        let permits = (0..MAX_DEPTH).map(|_| Arc::new(Semaphore::new(concurrency))).collect();
        Self { topic, permits, inboxes_only, last_inbox: Mutex::default() }
    }

    /// Checks a request's reply address, which is foreign input.
    pub(super) fn reply_address(&self, request: &DmqMessage) -> Result<Topic> {
        let mut last = self.last_inbox.lock();
        if let Some(inbox) = last.as_ref().filter(|inbox| inbox.as_str() == request.reply_topic) {
            return Ok(inbox.clone());
        }
        let inbox =
            Topic::reply_to(&request.reply_topic).map_err(|error| error.context("bad `reply_topic`"))?;
        if self.inboxes_only && !is_inbox(&inbox) {
            return Err(Error::new(
                ErrorKind::InvalidName,
                format!("`reply_topic` '{inbox}' is not an inbox"),
            ));
        }
        Ok(last.insert(inbox).clone())
    }

    /// Joins the queue for a permit at once, and not when the future is first polled, so that requests keep their order.
    /// The future gives none if the server drains first.
    pub(super) fn enqueue(
        &self,
        request: &DmqMessage,
    ) -> Result<impl Future<Output = Option<OwnedSemaphorePermit>> + use<>> {
        let depth = request.via().iter().filter(|hop| hop.topic == self.topic.as_str()).count();
        let Some(permits) = self.permits.get(depth) else {
            let text =
                format!("the call has come back to '{}' {MAX_DEPTH} times; end the recursion", self.topic);
            return Err(Error::new(ErrorKind::Overloaded, text));
        };
        if let Ok(permit) = permits.clone().try_acquire_owned() {
            return Ok(Either::Left(ready(Some(permit))));
        }
        // The first poll joins the queue. It is unconstrained, since tokio skips that when a task has run for long.
        let mut queued = tokio::task::unconstrained(permits.clone().acquire_owned()).map(Result::ok).boxed();
        match (&mut queued).now_or_never() {
            Some(permit) => Ok(Either::Left(ready(permit))),
            None => Ok(Either::Right(queued)),
        }
    }

    /// Starts no more requests, but for nested ones, which running calls may need in order to finish.
    pub(super) fn close_to_new_calls(&self) {
        self.permits[0].close();
    }

    pub(super) fn close(&self) {
        for permits in &self.permits {
            permits.close();
        }
    }
}

fn is_inbox(topic: &Topic) -> bool {
    let name = topic.as_str();
    topic.is_anymq_inbox() || name.starts_with(RUNNER_INBOX) || name.contains(&format!(".{RUNNER_INBOX}"))
}
