//! Keeping an ordered group's order when a member leaves a quorum queue.
//!
//! A quorum queue keeps the messages that were given back in a line of their own, which it delivers first. What a member
//! gives back goes to the end of that line. So if the member has only the head of the line, as after an earlier one with
//! a larger prefetch, the rest would overtake it.
//!
//! Such a member turns the line like a ring before it leaves. It requeues its oldest messages, is sent the next ones, and
//! stops when it holds the end of the line. The broker does not tell the line's length, so it takes one turn to learn that.

use std::{
    collections::VecDeque,
    hash::{DefaultHasher, Hash, Hasher},
    time::Duration,
};

use futures::StreamExt;
use lapin::{Channel, message::Delivery, options::BasicNackOptions};
use tokio::time::timeout;

use super::quorum::REQUEUE_STEP;

/// The longest that the turning may take. It never ends by itself if a message leaves the line meanwhile.
const ROTATION_TIMEOUT: Duration = Duration::from_secs(60);

/// How much of a body tells it from others, together with its length and the message's id.
const BODY_SAMPLE_BYTES: usize = 1024;

/// The deliveries that have come from that line.
pub(super) struct Returned {
    prefetch: usize,
    /// Their tags and fingerprints. `None` once another has come, which shows that the line is empty.
    seen: Option<Vec<(u64, u64)>>,
    /// The tags of the deliveries that came after the last ack.
    unread: Vec<u64>,
}

impl Returned {
    pub(super) fn new(prefetch: usize) -> Self {
        Self { prefetch, seen: Some(Vec::new()), unread: Vec::new() }
    }

    pub(super) fn note(&mut self, delivery: &Delivery) {
        match &mut self.seen {
            Some(seen) if can_rotate(delivery) => seen.push((delivery.delivery_tag, fingerprint(delivery))),
            _ => self.seen = None,
        }
    }

    /// Notes a delivery that came while the member was leaving.
    pub(super) fn note_unread(&mut self, delivery: &Delivery) {
        self.note(delivery);
        self.unread.push(delivery.delivery_tag);
    }

    /// Whether some of the line may still be with the broker.
    pub(super) fn may_have_more(&self) -> bool {
        self.seen.is_some()
    }

    /// Turns the line until `consumer` holds its end. The queue must have messages ready.
    pub(super) async fn rotate(
        self,
        channel: &Channel,
        consumer: &mut lapin::Consumer,
        unacked: &[u64],
    ) -> lapin::Result<()> {
        let mut held = self.seen.unwrap_or_default();
        // The line is empty, or the member stands by. Any other is sent more, even if it has acked all so far.
        if held.is_empty() {
            return Ok(());
        }
        held.retain(|(tag, _)| unacked.binary_search(tag).is_ok() || self.unread.binary_search(tag).is_ok());
        let (tags, line) = held.into_iter().unzip();
        let mut ring = Ring { consumer, prefetch: self.prefetch, tags, line };
        timeout(ROTATION_TIMEOUT, ring.turn(channel)).await.unwrap_or(Ok(()))
    }
}

struct Ring<'a> {
    consumer: &'a mut lapin::Consumer,
    prefetch: usize,
    /// The deliveries that the consumer holds.
    tags: VecDeque<u64>,
    /// The fingerprint of every delivery from the head of the line on. It repeats with each turn.
    line: Vec<u64>,
}

impl Ring<'_> {
    async fn turn(&mut self, channel: &Channel) -> lapin::Result<()> {
        let mut length = None;
        while self.refill().await? {
            length = length.or_else(|| period(&self.line, self.prefetch));
            let to_end = length
                .map_or(usize::MAX, |length| self.line.len().next_multiple_of(length) - self.line.len());
            let step = to_end.min(REQUEUE_STEP).min(self.prefetch);
            let Some(last) = self.tags.drain(..step).next_back() else { break };
            channel.basic_nack(last, BasicNackOptions { multiple: true, requeue: true }).await?;
        }
        Ok(())
    }

    /// Reads until the consumer holds its prefetch. False if a delivery is not from the line, or none will come.
    async fn refill(&mut self) -> lapin::Result<bool> {
        while self.tags.len() < self.prefetch {
            let Some(delivery) = self.consumer.next().await.transpose()?.filter(|next| next.redelivered)
            else {
                return Ok(false);
            };
            self.tags.push_back(delivery.delivery_tag);
            self.line.push(fingerprint(&delivery));
        }
        Ok(true)
    }
}

/// After how many deliveries the first `head` of them have come again.
fn period(line: &[u64], head: usize) -> Option<usize> {
    line.windows(head).skip(head).position(|later| later == &line[..head]).map(|at| at + head)
}

/// A message that can expire might leave the line while it is being turned.
fn can_rotate(delivery: &Delivery) -> bool {
    delivery.redelivered && delivery.properties.expiration().is_none()
}

fn fingerprint(Delivery { properties, data, .. }: &Delivery) -> u64 {
    let mut hasher = DefaultHasher::new();
    let id = properties.message_id().as_ref().map(|id| id.as_str());
    (id, data.len(), &data[..data.len().min(BODY_SAMPLE_BYTES)]).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_that_is_in_the_line_twice_is_not_taken_for_the_next_turn() {
        assert_eq!(period(&[1, 2, 3, 1, 4, 1], 2), None);
        assert_eq!(period(&[1, 2, 3, 1, 4, 1, 2], 2), Some(5));
        assert_eq!(period(&[1, 2, 1, 2], 2), Some(2));
    }
}
