//! Spreading messages without a key over partitions.

use std::{
    hash::{BuildHasher, RandomState},
    iter,
    sync::atomic::{AtomicUsize, Ordering},
};

/// Goes round a topic's partitions. It starts at a random one, for the sake of programs that send one message.
#[derive(Debug)]
pub struct RoundRobin(AtomicUsize);

impl Default for RoundRobin {
    fn default() -> Self {
        Self((RandomState::new().hash_one(()) as usize).into())
    }
}

impl RoundRobin {
    /// The next of so many partitions.
    pub fn next(&self, partitions: usize) -> usize {
        self.0.fetch_add(1, Ordering::Relaxed) % partitions.max(1)
    }

    /// A partition for each message of a batch, without end. Each gets its share of the
    /// [`load`](crate::Outbound::load) in one run, so that requests are large and a group's members all get work.
    pub fn assign(&self, partitions: usize, load: usize) -> impl Iterator<Item = usize> {
        let run = (load / partitions.max(1)).max(1);
        iter::repeat_with(move || self.next(partitions)).flat_map(move |next| iter::repeat_n(next, run))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_alone_reaches_every_partition_and_one_under_load_few() {
        let shares = |messages, load| {
            let mut shares = [0; 4];
            for partition in RoundRobin::default().assign(4, load).take(messages) {
                shares[partition] += 1;
            }
            shares.sort_unstable();
            shares
        };
        assert_eq!([shares(3, 3), shares(9, 9)], [[0, 1, 1, 1], [2, 2, 2, 3]]);
        assert_eq!([shares(10, 1000), shares(500, 1000)], [[0, 0, 0, 10], [0, 0, 250, 250]]);
    }
}
