//! Which messages of one client were handed out, and which are finished.

use std::time::Duration;

use anymq_core::{OffsetTracker, Token};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rdkafka::{Message, message::BorrowedMessage};

#[derive(Default)]
pub(crate) struct Ledger {
    book: Mutex<Book>,
    changed: Condvar,
}

#[derive(Default)]
pub(crate) struct Book {
    pub(crate) tracker: OffsetTracker<i32>,
    /// No record is taken from the client meanwhile, since it may belong to an assignment that is ending.
    pub(crate) is_rebalancing: bool,
    has_new_acks: bool,
    is_closed: bool,
}

impl Book {
    /// The token for a record, unless its partition is not ours.
    pub(crate) fn deliver(&mut self, record: &BorrowedMessage<'_>) -> Option<Token> {
        let (partition, offset, tracker) = (record.partition(), record.offset() as u64, &mut self.tracker);
        tracker.deliver(&partition, offset).or_else(|| {
            // An offset comes twice only when the log was cut or made anew, so this is another message.
            tracker.revoke(&partition)?;
            tracker.assign(partition);
            tracker.deliver(&partition, offset)
        })
    }

    /// Whether no ack is to be expected.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_closed || self.tracker.unacked() == 0
    }
}

impl Ledger {
    pub(crate) fn book(&self) -> MutexGuard<'_, Book> {
        self.book.lock()
    }

    pub(crate) fn ack(&self, token: &Token) {
        let mut book = self.book();
        book.tracker.ack(token);
        if !std::mem::replace(&mut book.has_new_acks, true) {
            self.changed.notify_all();
        }
    }

    /// Ends every [`rest`](Self::rest), now and later.
    pub(crate) fn close(&self) {
        self.book().is_closed = true;
        self.changed.notify_all();
    }

    /// Sleeps, and says whether the ledger is still open.
    pub(crate) fn rest(&self, duration: Duration) -> bool {
        let mut book = self.book();
        self.changed.wait_while_for(&mut book, |book| !book.is_closed, duration);
        !book.is_closed
    }

    /// Runs `commit` after each ack, and again until it succeeds, with a `pause` in between. Returns once the ledger
    /// is closed.
    pub(crate) fn keep_committing(&self, pause: impl Fn() -> Duration, commit: impl Fn() -> bool) {
        loop {
            let mut book = self.book();
            self.changed.wait_while(&mut book, |book| !book.has_new_acks && !book.is_closed);
            if book.is_closed {
                return;
            }
            book.has_new_acks = false;
            drop(book);
            if !commit() {
                self.book().has_new_acks = true;
            }
            self.rest(pause());
        }
    }
}
