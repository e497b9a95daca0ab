//! What handlers note for a test to look at.

use tokio::sync::watch;

/// Clones share the list.
#[derive(Clone)]
pub(crate) struct Notes<T>(watch::Sender<Vec<T>>);

impl<T: Clone> Notes<T> {
    pub(crate) fn new() -> Self {
        Self(watch::Sender::default())
    }

    pub(crate) fn push(&self, note: T) {
        self.0.send_modify(|notes| notes.push(note));
    }

    pub(crate) fn now(&self) -> Vec<T> {
        self.0.borrow().clone()
    }

    pub(crate) async fn at_least(&self, count: usize) -> Vec<T> {
        self.0.subscribe().wait_for(|notes| notes.len() >= count).await.unwrap().clone()
    }
}
