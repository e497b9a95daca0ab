//! Where browsing a partition ends.

use anymq_core::Result;

use crate::protocol::{connection::Position, consumer::PartitionConsumer};

/// The last entry at the start of the browse, and a count. The count is needed too, since that entry may be acked
/// already, and then never comes.
pub(super) struct BrowseEnd {
    last: Position,
    entries_left: u64,
}

impl BrowseEnd {
    pub(super) async fn find(partition: &PartitionConsumer) -> Result<Self> {
        // In this order, the count covers every entry up to the last.
        let last = partition.backlog_range().await?.last;
        let entries_left = partition.backlog().await?;
        Ok(Self { last, entries_left })
    }

    /// Counts an entry that has arrived, and says whether it belongs to the browse.
    pub(super) fn admit(&mut self, position: Position) -> bool {
        let belongs = !self.is_reached() && position <= self.last;
        self.entries_left = if position < self.last { self.entries_left.saturating_sub(1) } else { 0 };
        belongs
    }

    pub(super) fn is_reached(&self) -> bool {
        self.entries_left == 0
    }

    /// Stops waiting for the entries that have not come.
    pub(super) fn mark_reached(&mut self) {
        self.entries_left = 0;
    }
}
