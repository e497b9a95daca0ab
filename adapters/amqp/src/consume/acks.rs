//! Turns acks that come in any order into as few frames as possible.

use std::collections::VecDeque;

/// The delivery tags of one channel for which the broker has no ack yet.
#[derive(Default)]
pub(super) struct AckTracker {
    /// Delivered and not acked, in rising order.
    unacked: VecDeque<u64>,
    /// Acked, and not yet sent to the broker.
    unsent: Vec<u64>,
}

/// One `basic.ack`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ack {
    pub(super) tag: u64,
    /// Whether it covers every earlier delivery too.
    pub(super) multiple: bool,
}

impl AckTracker {
    /// Notes a delivery. Tags must come in rising order.
    pub(super) fn track(&mut self, tag: u64) {
        self.unacked.push_back(tag);
    }

    /// A tag that is unknown or acked already is ignored, since the broker would close the channel over it.
    pub(super) fn ack(&mut self, tag: u64) {
        if let Ok(index) = self.unacked.binary_search(&tag) {
            self.unacked.remove(index);
            self.unsent.push(tag);
        }
    }

    pub(super) fn ack_all(&mut self) {
        self.unsent.extend(self.unacked.drain(..));
    }

    pub(super) fn unacked(&self) -> Vec<u64> {
        self.unacked.iter().copied().collect()
    }

    pub(super) fn unsent(&self) -> usize {
        self.unsent.len()
    }

    /// One ack for all that lies before the oldest unacked delivery, and one each for the rest.
    pub(super) fn take_unsent(&mut self) -> Vec<Ack> {
        let oldest = self.unacked.front().copied().unwrap_or(u64::MAX);
        let mut acks = Vec::new();
        if let Some(&tag) = self.unsent.iter().filter(|&&tag| tag < oldest).max() {
            acks.push(Ack { tag, multiple: true });
        }
        for tag in self.unsent.drain(..) {
            if tag > oldest {
                acks.push(Ack { tag, multiple: false });
            }
        }
        acks
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn acks_in_order_take_one_frame() {
        let mut acks = AckTracker::default();
        for tag in 1..=100 {
            acks.track(tag);
        }
        for tag in (1..=90).chain([90, 500]) {
            acks.ack(tag);
        }
        assert_eq!(acks.take_unsent(), [Ack { tag: 90, multiple: true }]);
    }

    proptest! {
        #![proptest_config(anymq_core::arbitrary::config())]

        #[test]
        fn the_broker_is_told_exactly_what_was_finished(
            order in Just(Vec::from_iter(1..=24u64)).prop_shuffle(),
            per_flush in 1..8usize,
        ) {
            let mut acks = AckTracker::default();
            let mut at_broker = BTreeSet::from_iter(order.clone());
            let mut unfinished = at_broker.clone();
            for &tag in &at_broker {
                acks.track(tag);
            }
            for finished in order.chunks(per_flush) {
                for &tag in finished {
                    acks.ack(tag);
                }
                unfinished.retain(|tag| !finished.contains(tag));
                for ack in acks.take_unsent() {
                    prop_assert!(at_broker.remove(&ack.tag));
                    at_broker.retain(|&tag| !ack.multiple || tag > ack.tag);
                }
                prop_assert_eq!(&at_broker, &unfinished);
            }
        }
    }
}
