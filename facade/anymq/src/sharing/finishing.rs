//! Attempts that outlast a hand-over.
//!
//! An unordered group on a log does not wait long for running attempts before a partition moves. So a member says which
//! messages it is still finishing, and the partition's next owner holds those back. It acks one that has succeeded there, and
//! runs one of which it hears no more.

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anymq_core::{QueueMessage, Topic};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::signal::{Lane, Says, Signal};
use crate::{
    context::Context,
    publish::{WhenFull, new_id},
};

/// How often a member says what it is finishing.
pub(crate) const ANNOUNCE_INTERVAL: Duration = Duration::from_millis(250);

/// How long it is believed that another member is running a message, and that one has finished it.
const RUNNING_FOR: Duration = Duration::from_secs(5);
const FINISHED_FOR: Duration = Duration::from_secs(60);

const SEND_TIMEOUT: Duration = Duration::from_secs(3);

/// A header holds only so much.
const MAX_PER_SIGNAL: usize = 200;

/// What an earlier owner has said of a message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Elsewhere {
    Running,
    Finished,
}

#[derive(Default)]
pub(crate) struct Finishing {
    own: Mutex<Own>,
    has_own: Notify,
    /// By digest, each with the time until which it is believed.
    heard: Mutex<HashMap<u64, (Elsewhere, Instant)>>,
    /// Spares most messages the lock and the digest.
    has_heard: AtomicBool,
    /// Cancelled once this member knows what the others are finishing.
    pub(crate) caught_up: CancellationToken,
}

#[derive(Default)]
struct Own {
    running: Vec<u64>,
    /// Those that are still to be reported.
    finished: Vec<u64>,
}

/// The messages of one attempt are announced until this is dropped.
pub(crate) struct Announcement<'a> {
    finishing: &'a Finishing,
    digests: Vec<u64>,
}

impl Announcement<'_> {
    /// Says that the attempt has succeeded, too late for its ack.
    pub(crate) fn finish(self) {
        self.finishing.own.lock().finished.extend(&self.digests);
    }
}

impl Drop for Announcement<'_> {
    fn drop(&mut self) {
        self.finishing.own.lock().running.retain(|digest| !self.digests.contains(digest));
    }
}

impl Finishing {
    pub(crate) fn announce<'m>(&self, messages: impl Iterator<Item = &'m QueueMessage>) -> Announcement<'_> {
        let digests: Vec<_> = messages.map(digest).collect();
        self.own.lock().running.extend(&digests);
        self.has_own.notify_one();
        Announcement { finishing: self, digests }
    }

    /// What was heard of a message. That it is finished is given only once.
    pub(crate) fn look_up(&self, message: &QueueMessage) -> Option<Elsewhere> {
        if !self.has_heard.load(Ordering::Relaxed) {
            return None;
        }
        let digest = digest(message);
        let mut heard = self.heard.lock();
        let now = Instant::now();
        heard.retain(|_, (_, until)| now < *until);
        self.has_heard.store(!heard.is_empty(), Ordering::Relaxed);
        let (state, _) = *heard.get(&digest)?;
        if state == Elsewhere::Finished {
            heard.remove(&digest);
        }
        Some(state)
    }

    /// Takes note of a message of the control topic, if it is about this. A member hears its own, too.
    pub(super) fn hear(&self, message: &QueueMessage) {
        let (digests, state, time) = match Signal::read(message).map(|signal| signal.says) {
            Some(Says::Finishing(digests)) => (digests, Elsewhere::Running, RUNNING_FOR),
            Some(Says::Finished(digests)) => (digests, Elsewhere::Finished, FINISHED_FOR),
            _ => return,
        };
        let mut heard = self.heard.lock();
        let now = Instant::now();
        heard.retain(|_, (_, until)| now < *until);
        heard.extend(digests.into_iter().map(|digest| (digest, (state, now + time))));
        self.has_heard.store(true, Ordering::Relaxed);
    }

    /// Waits until this member has something to announce.
    pub(super) async fn wait_for_own(&self) {
        while self.own.lock().running.is_empty() {
            self.has_own.notified().await;
        }
    }

    pub(super) async fn keep_announcing(&self, cx: &Context, control: &Topic) -> Infallible {
        loop {
            if self.send(cx, control).await {
                sleep(ANNOUNCE_INTERVAL).await;
            } else {
                self.wait_for_own().await;
            }
        }
    }

    /// Says whether there was anything to send. A signal that is lost only has a message run twice.
    pub(super) async fn send(&self, cx: &Context, control: &Topic) -> bool {
        let mut signals = Vec::new();
        {
            let Own { running, finished } = &mut *self.own.lock();
            signals.extend(running.chunks(MAX_PER_SIGNAL).map(|digests| Says::Finishing(digests.to_vec())));
            signals.extend(finished.chunks(MAX_PER_SIGNAL).map(|digests| Says::Finished(digests.to_vec())));
            finished.clear();
        }
        if signals.is_empty() {
            return false;
        }
        let to_message = |says| {
            let carrier = QueueMessage::default().with_message_id(new_id()).with_timestamp_ms(cx.now_ms());
            Signal { lane: Lane::Messages, from: 0, to: None, says }.put_on(carrier)
        };
        let messages = signals.into_iter().map(to_message).collect();
        cx.publisher.send_batch(control, messages, SEND_TIMEOUT, WhenFull::Exceed).await;
        true
    }
}

/// Two messages have the same digest only if one is a copy of the other. It is a stored format.
fn digest(message: &QueueMessage) -> u64 {
    let hash = Sha256::new()
        .chain_update(message.timestamp_ms().unwrap_or(0).to_be_bytes())
        .chain_update((message.body().len() as u64).to_be_bytes())
        .chain_update(message.body())
        .chain_update(message.message_id())
        .finalize();
    hash.iter().take(8).fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signal(says: Says) -> QueueMessage {
        Signal { lane: Lane::Messages, from: 0, to: None, says }.put_on(QueueMessage::default())
    }

    #[test]
    fn the_digest_is_frozen() {
        assert_eq!(
            digest(&QueueMessage::text("x").with_message_id("m").with_timestamp_ms(1)),
            0x7bfe7d14979a313f
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_claim_lapses_and_a_finished_message_is_skipped_once() {
        let (finishing, message) = (Finishing::default(), QueueMessage::text("x"));
        finishing.hear(&signal(Says::Finishing(vec![digest(&message)])));
        assert!(finishing.look_up(&message) == Some(Elsewhere::Running));
        assert!(finishing.look_up(&message.clone().with_message_id("another")).is_none());
        sleep(RUNNING_FOR).await;
        assert!(finishing.look_up(&message).is_none());
        finishing.hear(&signal(Says::Finished(vec![digest(&message)])));
        assert!(
            finishing.look_up(&message) == Some(Elsewhere::Finished) && finishing.look_up(&message).is_none()
        );
    }
}
