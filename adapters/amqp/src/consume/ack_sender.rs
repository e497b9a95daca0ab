//! When acks are sent. They wait a moment, so that many share one frame.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use anymq_core::Result;
use futures::future::try_join_all;
use lapin::{Channel, options::BasicAckOptions};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, oneshot},
    time::timeout,
};

use super::acks::AckTracker;
use crate::error;

/// The longest that an ack waits for others.
const LINGER: Duration = Duration::from_millis(2);

/// Any thread may call [`ack`](Self::ack). The consumer's task calls the rest.
pub(super) struct AckSender {
    tracker: Mutex<AckTracker>,
    /// Notified when there is a first ack to send, and when there is a whole batch.
    wake: Notify,
    prefetch: AtomicUsize,
}

impl AckSender {
    pub(super) fn new(prefetch: usize) -> Self {
        Self { tracker: Mutex::default(), wake: Notify::new(), prefetch: prefetch.into() }
    }

    /// How many unacked messages the broker allows.
    pub(super) fn prefetch(&self) -> usize {
        self.prefetch.load(Relaxed)
    }

    pub(super) fn set_prefetch(&self, prefetch: usize) {
        self.prefetch.store(prefetch, Relaxed);
    }

    /// This many acks are sent without waiting, so that the broker's prefetch window never runs dry.
    fn batch_size(&self) -> usize {
        (self.prefetch() / 4).max(1)
    }

    pub(super) fn track(&self, tag: u64) {
        self.tracker.lock().track(tag);
    }

    pub(super) fn ack(&self, tag: u64) {
        let mut tracker = self.tracker.lock();
        tracker.ack(tag);
        if tracker.unsent() == 1 || tracker.unsent() == self.batch_size() {
            self.wake.notify_one();
        }
    }

    /// Acks every delivery so far, whether or not it is finished.
    pub(super) fn ack_all(&self) {
        self.tracker.lock().ack_all();
        self.wake.notify_one();
    }

    pub(super) fn unacked(&self) -> Vec<u64> {
        self.tracker.lock().unacked()
    }

    /// Sends the acks as they come. Once `closed` resolves, it sends the last ones and returns.
    pub(super) async fn run(&self, channel: &Channel, mut closed: oneshot::Receiver<()>) -> Result<()> {
        loop {
            tokio::select! {
                biased;
                _ = &mut closed => return self.send(channel).await,
                () = self.due() => self.send(channel).await?,
            }
        }
    }

    async fn due(&self) {
        self.wait_for_unsent(1).await;
        _ = timeout(LINGER, self.wait_for_unsent(self.batch_size())).await;
    }

    async fn wait_for_unsent(&self, count: usize) {
        while self.tracker.lock().unsent() < count {
            self.wake.notified().await;
        }
    }

    async fn send(&self, channel: &Channel) -> Result<()> {
        let acks = self.tracker.lock().take_unsent();
        let frames =
            acks.iter().map(|ack| channel.basic_ack(ack.tag, BasicAckOptions { multiple: ack.multiple }));
        try_join_all(frames).await.map(drop).map_err(error::interrupted)
    }
}
