//! Leader epochs, which show whether a log was cut and written anew, as it is after an unclean election.
//!
//! librdkafka can skip records then, in two ways:
//!
//! - It checks a position against its epoch in a seek, but not when it starts to fetch.
//! - When it finds that it has fetched beyond the cut, it goes on from the cut and empties its queue, also of the records before it.
//!
//! So where a record may not follow the last position, the partition's records are dropped until the reader has sought that.

/// What Kafka gives where there is no epoch.
const UNKNOWN: i32 = -1;

/// An offset, and the epoch of the leader under which the log had reached it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Position {
    pub(super) offset: u64,
    pub(super) epoch: i32,
}

/// By the number of the partition.
#[derive(Default)]
pub(super) struct Epochs(Vec<Partition>);

#[derive(Default)]
struct Partition {
    /// The first record that was seen of each epoch, in order.
    starts: Vec<Position>,
    /// The position to go on from, until the log is known to lead there.
    unchecked: Option<Position>,
    needs_seek: bool,
    committed_offset: Option<u64>,
    /// No record was skipped before one of this epoch. A log's first epoch is 0, and follows no cut.
    checked_epoch: i32,
    /// The epoch of the committed position.
    inherited: Option<i32>,
}

impl Epochs {
    fn partition(&mut self, partition: i32) -> &mut Partition {
        let index = partition as usize;
        if index >= self.0.len() {
            self.0.resize_with(index + 1, Partition::default);
        }
        &mut self.0[index]
    }

    /// Starts over with a partition. `committed` is where the client will begin to fetch, if that is to be checked.
    pub(super) fn reset(&mut self, partition: i32, committed: Option<Position>) {
        let unchecked = committed.filter(|committed| committed.epoch != UNKNOWN);
        *self.partition(partition) = Partition {
            unchecked,
            committed_offset: committed.map(|at| at.offset),
            checked_epoch: unchecked.map_or(0, |at| at.epoch),
            inherited: unchecked.map(|at| at.epoch),
            ..Partition::default()
        };
    }

    /// Asks for a seek if a record is of a new epoch, and lies beyond the offset that should come `next`. Before the first record,
    /// that is the committed one.
    ///
    /// Compaction, transactions and retention leave such gaps too. Then the same record comes again, and passes.
    pub(super) fn check_gap(&mut self, partition: i32, record: Position, next: Option<u64>) {
        let state = self.partition(partition);
        if record.epoch <= state.checked_epoch {
            return;
        }
        state.checked_epoch = record.epoch;
        if let Some(next) = next.or(state.committed_offset).filter(|&next| next < record.offset) {
            self.request_seek(partition, next);
        }
    }

    pub(super) fn request_seek(&mut self, partition: i32, offset: u64) {
        let position = Position { offset, epoch: self.at(partition, offset) };
        let partition = self.partition(partition);
        (partition.unchecked, partition.needs_seek) = (Some(position), true);
    }

    /// Notes a record, and says whether it may be handed out.
    pub(super) fn admit(&mut self, partition: i32, record: Position) -> bool {
        let partition = self.partition(partition);
        if let Some(committed) = partition.unchecked {
            // Below the position, the client has already gone back to the log's start.
            partition.needs_seek |= record.epoch != committed.epoch && record.offset >= committed.offset;
            if partition.needs_seek {
                return false;
            }
            partition.unchecked = None;
        }
        if partition.starts.last().is_none_or(|last| last.epoch != record.epoch) {
            partition.starts.retain(|start| start.offset < record.offset);
            partition.starts.push(record);
        }
        true
    }

    /// Whether a record may have replaced one that the last owner had finished. It says so once.
    pub(super) fn ends_inherited(&mut self, partition: i32, record: Position) -> bool {
        self.partition(partition).inherited.take_if(|epoch| *epoch != record.epoch).is_some()
    }

    pub(super) fn note_seek(&mut self, partition: i32) {
        let partition = self.partition(partition);
        (partition.unchecked, partition.needs_seek) = (None, false);
    }

    /// Where a partition must seek to, if it must.
    pub(super) fn wanted_seek(&self, partition: i32) -> Option<Position> {
        self.0.get(partition as usize).filter(|partition| partition.needs_seek)?.unchecked
    }

    /// The epoch to commit with a position: that of the record before it, or else of the first that was seen.
    pub(super) fn at(&self, partition: i32, offset: u64) -> i32 {
        let Some(Partition { starts, unchecked, .. }) = self.0.get(partition as usize) else {
            return UNKNOWN;
        };
        let before = starts.iter().rev().find(|start| start.offset < offset);
        before.or(starts.first()).or(unchecked.as_ref()).map_or(UNKNOWN, |position| position.epoch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64, epoch: i32) -> Position {
        Position { offset, epoch }
    }

    #[test]
    fn a_position_has_the_epoch_of_the_record_before_it() {
        let mut epochs = Epochs::default();
        assert_eq!(epochs.at(2, 5), UNKNOWN);
        assert!([at(5, 1), at(6, 1), at(7, 3)].into_iter().all(|record| epochs.admit(2, record)));
        assert_eq!([5, 6, 7, 8].map(|offset| epochs.at(2, offset)), [1, 1, 1, 3]);
        epochs.admit(2, at(6, 4));
        assert_eq!([6, 7, 8].map(|offset| epochs.at(2, offset)), [1, 4, 4]);
    }

    #[test]
    fn what_the_last_owner_finished_holds_only_within_its_epoch() {
        let mut epochs = Epochs::default();
        epochs.reset(0, Some(at(10, 1)));
        epochs.note_seek(0);
        assert_eq!(
            [at(10, 1), at(50, 2), at(51, 2)].map(|record| epochs.ends_inherited(0, record)),
            [false, true, false]
        );
    }

    #[test]
    fn records_that_may_not_follow_the_committed_position_wait_for_a_seek() {
        for (committed, first, follows) in [
            (at(10, 1), at(10, 1), true),
            (at(10, UNKNOWN), at(10, 2), true),
            (at(10, 1), at(10, 2), false),
            (at(10, 1), at(0, 2), true),
        ] {
            let mut epochs = Epochs::default();
            epochs.reset(0, Some(committed));
            assert_eq!([epochs.admit(0, first), epochs.admit(0, at(11, 1))], [follows; 2]);
            assert_eq!(epochs.wanted_seek(0), (!follows).then_some(committed));
        }
    }
}
