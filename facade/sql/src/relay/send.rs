//! Publishing one page, so that no row passes an earlier one of its key.

use std::{collections::HashSet, slice, time::Duration};

use anymq::{Error, ErrorKind, Mq};

use super::page::{Entry, Page};

/// A row that the broker has refused is tried again this often, since a right or a topic may have been added.
const REFUSAL_RETRY: Duration = Duration::from_secs(30);

/// What became of the rows of a page.
#[derive(Default)]
pub(super) struct Sent {
    pub(super) confirmed: Vec<i64>,
    /// In the order of their ids. Only the first of each key can have a failure.
    pub(super) stopped: Vec<Stopped>,
    /// With this, some rows are neither, and `stopped` is empty.
    pub(super) outage: Option<Error>,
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

/// Rows whose keys are `held` are not published.
pub(super) async fn send(mq: &Mq, page: &Page, held: &HashSet<i64>) -> Sent {
    let mut sent = Sent::default();
    let mut invalid_keys = HashSet::new();
    let (mut entries, mut messages) = (Vec::new(), Vec::new());
    for entry in &page.entries {
        match &entry.message {
            _ if held.contains(&entry.key_hash) || invalid_keys.contains(&entry.key_hash) => {
                sent.stop(entry, None)
            }
            Err(error) => {
                invalid_keys.insert(entry.key_hash);
                sent.stop(entry, Some(Failure { error: error.clone(), retry_after: None }));
            }
            Ok(message) => {
                entries.push(entry);
                messages.push(message.clone());
            }
        }
    }

    let mut refused = Vec::new();
    for (index, result) in mq.publish_prepared(&messages).await.into_iter().enumerate() {
        match result {
            Ok(_) => sent.confirmed.push(entries[index].id),
            Err(error) if is_outage(&error) => sent.outage = Some(error),
            Err(error) => refused.push((index, error)),
        }
    }

    let mut refused_keys = HashSet::new();
    for (index, error) in refused {
        let entry = entries[index];
        let alone = match error.kind() {
            _ if sent.outage.is_some() => break,
            _ if refused_keys.contains(&entry.key_hash) => {
                sent.stop(entry, None);
                continue;
            }
            // These are about the whole topic. Any other refusal may be that of another row in the same request.
            ErrorKind::Auth | ErrorKind::NotFound | ErrorKind::QueueFull => Err(error),
            _ => mq.publish_prepared(slice::from_ref(&messages[index])).await.into_result(),
        };
        match alone {
            Ok(_) => sent.confirmed.push(entry.id),
            Err(error) if is_outage(&error) => sent.outage = Some(error),
            Err(error) => {
                refused_keys.insert(entry.key_hash);
                sent.stop(entry, Some(Failure { error, retry_after: Some(REFUSAL_RETRY) }));
            }
        }
    }
    sent.tidied()
}

/// One full group is none, or it would hold up every other topic.
fn is_outage(error: &Error) -> bool {
    error.kind() == ErrorKind::Closed || (error.is_temporary() && error.kind() != ErrorKind::QueueFull)
}

impl Sent {
    fn stop(&mut self, entry: &Entry, failure: Option<Failure>) {
        self.stopped.push(Stopped { id: entry.id, key_hash: entry.key_hash, failure });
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
