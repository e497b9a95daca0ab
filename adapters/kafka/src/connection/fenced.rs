//! The instance ids of members that the broker has fenced.
//!
//! A broker that wakes up can serve a join that the client gave up long ago. That makes a member which no client
//! stands behind, and the real member with the same instance id is fenced. The false one keeps its partitions until its
//! session ends, unless the fenced member's replacement joins with that id.

use std::collections::HashMap;

use parking_lot::Mutex;

/// At most one id for each group.
#[derive(Default)]
pub(crate) struct FencedIds(Mutex<HashMap<String, String>>);

impl FencedIds {
    pub(crate) fn insert(&self, group: &str, instance_id: &str) {
        self.0.lock().insert(group.into(), instance_id.into());
    }

    /// Only a client that is going to join the group may call this.
    pub(crate) fn take(&self, group: &str) -> Option<String> {
        self.0.lock().remove(group)
    }
}
