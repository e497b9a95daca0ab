//! The results of one batch, as they come in.

use foldhash::HashMap;

use crate::{
    backend::Receipts,
    error::{Error, Result},
    message::QueueMessage,
};

/// Collects one result per message of a batch, and keeps a key's order: once a message fails, later ones of its key are
/// not to be sent.
///
/// ```
/// use anymq_core::{Error, ErrorKind, QueueMessage, adapter::BatchResults};
///
/// let messages = [("a", "too long"), ("a", "ok"), ("b", "ok")].map(|(key, text)| QueueMessage::text(text).with_key(key));
/// let mut results = BatchResults::new(&messages);
/// for (index, message) in messages.iter().enumerate() {
///     if results.skip_if_blocked(index) {
///         continue;
///     }
///     match message.body().len() {
///         ..=2 => results.confirm(index),
///         _ => results.fail(index, Error::new(ErrorKind::TooLarge, "shorten it")),
///     }
/// }
/// let receipts = results.finish(|| Error::new(ErrorKind::Timeout, "the broker did not answer"));
/// assert_eq!(receipts.iter().map(Result::is_ok).collect::<Vec<_>>(), [false, false, true]);
/// ```
#[derive(Debug)]
pub struct BatchResults<'a> {
    messages: &'a [QueueMessage],
    /// `None` while a message is pending: it was not sent, or the broker has not answered.
    results: Vec<Option<Result<()>>>,
    /// For each key, the index of its first message that failed.
    first_failures: HashMap<&'a str, usize>,
    /// The messages that were tried again after a failure that may have stored them.
    maybe_stored: Vec<usize>,
}

impl<'a> BatchResults<'a> {
    /// Every message starts as pending. The other methods take an index into `messages`, and panic on any other.
    pub fn new(messages: &'a [QueueMessage]) -> Self {
        Self {
            messages,
            results: vec![None; messages.len()],
            first_failures: HashMap::default(),
            maybe_stored: Vec::new(),
        }
    }

    /// The indexes of the messages that have no result yet, in order.
    pub fn pending(&self) -> Vec<usize> {
        (0..self.results.len()).filter(|&index| self.results[index].is_none()).collect()
    }

    /// Records that the broker has the message.
    pub fn confirm(&mut self, index: usize) {
        self.record(index, Ok(()));
    }

    /// Records a failure, which blocks the later messages of the same key.
    pub fn fail(&mut self, index: usize, error: Error) {
        self.record(index, Err(error));
    }

    /// Records either. A message that has a result keeps it, until a [`retry`](Self::retry).
    pub fn record(&mut self, index: usize, result: Result<()>) {
        if self.results[index].get_or_insert(result).is_err() {
            self.note_failure(index);
        }
    }

    /// The error for a message that must not be sent, because an earlier one with the same key has failed. It has the kind
    /// of that failure, so that after an outage the engine sends both again.
    pub fn blocked_by(&self, index: usize) -> Option<Error> {
        let first = *self.first_failures.get(self.messages[index].key()?)?;
        if first >= index {
            return None;
        }
        Some(self.error(first)?.clone().context("an earlier message of its key failed"))
    }

    /// Fails a message that is [blocked](Self::blocked_by), and says whether it was.
    pub fn skip_if_blocked(&mut self, index: usize) -> bool {
        let Some(error) = self.blocked_by(index) else { return false };
        self.fail(index, error);
        true
    }

    /// Whether any message has failed.
    pub fn has_failures(&self) -> bool {
        (0..self.results.len()).any(|index| self.error(index).is_some())
    }

    /// Makes the messages whose failure is `worth_another_try` pending again. Says whether there were any.
    ///
    /// If that failure [may have stored](Error::may_be_stored) a message, any later error of the message says so too.
    pub fn retry(&mut self, worth_another_try: impl Fn(&Error) -> bool) -> bool {
        let mut any = false;
        self.first_failures.clear();
        for index in 0..self.results.len() {
            match self.error(index) {
                Some(error) if worth_another_try(error) => {
                    if error.may_be_stored() {
                        self.maybe_stored.push(index);
                    }
                    self.results[index] = None;
                    any = true;
                }
                Some(_) => self.note_failure(index),
                None => {}
            }
        }
        any
    }

    /// The receipts. Messages that are still pending fail with the error of `unanswered`.
    pub fn finish(self, unanswered: impl Fn() -> Error) -> Receipts {
        let mut receipts: Receipts =
            self.results.into_iter().map(|result| result.unwrap_or_else(|| Err(unanswered()))).collect();
        for index in self.maybe_stored {
            receipts[index] = receipts[index].clone().map_err(Error::with_may_be_stored);
        }
        receipts
    }

    fn error(&self, index: usize) -> Option<&Error> {
        self.results[index].as_ref()?.as_ref().err()
    }

    fn note_failure(&mut self, index: usize) {
        if let Some(key) = self.messages[index].key() {
            let first = self.first_failures.entry(key).or_insert(index);
            *first = index.min(*first);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    fn keyed(keys: &str) -> Vec<QueueMessage> {
        let message = |key: char| match key {
            '-' => QueueMessage::default(),
            key => QueueMessage::default().with_key(key.to_string()),
        };
        keys.chars().map(message).collect()
    }

    fn error(kind: ErrorKind) -> Error {
        Error::new(kind, "no")
    }

    #[test]
    fn a_failure_blocks_only_later_messages_of_its_key() {
        let messages = keyed("aa-ab-");
        let mut results = BatchResults::new(&messages);
        results.fail(1, error(ErrorKind::TooLarge));
        results.fail(2, error(ErrorKind::TooLarge));
        let skipped: Vec<_> = (0..6).filter(|&index| results.skip_if_blocked(index)).collect();
        assert_eq!(skipped, [3]);

        results.confirm(0);
        results.confirm(4);
        let receipts = results.finish(|| error(ErrorKind::Timeout));
        let kinds: Vec<_> = receipts.iter().map(|receipt| receipt.as_ref().err().map(Error::kind)).collect();
        let too_large = Some(ErrorKind::TooLarge);
        assert_eq!(kinds, [None, too_large, too_large, too_large, None, Some(ErrorKind::Timeout)]);
    }

    #[test]
    fn a_refusal_after_an_unanswered_try_may_be_stored_and_a_result_is_final() {
        let messages = keyed("ab");
        let mut results = BatchResults::new(&messages);
        results.fail(0, error(ErrorKind::Unavailable));
        results.fail(1, error(ErrorKind::NotFound));
        results.retry(|_| true);
        for index in results.pending() {
            results.fail(index, error(ErrorKind::Auth));
            results.confirm(index);
        }
        let receipts = results.finish(|| error(ErrorKind::Timeout));
        let maybe_stored: Vec<_> =
            receipts.into_iter().map(|receipt| receipt.unwrap_err().may_be_stored()).collect();
        assert_eq!(maybe_stored, [true, false]);
    }

    #[test]
    fn a_retry_unblocks_the_keys_that_it_tries_again() {
        let messages = keyed("aabb");
        let mut results = BatchResults::new(&messages);
        results.fail(0, error(ErrorKind::NotFound));
        results.skip_if_blocked(1);
        results.fail(2, error(ErrorKind::TooLarge));

        assert!(results.retry(|error| error.kind() == ErrorKind::NotFound));
        assert_eq!(results.pending(), [0, 1, 3]);
        assert!(results.blocked_by(1).is_none() && results.blocked_by(3).is_some());
        assert!(!results.retry(|error| error.kind() == ErrorKind::NotFound));
    }
}
