//! Which requests a server takes, and when each may start.

use anymq_core::{Error, ErrorKind, Result, Topic};
use parking_lot::Mutex;

use super::queue::Queue;
use crate::calls::{chain::MAX_DEPTH, envelope::Envelope};

/// How openJiuwen names its inboxes, after any prefix. Its callers may call any server, so this is no matter of dialect.
const RUNNER_INBOX: &str = "openjiuwen.reply.runner.";

pub(super) struct Admission {
    topic: Topic,
    /// One for each number of times that a call has come back to this topic.
    queues: Vec<Queue>,
    /// If the server has both handlers, a stream that has had its turn in the first queue waits here for a permit of its own.
    pub(super) streams: Option<Queue>,
    inboxes_only: bool,
    /// The reply address that was last found valid. Most requests repeat it.
    last_inbox: Mutex<Option<Topic>>,
}

impl Admission {
    pub(super) fn new(topic: Topic, concurrency: usize, has_both_handlers: bool, inboxes_only: bool) -> Self {
        let queues = (0..MAX_DEPTH).map(|_| Queue::new(concurrency)).collect();
        let streams = has_both_handlers.then(|| Queue::new(concurrency));
        Self { topic, queues, streams, inboxes_only, last_inbox: Mutex::default() }
    }

    /// The queue of the requests that come on the topic itself.
    pub(super) fn calls(&self) -> &Queue {
        &self.queues[0]
    }

    /// Checks a request's reply address, which is foreign input.
    pub(super) fn reply_address(&self, request: &Envelope<'_>) -> Result<Topic> {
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

    /// How often a call has come back to this topic.
    pub(super) fn depth(&self, request: &Envelope<'_>) -> Result<usize> {
        let depth = request.via().iter().filter(|hop| hop.topic == self.topic.as_str()).count();
        if depth >= MAX_DEPTH {
            let text =
                format!("the call has come back to '{}' {MAX_DEPTH} times; end the recursion", self.topic);
            return Err(Error::new(ErrorKind::Overloaded, text));
        }
        Ok(depth)
    }

    pub(super) fn queue(&self, depth: usize) -> &Queue {
        &self.queues[depth]
    }

    /// Starts no more requests, but for nested ones, which running calls may need in order to finish.
    pub(super) fn close_to_new_calls(&self) {
        self.calls().close();
        self.streams.iter().for_each(Queue::close);
    }

    pub(super) fn close(&self) {
        self.queues.iter().chain(&self.streams).for_each(Queue::close);
    }
}

fn is_inbox(topic: &Topic) -> bool {
    let name = topic.as_str();
    topic.is_anymq_inbox() || name.starts_with(RUNNER_INBOX) || name.contains(&format!(".{RUNNER_INBOX}"))
}
