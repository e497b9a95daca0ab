//! Reads one partition of a delay topic, no further than its first message that is not yet due.

use std::{collections::VecDeque, thread};

use anymq_core::{QueueMessage, Result, Token, now_ms};

use crate::{
    consume::member::{Member, RecordQueue},
    delay, mapping,
};

/// The most messages that leave one tier at once.
const BATCH_MESSAGES: usize = 1000;

/// The bytes at which no more messages leave with them.
const BATCH_BYTES: usize = 1 << 20;

/// How long a message that could not be moved on waits for its next try.
const RETRY_MS: u64 = 1000;

/// A message that was read from a tier, and is not acked.
pub(super) struct Delayed {
    pub(super) message: QueueMessage,
    pub(super) token: Token,
    pub(super) tier: usize,
    release_ms: u64,
}

pub(super) struct Tier {
    index: usize,
    queue: RecordQueue,
    /// Any messages that could not be moved on, and then the first that is not yet due.
    waiting: VecDeque<Delayed>,
}

impl Tier {
    /// The calling thread is unparked when the tier gets a record.
    pub(super) fn new(member: &Member<'_>, index: usize) -> Result<Self> {
        let owner = thread::current();
        let queue = member.split_queue(index as i32, move || owner.unpark())?;
        Ok(Self { index, queue, waiting: VecDeque::new() })
    }

    /// When the next message is due to leave, if one was read.
    pub(super) fn next_release_ms(&self) -> Option<u64> {
        self.waiting.front().map(|delayed| delayed.release_ms)
    }

    /// Adds one batch of the messages that are due at `now` to `due`.
    pub(super) fn take_due(&mut self, member: &Member<'_>, now: u64, due: &mut Vec<Delayed>) -> Result<()> {
        self.waiting.retain(|delayed| !delayed.token.lease().is_revoked());
        let mut count = 0;
        let mut bytes = 0;
        while count < BATCH_MESSAGES && bytes < BATCH_BYTES {
            if self.waiting.is_empty() {
                self.read_next(member)?;
            }
            let Some(delayed) = self.waiting.pop_front_if(|delayed| delayed.release_ms <= now) else { break };
            count += 1;
            bytes += delayed.message.body().len();
            due.push(delayed);
        }
        Ok(())
    }

    /// Puts a message that could not be moved on back at the front.
    pub(super) fn retry_later(&mut self, delayed: Delayed) {
        self.waiting.push_front(Delayed { release_ms: now_ms() + RETRY_MS, ..delayed });
    }

    /// Reads the next record into `waiting`, if the client has fetched one.
    fn read_next(&mut self, member: &Member<'_>) -> Result<()> {
        while let Some(outcome) = self.queue.take(1).iter().next() {
            let record = match outcome {
                Ok(record) => record,
                Err(error) => {
                    member.ignore_transient(&error)?;
                    continue;
                }
            };
            let Some(token) = member.offsets().lock().deliver(record) else { continue };
            let message = mapping::from_record(record);
            // A publisher whose clock runs ahead must not hold the tier for longer than its time.
            let entered_ms = record.timestamp_ms().map_or(0, |time| time.min(now_ms()));
            let release_ms = delay::release_ms(&message, self.index, entered_ms);
            self.waiting.push_back(Delayed { message, token, tier: self.index, release_ms });
            break;
        }
        Ok(())
    }
}
