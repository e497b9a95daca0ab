//! What a test sees of the publishes, and the faults that it has asked for.

use std::collections::VecDeque;

use anymq_core::{ErrorKind, QueueMessage, Topic};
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
pub(crate) struct Recorder(Mutex<HashMap<Topic, Record>>);

#[derive(Default)]
struct Record {
    published: Vec<QueueMessage>,
    faults: VecDeque<Fault>,
}

impl Recorder {
    pub(crate) fn record(&self, topic: &Topic, messages: impl IntoIterator<Item = QueueMessage>) {
        self.0.lock().entry(topic.clone()).or_default().published.extend(messages);
    }

    pub(crate) fn published(&self, topic: &Topic) -> Vec<QueueMessage> {
        self.0.lock().get(topic).map(|record| record.published.clone()).unwrap_or_default()
    }

    pub(crate) fn add_fault(&self, topic: &Topic, fault: Fault) {
        self.0.lock().entry(topic.clone()).or_default().faults.push_back(fault);
    }

    pub(crate) fn take_fault(&self, topic: &Topic) -> Option<Fault> {
        self.0.lock().get_mut(topic)?.faults.pop_front()
    }
}
