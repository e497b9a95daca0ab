//! Publishing one page, so that no row passes an earlier one of its key.

use std::{
    collections::{HashMap, HashSet},
    slice,
    time::Duration,
};

use anymq::{Error, ErrorKind, Mq};
use tokio::time::Instant;

use super::page::{Entry, Page};

/// A row that the broker has refused is tried again this often, since a right, a topic or room may have been added.
const REFUSAL_RETRY: Duration = Duration::from_secs(30);

/// What is not published for now.
#[derive(Default)]
pub(super) struct Holds {
    /// The keys that have rows in `anymq_outbox_parked`.
    pub(super) keys: HashSet<i64>,
    /// The topics that the broker has refused, and when. Each try at a full one would hold up all others for a while.
    pub(super) topics: HashMap<String, (Error, Instant)>,
}

impl Holds {
    fn refusal_of(&self, topic: &str) -> Option<Error> {
        self.topics.get(topic).filter(|(_, at)| at.elapsed() < REFUSAL_RETRY).map(|(error, _)| error.clone())
    }
}

/// What became of the rows of a page.
#[derive(Default)]
pub(super) struct Sent {
    pub(super) confirmed: Vec<i64>,
    /// In the order of their ids. Only the first of each key can have a failure.
    pub(super) stopped: Vec<Stopped>,
    /// With this, some rows are neither, and `stopped` is empty.
    pub(super) outage: Option<Error>,
    pub(super) refused_topics: HashMap<String, Error>,
}

/// A row that has failed, or waits behind one that has.
pub(super) struct Stopped {
    pub(super) id: i64,
    pub(super) key_hash: i64,
    pub(super) failure: Option<Failure>,
}

pub(super) struct Failure {
    pub(super) error: Error,
    /// None if only an operator has it tried again.
    pub(super) retry_after: Option<Duration>,
}

impl Failure {
    fn refusal(error: Error) -> Option<Self> {
        Some(Self { error, retry_after: Some(REFUSAL_RETRY) })
    }
}

pub(super) async fn send(mq: &Mq, page: &Page, holds: &Holds) -> Sent {
    let mut sent = Sent::default();
    let mut invalid_keys = HashSet::new();
    let (mut entries, mut messages) = (Vec::new(), Vec::new());
    for entry in &page.entries {
        match (&entry.message, holds.refusal_of(&entry.topic)) {
            _ if holds.keys.contains(&entry.key_hash) || invalid_keys.contains(&entry.key_hash) => {
                sent.stop(entry, None)
            }
            (Err(error), _) => {
                invalid_keys.insert(entry.key_hash);
                sent.stop(entry, Some(Failure { error: error.clone(), retry_after: None }));
            }
            (Ok(_), Some(refusal)) => sent.stop(entry, Failure::refusal(refusal)),
            (Ok(message), None) => {
                entries.push(entry);
                messages.push(message.clone());
            }
        }
    }

    let mut refused = Vec::new();
    for (index, result) in mq.publish_prepared(&messages).await.into_iter().enumerate() {
        match result {
            Ok(_) => sent.confirmed.push(entries[index].id),
            Err(error) if is_outage(&error) => sent.note_outage(entries[index], error),
            Err(error) => refused.push((index, error)),
        }
    }

    let mut refused_keys = HashSet::new();
    for (index, error) in refused {
        let entry = entries[index];
        if sent.outage.is_some() {
            break;
        }
        if refused_keys.contains(&entry.key_hash) {
            sent.stop(entry, None);
            continue;
        }
        let alone = if is_about_the_topic(&error) {
            sent.refused_topics.entry(entry.topic.clone()).or_insert_with(|| error.clone());
            Err(error)
        } else {
            // It may be the refusal of another row in the same request.
            mq.publish_prepared(slice::from_ref(&messages[index])).await.into_result()
        };
        match alone {
            Ok(_) => sent.confirmed.push(entry.id),
            Err(error) if is_outage(&error) => sent.note_outage(entry, error),
            Err(error) => {
                refused_keys.insert(entry.key_hash);
                sent.stop(entry, Failure::refusal(error));
            }
        }
    }
    sent.tidied()
}

/// A message is stored in part when one of its groups is full or down. Each further try gives the other groups a copy.
fn is_about_the_topic(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Auth | ErrorKind::NotFound | ErrorKind::QueueFull)
        || error.is_stored_in_part()
}

fn is_outage(error: &Error) -> bool {
    error.kind() == ErrorKind::Closed || (error.is_temporary() && !is_about_the_topic(error))
}

impl Sent {
    fn stop(&mut self, entry: &Entry, failure: Option<Failure>) {
        self.stopped.push(Stopped { id: entry.id, key_hash: entry.key_hash, failure });
    }

    fn note_outage(&mut self, entry: &Entry, error: Error) {
        self.outage.get_or_insert_with(|| {
            error.context(format_args!("cannot publish row {} to '{}'", entry.id, entry.topic))
        });
    }

    fn tidied(mut self) -> Self {
        // An earlier row of a stopped one's key may be among those that stay in the outbox.
        if self.outage.is_some() {
            self.stopped.clear();
        }
        self.stopped.sort_by_key(|row| row.id);
        let mut keys = HashSet::new();
        for row in &mut self.stopped {
            if !keys.insert(row.key_hash) {
                row.failure = None;
            }
        }
        self
    }
}
