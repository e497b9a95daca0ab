//! Lets a server find a caller in its own process, so that a reply need not pass through a backend that is there too.

use std::sync::{Arc, LazyLock};

use anymq_core::Topic;
use foldhash::HashMap;
use parking_lot::RwLock;

use super::pending::{PendingCall, PendingCalls};

/// The open inboxes that their backends call private. Their names are random, so those of different backends do not meet.
static INBOXES: LazyLock<RwLock<HashMap<Topic, Arc<PendingCalls>>>> = LazyLock::new(RwLock::default);

/// An inbox can be found until this is dropped.
pub(super) struct Listing(Topic);

impl Listing {
    pub(super) fn new(inbox: &Topic, calls: &Arc<PendingCalls>) -> Self {
        INBOXES.write().insert(inbox.clone(), calls.clone());
        Self(inbox.clone())
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        INBOXES.write().remove(&self.0);
    }
}

/// The call with this id, if it waits in this process for one reply to this inbox.
pub(in crate::calls) fn find_call(inbox: &Topic, id: &str) -> Option<Arc<PendingCall>> {
    INBOXES.read().get(inbox)?.get(id).filter(|call| !call.is_stream)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_of_a_closed_inbox_is_let_go() {
        let calls = Arc::<PendingCalls>::default();
        let listing = Listing::new(&Topic::inbox(None, "closing").unwrap(), &calls);
        assert_eq!(Arc::strong_count(&calls), 2);
        drop(listing);
        assert_eq!(Arc::strong_count(&calls), 1);
    }
}
