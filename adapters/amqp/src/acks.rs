//! Acks in any order, as few frames as possible.

use std::collections::VecDeque;

/// The deliveries of one channel that the broker has no ack for.
#[derive(Default)]
pub(crate) struct Acks {
    /// In rising order.
    unfinished: VecDeque<u64>,
    unsent: Vec<u64>,
}

/// One `basic.ack`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ack {
    pub(crate) tag: u64,
    /// Whether it covers every earlier delivery too.
    pub(crate) multiple: bool,
}

impl Acks {
    /// Notes a delivery. Tags must come in rising order.
    pub(crate) fn deliver(&mut self, tag: u64) {
        self.unfinished.push_back(tag);
    }

    /// A tag that is not open is ignored, since the broker would close the channel over it.
    pub(crate) fn finish(&mut self, tag: u64) {
        self.unsent
            .extend(self.unfinished.binary_search(&tag).ok().and_then(|at| self.unfinished.remove(at)));
    }

    pub(crate) fn unfinished(&self) -> Vec<u64> {
        self.unfinished.iter().copied().collect()
    }

    pub(crate) fn unsent(&self) -> usize {
        self.unsent.len()
    }

    /// One ack for all that lies before the oldest unfinished delivery, and one each for the rest.
    pub(crate) fn take(&mut self) -> Vec<Ack> {
        let oldest = self.unfinished.front().copied().unwrap_or(u64::MAX);
        let run =
            self.unsent.iter().filter(|&&tag| tag < oldest).max().map(|&tag| Ack { tag, multiple: true });
        let singles =
            self.unsent.drain(..).filter(|&tag| tag > oldest).map(|tag| Ack { tag, multiple: false });
        run.into_iter().chain(singles).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn acks_in_order_take_one_frame() {
        let mut acks = Acks::default();
        (1..=100).for_each(|tag| acks.deliver(tag));
        (1..=90).chain([90, 500]).for_each(|tag| acks.finish(tag));
        assert_eq!(acks.take(), [Ack { tag: 90, multiple: true }]);
    }

    proptest! {
        #![proptest_config(anymq_core::arbitrary::config())]

        #[test]
        fn the_broker_is_told_exactly_what_was_finished(
            order in Just(Vec::from_iter(1..=24u64)).prop_shuffle(),
            per_flush in 1..8usize,
        ) {
            let mut acks = Acks::default();
            let mut at_broker = BTreeSet::from_iter(order.clone());
            let mut unfinished = at_broker.clone();
            at_broker.iter().for_each(|&tag| acks.deliver(tag));
            for finished in order.chunks(per_flush) {
                finished.iter().for_each(|&tag| acks.finish(tag));
                unfinished.retain(|tag| !finished.contains(tag));
                for ack in acks.take() {
                    prop_assert!(at_broker.remove(&ack.tag));
                    at_broker.retain(|&tag| !ack.multiple || tag > ack.tag);
                }
                prop_assert_eq!(&at_broker, &unfinished);
            }
        }
    }
}
