//! Which records of one client were handed out, and which are acked.
//!
//! All of a consumer's threads use this, and none holds its lock while it waits for the broker.

use anymq_core::{
    OffsetTracker, Token,
    adapter::{Committer, Progress},
};
use parking_lot::{Mutex, MutexGuard};

use super::epochs::{Epochs, Position};
use crate::protocol::fetched::Fetched;

#[derive(Default)]
pub(super) struct Offsets {
    state: Mutex<OffsetState>,
    /// The acks since `state` was last locked. Here a handler's task does not contend with the one that takes records.
    acks: Mutex<Vec<Token>>,
    /// The ack that finds `acks` empty asks for a commit here.
    pub(super) committer: Committer,
}

impl Offsets {
    /// The state, with every ack so far.
    pub(super) fn lock(&self) -> MutexGuard<'_, OffsetState> {
        let mut state = self.state.lock();
        let acks = std::mem::take(&mut *self.acks.lock());
        for token in acks {
            state.tracker.ack(&token);
            state.has_acks = true;
        }
        state
    }

    pub(super) fn ack(&self, token: Token) {
        let mut acks = self.acks.lock();
        acks.push(token);
        if acks.len() == 1 {
            self.committer.request();
        }
    }

    pub(super) fn has_acks(&self) -> bool {
        self.lock().has_acks
    }

    /// The progress of every partition that has one.
    pub(super) fn progress(&self) -> Vec<(i32, Progress)> {
        let tracker = &self.lock().tracker;
        tracker.assigned().filter_map(|partition| Some((*partition, tracker.progress(partition)?))).collect()
    }

    /// Puts every partition back to its start, for the next commit, and lets no more records through.
    pub(super) fn rewind(&self) {
        let mut state = self.lock();
        state.is_rewound = true;
        for partition in state.tracker.assigned().copied().collect::<Vec<_>>() {
            state.tracker.revoke(&partition);
            state.tracker.assign(partition);
            state.tracker.resume(&partition, &Progress::at(0));
            state.epochs.reset(partition, None);
        }
    }

    /// Stops tracking these partitions, and revokes their tokens. Gives their last progress.
    pub(super) fn revoke(&self, partitions: &[i32]) -> Vec<(i32, Progress)> {
        let tracker = &mut self.lock().tracker;
        let mut last = Vec::new();
        for partition in partitions {
            last.extend(tracker.progress(partition).map(|progress| (*partition, progress)));
            tracker.revoke(partition);
        }
        last
    }
}

#[derive(Default)]
pub(super) struct OffsetState {
    pub(super) tracker: OffsetTracker<i32>,
    pub(super) epochs: Epochs,
    /// No record is taken from the client meanwhile, since it may belong to an assignment that is ending, or precede a seek.
    pub(super) is_rebalancing: bool,
    is_rewound: bool,
    has_acks: bool,
}

impl OffsetState {
    /// The token for a record, unless its partition is not ours or awaits a seek, or an earlier owner has finished it.
    pub(super) fn deliver(&mut self, record: Fetched<'_>) -> Option<Token> {
        let position = Position { offset: record.offset(), epoch: record.leader_epoch() };
        self.deliver_at(record.partition(), position)
    }

    fn deliver_at(&mut self, partition: i32, position: Position) -> Option<Token> {
        if self.is_rewound || self.awaits_seek(partition) {
            return None;
        }
        let next = self.tracker.next_wanted(&partition);
        // The comparison spares nearly every record a second look-up.
        if next > Some(position.offset) && self.tracker.has_passed(&partition, position.offset) {
            self.start_over(partition, position.offset);
        }
        self.epochs.check_gap(partition, position, next);
        if !self.epochs.admit(partition, position) {
            return None;
        }
        if self.epochs.ends_inherited(partition, position) {
            self.tracker.forget_inherited(&partition);
        }
        self.tracker.deliver(&partition, position.offset)
    }

    /// An offset comes twice only when the log was cut or made anew. It is then another message, so tracking starts over.
    ///
    /// That revokes all tokens, so any unacked records before the cut are fetched again.
    fn start_over(&mut self, partition: i32, cut: u64) {
        let first_unacked = self.tracker.revoke(&partition);
        self.tracker.assign(partition);
        if let Some(offset) = first_unacked.filter(|&offset| offset < cut) {
            self.tracker.resume(&partition, &Progress::at(offset));
            self.epochs.request_seek(partition, offset);
        }
    }

    pub(super) fn awaits_seek(&self, partition: i32) -> bool {
        self.epochs.wanted_seek(partition).is_some()
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    /// It holds the first three records of partition 0 unacked. They are of epoch 1.
    fn holding_three() -> (OffsetState, Vec<Token>) {
        let mut state = OffsetState::default();
        state.tracker.assign(0);
        let tokens = deliver(&mut state, 0..3, 1);
        (state, tokens)
    }

    fn deliver(state: &mut OffsetState, offsets: Range<u64>, epoch: i32) -> Vec<Token> {
        offsets.filter_map(|offset| state.deliver_at(0, Position { offset, epoch })).collect()
    }

    #[test]
    fn records_that_the_client_has_dropped_before_a_cut_are_fetched_again() {
        let (mut state, tokens) = holding_three();
        assert!(deliver(&mut state, 5..8, 2).is_empty());
        assert_eq!(state.epochs.wanted_seek(0), Some(Position { offset: 3, epoch: 1 }));
        assert!(!tokens[0].lease().is_revoked());

        state.epochs.note_seek(0);
        assert_eq!([deliver(&mut state, 3..5, 1).len(), deliver(&mut state, 5..8, 2).len()], [2, 3]);
    }

    #[test]
    fn dropped_records_are_fetched_again_even_if_none_was_taken_before() {
        // A new group's commit has no epoch.
        let mut member = OffsetState::default();
        member.tracker.assign(0);
        member.epochs.reset(0, Some(Position { offset: 2, epoch: -1 }));
        let mut broadcast = OffsetState::default();
        broadcast.tracker.assign(0);
        broadcast.tracker.resume(&0, &Progress::at(2));

        for mut state in [member, broadcast] {
            assert!(deliver(&mut state, 5..8, 1).is_empty());
            assert_eq!(state.epochs.wanted_seek(0).map(|position| position.offset), Some(2));
            state.epochs.note_seek(0);
            assert_eq!([deliver(&mut state, 2..5, 0).len(), deliver(&mut state, 5..8, 1).len()], [3, 3]);
        }
    }

    #[test]
    fn a_true_gap_costs_one_seek_where_an_epoch_begins_and_none_within_one() {
        let (mut state, _) = holding_three();
        assert_eq!(deliver(&mut state, 5..6, 1).len(), 1);
        assert!(deliver(&mut state, 9..10, 2).is_empty());
        state.epochs.note_seek(0);
        assert_eq!([deliver(&mut state, 9..10, 2).len(), deliver(&mut state, 10..11, 3).len()], [1, 1]);
    }

    #[test]
    fn unacked_records_before_a_cut_are_fetched_again() {
        let (mut state, tokens) = holding_three();
        state.tracker.ack(&tokens[0]);
        assert!(deliver(&mut state, 2..4, 2).is_empty());
        assert_eq!(state.epochs.wanted_seek(0), Some(Position { offset: 1, epoch: 1 }));
        assert_eq!(state.tracker.positions(), [(0, 1)]);

        state.epochs.note_seek(0);
        assert_eq!([deliver(&mut state, 1..2, 1).len(), deliver(&mut state, 2..4, 2).len()], [1, 2]);
    }

    #[test]
    fn a_cut_before_the_first_unacked_record_needs_no_seek() {
        let (mut state, tokens) = holding_three();
        tokens[..2].iter().for_each(|token| state.tracker.ack(token));
        assert_eq!(deliver(&mut state, 1..4, 2).len(), 3);
        assert!(tokens[2].lease().is_revoked());
    }
}
