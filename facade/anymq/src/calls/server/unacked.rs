//! A request's hold on the broker and on the server's memory.

use std::sync::Arc;

use anymq_core::{AttemptGuard, QueueMessage};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::consumer::{AckHandle, weight};

/// What a server may hold, in requests that are unacked and in bytes of those that are not over.
pub(super) struct Capacity {
    requests: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    max_bytes: usize,
}

impl Capacity {
    pub(super) fn new(requests: usize, bytes: usize) -> Self {
        let max_bytes = bytes.min(Semaphore::MAX_PERMITS).min(u32::MAX as usize);
        Self {
            requests: Arc::new(Semaphore::new(requests.min(Semaphore::MAX_PERMITS))),
            bytes: Arc::new(Semaphore::new(max_bytes)),
            max_bytes,
        }
    }

    /// Waits until there is room for a request. Gives for how many, and for how many bytes.
    pub(super) async fn wait_for_room(&self) -> (usize, usize) {
        if self.requests.available_permits() == 0 {
            drop(self.requests.acquire().await);
        }
        (self.requests.available_permits().max(1), self.bytes.available_permits())
    }

    /// How many more messages of up to `max_bytes` each have room.
    pub(super) fn room_for(&self, max_bytes: usize) -> usize {
        self.bytes.available_permits().div_ceil(max_bytes.max(1))
    }

    /// Takes room for a request if there is any now, until the result is dropped.
    pub(super) fn try_reserve(&self, message: &QueueMessage) -> Option<[OwnedSemaphorePermit; 2]> {
        Some([self.requests.clone().try_acquire_owned().ok()?, self.try_take_bytes(message)?])
    }

    /// Holds a request that another server has lent, if its bytes fit. That server still has its place.
    pub(super) fn try_borrow(&self, message: &QueueMessage, ack: AckHandle) -> Option<Unacked> {
        Some(Unacked { bytes: Some(self.try_take_bytes(message)?), ack: Some(ack), ..Unacked::default() })
    }

    fn try_take_bytes(&self, message: &QueueMessage) -> Option<OwnedSemaphorePermit> {
        self.bytes.clone().try_acquire_many_owned(self.weight(message)).ok()
    }

    fn weight(&self, message: &QueueMessage) -> u32 {
        weight(message).min(self.max_bytes) as u32
    }

    /// Waits until there is room for this request. One that is larger than the limit has the server to itself.
    pub(super) async fn hold(&self, message: &QueueMessage, ack: AckHandle) -> Unacked {
        let place = self.requests.clone().acquire_owned().await.ok();
        let bytes = self.bytes.clone().acquire_many_owned(self.weight(message)).await.ok();
        Unacked { ack: Some(ack), place, bytes, ..Unacked::default() }
    }
}

/// The default is for a nested request, which needs no ack and takes no room.
#[derive(Default)]
pub(super) struct Unacked {
    ack: Option<AckHandle>,
    attempt: Option<AttemptGuard>,
    place: Option<OwnedSemaphorePermit>,
    bytes: Option<OwnedSemaphorePermit>,
    is_acked: bool,
}

impl Unacked {
    /// Stops counting the request's bytes. A stream may run for days, and its request is then its handler's to keep or drop.
    pub(super) fn release_bytes(&mut self) {
        self.bytes = None;
    }

    /// Keeps the request from being handed to another server until it is acked or dropped. It is false if the broker wants the
    /// request back already.
    pub(super) fn claim(&mut self) -> bool {
        let Some(ack) = &self.ack else { return true };
        self.attempt = ack.begin_attempt();
        self.attempt.is_some()
    }

    pub(super) fn release_claim(&mut self) {
        self.attempt = None;
    }

    pub(super) fn is_recalled(&self) -> bool {
        self.ack.as_ref().is_some_and(AckHandle::is_recalled)
    }

    /// Whether this server has the only copy.
    pub(super) fn is_acked(&self) -> bool {
        self.is_acked
    }

    /// The request's bytes count until this is dropped.
    pub(super) fn ack(&mut self) {
        if let Some(ack) = self.ack.take() {
            ack.ack();
            self.is_acked = true;
        }
        self.attempt = None;
        self.place = None;
    }
}
