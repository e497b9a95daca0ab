//! How many messages the broker may send to each partition's consumer.
//!
//! The messages that are permitted or buffered follow the engine's window, and the engine holds at most as many again.
//! Permits cannot be taken back, so a window that falls takes effect as they are used up.

use anymq_core::GroupSpec;

/// More permits than this make nothing faster.
const MAX_PERMITS: usize = 1000;

pub(super) struct Permits {
    window: usize,
    buffer_bytes: usize,
    /// About the largest of the recent messages.
    message_bytes: usize,
    /// Per partition, the permits that were given less the messages that were handed out. A batch can take it below
    /// zero, since the broker sends one whole for a single permit.
    open: Vec<i64>,
}

impl Permits {
    pub(super) fn new(spec: &GroupSpec, partitions: usize) -> Self {
        let buffer_bytes = spec.buffer_bytes().unwrap_or(usize::MAX);
        Self { window: spec.window(), buffer_bytes, message_bytes: 0, open: vec![0; partitions] }
    }

    /// Says whether the window has grown.
    pub(super) fn set_window(&mut self, window: usize) -> bool {
        window > std::mem::replace(&mut self.window, window)
    }

    /// Notes a message that was handed out.
    pub(super) fn note_message(&mut self, partition: usize, bytes: usize) {
        self.spend(partition, 1);
        self.message_bytes = bytes.max(self.message_bytes - self.message_bytes / 16);
    }

    pub(super) fn spend(&mut self, partition: usize, permits: u32) {
        self.open[partition] -= i64::from(permits);
    }

    /// Notes that a partition has a new consumer, which has no permits.
    pub(super) fn reset(&mut self, partition: usize) {
        self.open[partition] = 0;
    }

    /// The partitions that have used half of their share, each with the permits that it must be given now.
    pub(super) fn renew(&mut self) -> impl Iterator<Item = (usize, u32)> {
        let share = self.share();
        let low = self.open.iter_mut().enumerate().filter(move |(_, open)| share > 0 && **open <= share / 2);
        low.map(move |(partition, open)| {
            let permits = (share - *open).min(i32::MAX.into());
            *open += permits;
            (partition, permits as u32)
        })
    }

    /// At least one, unless the engine has paused. Half of the buffer is left for messages that turn out larger.
    fn share(&self) -> i64 {
        let fitting = (self.buffer_bytes / 2 / self.message_bytes.max(1)).max(1);
        self.window.min(fitting).min(MAX_PERMITS).div_ceil(self.open.len()) as i64
    }
}

#[cfg(test)]
mod tests {
    use anymq_core::Topic;

    use super::*;

    fn permits(window: usize, partitions: usize) -> Permits {
        let spec = GroupSpec::broadcast(Topic::new("t").unwrap());
        Permits::new(&spec.with_window(window).with_buffer_bytes(32 << 20), partitions)
    }

    fn renewed(permits: &mut Permits) -> Vec<(usize, u32)> {
        permits.renew().collect()
    }

    #[test]
    fn every_partition_has_a_permit_but_in_a_pause() {
        let mut permits = permits(2, 3);
        assert_eq!(renewed(&mut permits), [(0, 1), (1, 1), (2, 1)]);
        permits.set_window(0);
        permits.note_message(1, 10);
        assert_eq!(renewed(&mut permits), []);
        permits.set_window(2);
        assert_eq!(renewed(&mut permits), [(1, 1)]);
    }

    #[test]
    fn a_batch_is_paid_for_and_large_messages_get_fewer_permits() {
        let mut permits = permits(100, 1);
        assert_eq!(renewed(&mut permits), [(0, 100)]);
        permits.spend(0, 130);
        assert_eq!(renewed(&mut permits), [(0, 130)]);
        for _ in 0..100 {
            permits.note_message(0, 800_000);
        }
        assert_eq!(renewed(&mut permits), [(0, 20)]);
    }
}
