//! Counting dead letters by their error, in bounded memory.

use std::{cmp::Reverse, collections::HashMap};

use anymq_core::{Origin, QueueMessage};

/// The most errors that are told apart. Each has at most 2 KiB, if anymq wrote it.
const MAX_ERRORS: usize = 1000;

/// The dead letters that have one `error_msg`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorCount {
    error_msg: String,
    count: u64,
    first_ms: u64,
    last_ms: u64,
}

impl ErrorCount {
    /// The error.
    pub fn error_msg(&self) -> &str {
        &self.error_msg
    }

    /// How many letters have it. If the summary has [`others`](ErrorSummary::others), a few more may be among those.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// When the first of them failed, in milliseconds since 1970.
    pub fn first_ms(&self) -> u64 {
        self.first_ms
    }

    /// When the last of them failed.
    pub fn last_ms(&self) -> u64 {
        self.last_ms
    }
}

/// Dead letters, counted by their error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ErrorSummary {
    errors: Vec<ErrorCount>,
    others: u64,
}

impl ErrorSummary {
    /// Up to 1,000 errors, the most frequent first.
    pub fn errors(&self) -> &[ErrorCount] {
        &self.errors
    }

    /// The letters whose rare errors found no room there.
    pub fn others(&self) -> u64 {
        self.others
    }

    /// All the letters.
    pub fn total(&self) -> u64 {
        self.errors.iter().map(ErrorCount::count).sum::<u64>() + self.others
    }
}

#[derive(Default)]
pub(super) struct Tally {
    errors: HashMap<String, ErrorCount>,
    others: u64,
}

impl Tally {
    pub(super) fn add(&mut self, letter: &QueueMessage) {
        let (error_msg, failed_ms) = (letter.error_msg(), letter.origin().map_or(0, Origin::failed_at_ms));
        if let Some(known) = self.errors.get_mut(error_msg) {
            known.count += 1;
            known.first_ms = known.first_ms.min(failed_ms);
            known.last_ms = known.last_ms.max(failed_ms);
            return;
        }
        if self.errors.len() == MAX_ERRORS {
            self.forget_the_rarer_half();
        }
        let first =
            ErrorCount { error_msg: error_msg.into(), count: 1, first_ms: failed_ms, last_ms: failed_ms };
        self.errors.insert(error_msg.into(), first);
    }

    /// So a frequent error still shows when it first comes after many others.
    fn forget_the_rarer_half(&mut self) {
        let mut errors = self.take_sorted();
        self.others += errors.drain(MAX_ERRORS / 2..).map(|rare| rare.count).sum::<u64>();
        self.errors.extend(errors.into_iter().map(|error| (error.error_msg.clone(), error)));
    }

    fn take_sorted(&mut self) -> Vec<ErrorCount> {
        let mut errors: Vec<_> = self.errors.drain().map(|(_, error)| error).collect();
        errors.sort_by_cached_key(|error| (Reverse(error.count), error.error_msg.clone()));
        errors
    }

    pub(super) fn finish(mut self) -> ErrorSummary {
        ErrorSummary { errors: self.take_sorted(), others: self.others }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frequent_error_shows_among_very_many_rare_ones() {
        let mut tally = Tally::default();
        for number in 0..6000 {
            let error =
                if number >= 3000 && number % 10 == 0 { "down".into() } else { format!("no order {number}") };
            tally.add(&QueueMessage::default().with_error(1, error));
        }
        let summary = tally.finish();
        assert_eq!((summary.errors()[0].error_msg(), summary.errors()[0].count()), ("down", 300));
        assert_eq!(summary.total(), 6000);
        assert!(summary.errors().len() <= MAX_ERRORS);
    }
}
