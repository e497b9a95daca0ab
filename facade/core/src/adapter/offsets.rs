//! Acks in any order, over brokers that store one position per partition.

use std::{collections::VecDeque, hash::Hash};

use foldhash::HashMap;

use crate::backend::{Lease, Token};

/// Turns acks that come in any order into positions that never pass an unacked message.
///
/// `P` names a partition. A position is the next offset to read. Offsets may have gaps. Each assignment has its own
/// [`Lease`], so an ack from an earlier ownership of a partition changes nothing. Memory grows with the unacked
/// messages only.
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
}

impl<P> Partition<P> {
    fn position(&self) -> Option<u64> {
        self.unacked.front().copied().or(self.next)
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
            self.partitions
                .insert(id, Partition { name, lease, unacked: VecDeque::new(), next: None, committed: None });
            id
        });
    }

    /// Stops owning a partition and revokes its tokens. Gives its last position, for a final commit.
    pub fn revoke(&mut self, name: &P) -> Option<u64> {
        self.partitions.remove(&self.leases.remove(name)?)?.position()
    }

    /// The partitions that are owned.
    pub fn assigned(&self) -> impl Iterator<Item = &P> {
        self.leases.keys()
    }

    /// The token for a message that was fetched. `None` means drop it: the partition is not owned, or the offset was
    /// delivered before under this assignment.
    pub fn deliver(&mut self, name: &P, offset: u64) -> Option<Token> {
        let partition = self.partition(name).filter(|partition| partition.next <= Some(offset))?;
        partition.unacked.push_back(offset);
        partition.next = Some(offset + 1);
        Some(partition.lease.token(offset))
    }

    /// Notes that nothing more will be delivered below `next`, as when the broker filtered messages out.
    pub fn skip_to(&mut self, name: &P, next: u64) {
        if let Some(partition) = self.partition(name) {
            partition.next = partition.next.max(Some(next));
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
