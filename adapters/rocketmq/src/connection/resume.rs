//! What a consumer that lost its broker leaves for the one that starts in its place.

use std::collections::HashMap;

use cheetah_string::CheetahString;
use parking_lot::Mutex;

use crate::protocol::Queue;

/// A group and a queue. It has no address, so that it outlasts a failover.
#[derive(PartialEq, Eq, Hash)]
struct Key {
    group: String,
    topic: CheetahString,
    replica_group: CheetahString,
    queue: u32,
}

impl Key {
    fn of(group: &str, queue: &Queue) -> Self {
        Self {
            group: group.into(),
            topic: queue.topic.clone(),
            replica_group: queue.broker.name.clone(),
            queue: queue.id,
        }
    }
}

#[derive(Default)]
pub(crate) struct ResumeState {
    /// How far each group had got in each queue. A broker that is killed forgets the commits of its last seconds, a slave has
    /// not copied them yet, and no broker stores the offset of an inbox.
    offsets: Mutex<HashMap<Key, u64>>,
    /// When the last message that was fetched from each queue had been stored, in milliseconds since 1970.
    last_stored: Mutex<HashMap<Key, i64>>,
    /// The id under which each group was last joined. A member that lost its broker has left its locks behind.
    member_ids: Mutex<HashMap<String, String>>,
}

impl ResumeState {
    pub(crate) fn save_offset(&self, group: &str, queue: &Queue, offset: u64) {
        self.offsets.lock().insert(Key::of(group, queue), offset);
    }

    pub(crate) fn offset(&self, group: &str, queue: &Queue) -> Option<u64> {
        self.offsets.lock().get(&Key::of(group, queue)).copied()
    }

    pub(crate) fn remove_offset(&self, group: &str, queue: &Queue) -> Option<u64> {
        self.offsets.lock().remove(&Key::of(group, queue))
    }

    /// Whether an outage has interrupted a member of this group.
    pub(crate) fn has_offsets(&self, group: &str) -> bool {
        self.offsets.lock().keys().any(|key| key.group == group)
    }

    pub(crate) fn save_last_stored(&self, group: &str, queue: &Queue, time_ms: i64) {
        self.last_stored.lock().insert(Key::of(group, queue), time_ms);
    }

    pub(crate) fn last_stored(&self, group: &str, queue: &Queue) -> Option<i64> {
        self.last_stored.lock().get(&Key::of(group, queue)).copied()
    }

    pub(crate) fn remove_last_stored(&self, group: &str, queue: &Queue) -> Option<i64> {
        self.last_stored.lock().remove(&Key::of(group, queue))
    }

    /// Notes the id of a group's new member, and gives that of the previous one.
    pub(crate) fn replace_member_id(&self, group: &str, id: &str) -> Option<String> {
        self.member_ids.lock().insert(group.into(), id.into())
    }

    pub(crate) fn forget_group(&self, name: &str) {
        self.forget(|key| key.group == name);
        self.member_ids.lock().remove(name);
    }

    pub(crate) fn forget_topic(&self, name: &str) {
        self.forget(|key| key.topic == name);
    }

    fn forget(&self, is_gone: impl Fn(&Key) -> bool) {
        self.offsets.lock().retain(|key, _| !is_gone(key));
        self.last_stored.lock().retain(|key, _| !is_gone(key));
    }
}
