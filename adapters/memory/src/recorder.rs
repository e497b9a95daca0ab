//! What a test sees of the broker, and the faults that it has asked for.

use std::collections::VecDeque;

use anymq_core::{Error, ErrorKind, QueueMessage, Topic};
use foldhash::HashMap;
use parking_lot::Mutex;

/// What happens to one publish, or to one batch of `publish_all`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// It fails with this kind, and nothing is stored. `Unavailable` and `Timeout` last until its deadline, as an outage that
    /// is not over in time does.
    Fail(ErrorKind),
    /// It is stored twice.
    Duplicate,
}

#[derive(Default)]
pub(crate) struct Recorder {
    topics: Mutex<HashMap<Topic, Record>>,
    exceeded_hold: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Record {
    published: Vec<QueueMessage>,
    faults: VecDeque<Fault>,
}

impl Recorder {
    pub(crate) fn record(&self, topic: &Topic, messages: impl IntoIterator<Item = QueueMessage>) {
        self.topics.lock().entry(topic.clone()).or_default().published.extend(messages);
    }

    pub(crate) fn published(&self, topic: &Topic) -> Vec<QueueMessage> {
        self.topics.lock().get(topic).map(|record| record.published.clone()).unwrap_or_default()
    }

    pub(crate) fn add_fault(&self, topic: &Topic, fault: Fault) {
        self.topics.lock().entry(topic.clone()).or_default().faults.push_back(fault);
    }

    pub(crate) fn take_fault(&self, topic: &Topic) -> Option<Fault> {
        self.topics.lock().get_mut(topic)?.faults.pop_front()
    }

    pub(crate) fn note_exceeded_hold(&self, error: Error) {
        *self.exceeded_hold.lock() = Some(error);
    }

    pub(crate) fn take_exceeded_hold(&self) -> Option<Error> {
        self.exceeded_hold.lock().take()
    }
}
