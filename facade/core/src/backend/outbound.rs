//! The sending side of a backend.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use tokio::time::Instant;

use crate::{
    error::{Error, Result},
    message::QueueMessage,
    names::Topic,
};

/// One result per message of an [`Outbound`], in its order.
pub type Receipts = Vec<Result<()>>;

/// Messages for one topic. Each has its id and timestamp, and its times are absolute.
#[derive(Clone, Debug)]
pub struct Outbound {
    topic: Topic,
    messages: Vec<QueueMessage>,
    deadline: Instant,
    passes_cap: bool,
    load: usize,
    confirmations: Confirmations,
}

impl Outbound {
    /// A batch that is of no use after `deadline`.
    pub fn new(topic: Topic, messages: Vec<QueueMessage>, deadline: Instant) -> Self {
        let confirmations = Confirmations::new(messages.len());
        Self { topic, messages, deadline, passes_cap: false, load: 0, confirmations }
    }

    /// Sets [`passes_cap`](Self::passes_cap).
    #[must_use]
    pub fn with_passes_cap(mut self, passes_cap: bool) -> Self {
        self.passes_cap = passes_cap;
        self
    }

    /// Sets [`load`](Self::load).
    #[must_use]
    pub fn with_load(mut self, load: usize) -> Self {
        self.load = load;
        self
    }

    /// Where the messages go.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// The messages.
    pub fn messages(&self) -> &[QueueMessage] {
        &self.messages
    }

    /// Takes the messages.
    pub fn into_messages(self) -> Vec<QueueMessage> {
        self.messages
    }

    /// When the publisher stops waiting. Give up by then, with the most telling error; send nothing later.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether a backend that caps its groups must take these anyway, because waiting for room could deadlock.
    #[doc(alias("ignores_capacity", "bypasses_limit"))]
    pub fn passes_cap(&self) -> bool {
        self.passes_cap
    }

    /// About how many messages the program waits to have confirmed, on all topics and with these. Under a low load,
    /// favour latency and an even spread over a group's members. Under a high one, favour large requests.
    pub fn load(&self) -> usize {
        self.load.max(self.messages.len())
    }

    /// Where a backend with partitions notes each confirmation as it comes. Clones of the batch share it.
    pub fn confirmations(&self) -> &Confirmations {
        &self.confirmations
    }

    /// The messages at these indexes, as a batch whose confirmations also count for this one. It panics on a wrong index.
    #[must_use]
    pub fn part(&self, indexes: &[usize]) -> Self {
        let places = indexes.iter().map(|&index| self.confirmations.place(index)).collect();
        Self {
            topic: self.topic.clone(),
            messages: indexes.iter().map(|&index| self.messages[index].clone()).collect(),
            confirmations: Confirmations { flags: self.confirmations.flags.clone(), places: Some(places) },
            load: 0,
            ..*self
        }
    }

    /// The receipts for a batch that failed as a whole.
    pub fn fail(&self, error: &Error) -> Receipts {
        vec![Err(error.clone()); self.messages.len()]
    }
}

/// The messages of a batch that the broker has confirmed so far. Their publishers then need not wait for a partition that is
/// failing over. The default notes nothing.
#[derive(Clone, Debug, Default)]
pub struct Confirmations {
    flags: Option<Arc<[AtomicBool]>>,
    /// For a part of a batch, where each of its messages has its flag.
    places: Option<Arc<[usize]>>,
}

impl Confirmations {
    fn new(messages: usize) -> Self {
        // A lone message waits for no other.
        let flags = (messages > 1).then(|| (0..messages).map(|_| AtomicBool::new(false)).collect());
        Self { flags, places: None }
    }

    /// Notes that the broker has the message at this index. That is final, whatever its receipt says.
    pub fn insert(&self, index: usize) {
        if let Some(flag) = self.flag(index) {
            flag.store(true, Ordering::Release);
        }
    }

    /// Whether that was noted.
    pub fn contains(&self, index: usize) -> bool {
        self.flag(index).is_some_and(|flag| flag.load(Ordering::Acquire))
    }

    fn flag(&self, index: usize) -> Option<&AtomicBool> {
        self.flags.as_ref()?.get(self.place(index))
    }

    fn place(&self, index: usize) -> usize {
        self.places.as_ref().map_or(index, |places| places.get(index).copied().unwrap_or(usize::MAX))
    }
}
