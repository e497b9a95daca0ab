//! The mark that a group is declared, which holds its `ordered` setting. It is a stored format.
//!
//! It is the group's offset for a queue id that no topic has. So writing it takes only a member's rights, it works on every
//! release, and it outlasts an operator's update of the group's settings. Format version 1 has the mark only in those settings.

use anymq_core::Result;

use crate::protocol::{Queue, SocketPool};

/// Above the slots of `progress`.
pub(super) const QUEUE_ID: u32 = 1 << 29;

/// RocketMQ 4 gives 0 for an offset that it lacks.
const UNORDERED: u64 = 1;
const ORDERED: u64 = 2;

/// Whether the group is ordered, if it has the mark. `slot` is the queue of [`QUEUE_ID`] on one broker.
pub(super) async fn read(sockets: &SocketPool, group: &str, slot: &Queue) -> Result<Option<bool>> {
    Ok(match slot.committed_offset(sockets, group).await? {
        Some(UNORDERED) => Some(false),
        Some(ORDERED) => Some(true),
        _ => None,
    })
}

pub(super) async fn write(sockets: &SocketPool, group: &str, slot: &Queue, is_ordered: bool) -> Result<()> {
    slot.commit(sockets, group, if is_ordered { ORDERED } else { UNORDERED }).await
}
