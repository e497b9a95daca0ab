//! What a consumer that lost its broker leaves for the one that the engine starts in its place.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::protocol::Queue;

#[derive(Default)]
pub(crate) struct ResumeState {
    /// How far each group had got in each queue. A broker that is killed forgets the commits of its last seconds, and
    /// no broker stores the offset of an inbox.
    offsets: Mutex<HashMap<(String, Queue), u64>>,
    /// The id under which each group was last joined. A member that lost its broker has left its locks behind.
    member_ids: Mutex<HashMap<String, String>>,
}

impl ResumeState {
    pub(crate) fn save_offset(&self, group: &str, queue: Queue, offset: u64) {
        self.offsets.lock().insert((group.into(), queue), offset);
    }

    pub(crate) fn offset(&self, group: &str, queue: &Queue) -> Option<u64> {
        self.offsets.lock().get(&(group.into(), queue.clone())).copied()
    }

    pub(crate) fn remove_offset(&self, group: &str, queue: &Queue) -> Option<u64> {
        self.offsets.lock().remove(&(group.into(), queue.clone()))
    }

    /// Notes the id of a group's new member, and gives that of the previous one.
    pub(crate) fn replace_member_id(&self, group: &str, id: &str) -> Option<String> {
        self.member_ids.lock().insert(group.into(), id.into())
    }

    pub(crate) fn forget_group(&self, name: &str) {
        self.offsets.lock().retain(|(group, _), _| group != name);
        self.member_ids.lock().remove(name);
    }

    pub(crate) fn forget_topic(&self, name: &str) {
        self.offsets.lock().retain(|(_, queue), _| queue.topic != name);
    }
}
