//! Acks in any order, over brokers that store one position per partition.

use std::{collections::VecDeque, hash::Hash, ops::Range};

use foldhash::HashMap;

use super::progress::Progress;
use crate::backend::{Lease, Token};

/// Turns acks that come in any order into positions that never pass an unacked message.
///
/// `P` names a partition. A position is the next offset to read. Offsets may have gaps. Each assignment has its own
/// [`Lease`], so an ack from an earlier ownership of a partition changes nothing. Memory grows with the unacked
/// messages only.
///
/// To hand a partition over, [`recall`](Self::recall) it, wait until it [`is_idle`](Self::is_idle), store its
/// [`progress`](Self::progress) and [`revoke`](Self::revoke) it. The next owner gives that progress to
/// [`resume`](Self::resume).
#[derive(Debug)]
pub struct OffsetTracker<P> {
    leases: HashMap<P, u64>,
    partitions: HashMap<u64, Partition<P>>,
}

#[derive(Debug)]
struct Partition<P> {
    name: P,
    lease: Lease,
    /// In rising order. Most acks are for the first, or near it.
    unacked: VecDeque<u64>,
    /// One past the last offset that was delivered or skipped.
    next: Option<u64>,
    committed: Option<u64>,
    /// What an earlier owner has finished, in rising order. Each range ends after `next`.
    inherited: VecDeque<Range<u64>>,
}

impl<P> Partition<P> {
    fn position(&self) -> Option<u64> {
        self.unacked.front().copied().or_else(|| self.next_wanted())
    }

    fn next_wanted(&self) -> Option<u64> {
        let next = self.next?;
        Some(self.inherited.front().filter(|range| range.contains(&next)).map_or(next, |range| range.end))
    }

    fn advance(&mut self, next: u64) {
        self.next = self.next.max(Some(next));
        while self.inherited.pop_front_if(|range| Some(range.end) <= self.next).is_some() {}
    }

    fn progress(&self) -> Option<Progress> {
        let mut progress = Progress::at(self.position()?);
        let stops = self.unacked.iter().copied().skip(1).chain(self.next);
        for (unacked, stop) in self.unacked.iter().zip(stops) {
            progress.add_finished(unacked + 1..stop);
        }
        for range in &self.inherited {
            progress.add_finished(range.clone());
        }
        Some(progress)
    }
}

impl<P> Drop for Partition<P> {
    fn drop(&mut self) {
        self.lease.revoke();
    }
}

impl<P> Default for OffsetTracker<P> {
    fn default() -> Self {
        Self { leases: HashMap::default(), partitions: HashMap::default() }
    }
}

impl<P: Clone + Eq + Hash> OffsetTracker<P> {
    /// Starts to own a partition. Owning it already changes nothing.
    pub fn assign(&mut self, name: P) {
        self.leases.entry(name.clone()).or_insert_with(|| {
            let lease = Lease::new();
            let id = lease.id();
            let (unacked, inherited) = (VecDeque::new(), VecDeque::new());
            self.partitions
                .insert(id, Partition { name, lease, unacked, next: None, committed: None, inherited });
            id
        });
    }

    /// Goes on where an earlier owner stopped: what that one has finished is not delivered, and stays in the
    /// [`progress`](Self::progress). Call it right after [`assign`](Self::assign), with a progress that
    /// [`is_valid`](Progress::is_valid). Later it changes nothing.
    pub fn resume(&mut self, name: &P, progress: &Progress) {
        if let Some(partition) = self.partition(name).filter(|partition| partition.next.is_none()) {
            partition.next = Some(progress.position());
            partition.committed = Some(progress.position());
            partition.inherited = progress.finished().iter().cloned().collect();
        }
    }

    /// Delivers from here on what an earlier owner has finished, as when other messages may have taken those offsets.
    pub fn forget_inherited(&mut self, name: &P) {
        if let Some(partition) = self.partition(name) {
            partition.inherited.clear();
        }
    }

    /// Asks for a partition's messages back, as [`Lease::recall`] does. Acks still count.
    pub fn recall(&self, name: &P) {
        if let Some(partition) = self.get(name) {
            partition.lease.recall();
        }
    }

    /// Whether no attempt is running at a partition's messages. Those that are merely unacked do not count.
    pub fn is_idle(&self, name: &P) -> bool {
        self.get(name).is_none_or(|partition| partition.lease.is_idle())
    }

    /// Stops owning a partition and revokes its tokens. Gives its last position, for a final commit.
    pub fn revoke(&mut self, name: &P) -> Option<u64> {
        self.partitions.remove(&self.leases.remove(name)?)?.position()
    }

    /// The partitions that are owned.
    pub fn assigned(&self) -> impl Iterator<Item = &P> {
        self.leases.keys()
    }

    /// The token for a message that was fetched. `None` means drop it: the partition is not owned, the offset was
    /// delivered before under this assignment, or an earlier owner has finished it. That can move the position.
    pub fn deliver(&mut self, name: &P, offset: u64) -> Option<Token> {
        let partition = self.partition(name).filter(|partition| partition.next <= Some(offset))?;
        partition.advance(offset);
        let is_finished = partition.inherited.front().is_some_and(|range| range.contains(&offset));
        partition.advance(offset + 1);
        if is_finished {
            return None;
        }
        partition.unacked.push_back(offset);
        Some(partition.lease.token(offset))
    }

    /// Whether this assignment is past an offset already. A broker that sends it all the same has lost the log's tail.
    pub fn has_passed(&self, name: &P, offset: u64) -> bool {
        self.get(name).is_some_and(|partition| partition.next > Some(offset))
    }

    /// The offset to fetch next, which lies beyond any that an earlier owner has finished just there.
    pub fn next_wanted(&self, name: &P) -> Option<u64> {
        self.get(name)?.next_wanted()
    }

    /// Notes that nothing more will be delivered below `next`, as when the broker filtered messages out.
    pub fn skip_to(&mut self, name: &P, next: u64) {
        if let Some(partition) = self.partition(name) {
            partition.advance(next);
        }
    }

    /// Spends a token. One from a revoked assignment is ignored.
    pub fn ack(&mut self, token: &Token) {
        if let Some(Partition { unacked, .. }) = self.partitions.get_mut(&token.lease().id())
            && unacked.pop_front_if(|first| *first == token.position()).is_none()
            && let Ok(at) = unacked.binary_search(&token.position())
        {
            unacked.remove(at);
        }
    }

    /// How many delivered messages are not acked.
    pub fn unacked(&self) -> usize {
        self.partitions.values().map(|partition| partition.unacked.len()).sum()
    }

    /// The position of every owned partition that has one.
    pub fn positions(&self) -> Vec<(P, u64)> {
        self.select(|_| true)
    }

    /// A partition's position with the offsets that are finished beyond it: those that were acked or skipped, and gaps.
    pub fn progress(&self, name: &P) -> Option<Progress> {
        self.get(name)?.progress()
    }

    /// The positions that have moved since [`mark_committed`](Self::mark_committed).
    pub fn uncommitted(&self) -> Vec<(P, u64)> {
        self.select(|partition| partition.position() > partition.committed)
    }

    /// Notes that the broker has this position.
    pub fn mark_committed(&mut self, name: &P, position: u64) {
        if let Some(partition) = self.partition(name) {
            partition.committed = partition.committed.max(Some(position));
        }
    }

    fn select(&self, wanted: impl Fn(&Partition<P>) -> bool) -> Vec<(P, u64)> {
        let partitions = self.partitions.values().filter(|partition| wanted(partition));
        partitions.filter_map(|partition| Some((partition.name.clone(), partition.position()?))).collect()
    }

    fn get(&self, name: &P) -> Option<&Partition<P>> {
        self.partitions.get(self.leases.get(name)?)
    }

    fn partition(&mut self, name: &P) -> Option<&mut Partition<P>> {
        self.partitions.get_mut(self.leases.get(name)?)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*, sample::Index};

    use super::*;

    #[test]
    fn a_stuck_message_holds_the_position_and_gaps_do_not() {
        let mut tracker = OffsetTracker::default();
        tracker.assign(0);
        let [first, second, third] = [3, 4, 9].map(|offset| tracker.deliver(&0, offset).unwrap());
        tracker.ack(&third);
        tracker.ack(&second);
        assert_eq!(tracker.uncommitted(), [(0, 3)]);
        tracker.mark_committed(&0, 3);
        assert_eq!(tracker.uncommitted(), []);
        tracker.ack(&first);
        assert_eq!(tracker.uncommitted(), [(0, 10)]);
        assert!(tracker.deliver(&0, 9).is_none() && tracker.deliver(&1, 0).is_none());
        tracker.skip_to(&0, 20);
        assert_eq!(tracker.revoke(&0), Some(20));
        assert!(first.lease().is_revoked());
    }

    #[test]
    fn a_recalled_partition_waits_for_attempts_and_not_for_unacked_messages() {
        let mut tracker = OffsetTracker::default();
        tracker.assign(0);
        let [running, waiting] = [0, 1].map(|offset| tracker.deliver(&0, offset).unwrap());
        let attempt = running.lease().begin_attempt();
        tracker.recall(&0);
        assert!(!tracker.is_idle(&0) && waiting.lease().begin_attempt().is_none());
        tracker.ack(&running);
        drop(attempt);
        assert!(tracker.is_idle(&0));
        assert_eq!(tracker.revoke(&0), Some(1));
    }

    #[test]
    fn the_position_leaps_over_what_an_earlier_owner_has_finished() {
        let mut earlier = Progress::at(3);
        earlier.add_finished(4..1000);
        let mut tracker = OffsetTracker::default();
        tracker.assign(0);
        tracker.resume(&0, &earlier);
        let stuck = tracker.deliver(&0, 3).unwrap();
        assert_eq!((tracker.next_wanted(&0), tracker.progress(&0)), (Some(1000), Some(earlier)));
        tracker.ack(&stuck);
        assert_eq!(tracker.uncommitted(), [(0, 1000)]);
        assert!(!tracker.has_passed(&0, 4) && tracker.deliver(&0, 4).is_none() && tracker.has_passed(&0, 4));
    }

    #[derive(Clone, Debug)]
    enum OwnerStep {
        Fetch,
        Leap,
        Ack(Index),
        HandOver,
    }

    fn owner_step() -> impl Strategy<Value = OwnerStep> {
        prop_oneof![
            8 => Just(OwnerStep::Fetch),
            1 => Just(OwnerStep::Leap),
            5 => any::<Index>().prop_map(OwnerStep::Ack),
            1 => Just(OwnerStep::HandOver),
        ]
    }

    #[derive(Clone, Debug)]
    enum Step {
        Fetch { partition: usize },
        Ack(Index),
        Commit,
        Rebalance { partition: usize, commits: bool },
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            5 => (0..2usize).prop_map(|partition| Step::Fetch { partition }),
            5 => any::<Index>().prop_map(Step::Ack),
            2 => Just(Step::Commit),
            1 => (0..2usize, any::<bool>()).prop_map(|(partition, commits)| Step::Rebalance { partition, commits }),
        ]
    }

    proptest! {
        #![proptest_config(crate::arbitrary::config())]

        /// One partition goes from owner to owner. Where the stored progress may be cut short, repeats are allowed.
        #[test]
        fn hand_overs_skip_nothing_that_is_unacked_and_repeat_nothing_that_fits(
            log in proptest::collection::btree_set(0..200u64, 1..120),
            steps in vec(owner_step(), 0..400),
            max_bytes in prop_oneof![Just(usize::MAX), 0..12usize],
        ) {
            let mut tracker = OffsetTracker::default();
            tracker.assign(0);
            let (mut cursor, mut acked, mut held) = (0, BTreeSet::new(), Vec::new());
            let read_the_rest = vec![OwnerStep::Fetch; log.len()];
            for step in steps.into_iter().chain(read_the_rest) {
                match step {
                    OwnerStep::Fetch => {
                        let Some(&offset) = log.range(cursor..).next() else { continue };
                        let token = tracker.deliver(&0, offset);
                        prop_assert!(token.is_some() || acked.contains(&offset));
                        prop_assert!(token.is_none() || !acked.contains(&offset) || max_bytes < usize::MAX);
                        held.extend(token);
                        cursor = offset + 1;
                    }
                    OwnerStep::Leap => {
                        cursor = tracker.next_wanted(&0).unwrap_or(cursor);
                        tracker.skip_to(&0, cursor);
                    }
                    OwnerStep::Ack(_) if held.is_empty() => {}
                    OwnerStep::Ack(index) => {
                        let token: Token = held.swap_remove(index.index(held.len()));
                        tracker.ack(&token);
                        acked.insert(token.position());
                    }
                    OwnerStep::HandOver => {
                        let Some(progress) = tracker.progress(&0) else { continue };
                        prop_assert_eq!(tracker.revoke(&0), Some(progress.position()));
                        prop_assert!(log.range(..progress.position()).all(|offset| acked.contains(offset)));
                        tracker.assign(0);
                        tracker.resume(&0, &Progress::from_bytes(&progress.to_bytes(max_bytes)).unwrap());
                        cursor = progress.position();
                        held.clear();
                    }
                }
            }
            acked.extend(held.iter().map(Token::position));
            prop_assert_eq!(acked, log);
        }

        /// Both partitions hold the offsets in `log`. Tokens from revoked assignments are acked too.
        #[test]
        fn a_commit_never_passes_unfinished_work_and_never_moves_back(
            log in proptest::collection::btree_set(0..200u64, 1..60),
            steps in vec(step(), 0..200),
        ) {
            let mut tracker = OffsetTracker::default();
            let (mut committed, mut cursor) = ([0; 2], [0; 2]);
            let mut finished = [BTreeSet::new(), BTreeSet::new()];
            let mut held: Vec<(usize, Token)> = Vec::new();
            (0..2).for_each(|partition| tracker.assign(partition));
            for step in steps {
                let mut commits = Vec::new();
                match step {
                    Step::Fetch { partition } => {
                        if let Some(&offset) = log.range(cursor[partition]..).next() {
                            held.push((partition, tracker.deliver(&partition, offset).unwrap()));
                            cursor[partition] = offset + 1;
                        }
                    }
                    Step::Ack(_) if held.is_empty() => {}
                    Step::Ack(index) => {
                        let (partition, token) = held.swap_remove(index.index(held.len()));
                        tracker.ack(&token);
                        if !token.lease().is_revoked() {
                            finished[partition].insert(token.position());
                        }
                    }
                    Step::Commit => commits = tracker.uncommitted(),
                    Step::Rebalance { partition, commits: in_time } => {
                        let last = tracker.revoke(&partition).filter(|_| in_time);
                        commits.extend(last.map(|position| (partition, position)));
                        cursor[partition] = last.unwrap_or(committed[partition]);
                        tracker.assign(partition);
                    }
                }
                for (partition, position) in commits {
                    prop_assert!(position >= committed[partition]);
                    prop_assert!(log.range(..position).all(|offset| finished[partition].contains(offset)));
                    committed[partition] = position;
                    tracker.mark_committed(&partition, position);
                }
            }
            held.iter().for_each(|(_, token)| tracker.ack(token));
            prop_assert_eq!(tracker.unacked(), 0);
            for (partition, position) in tracker.positions() {
                prop_assert_eq!(position, cursor[partition]);
            }
        }
    }
}
