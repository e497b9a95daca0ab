//! The bytes that one consumer's fetched messages may take until they are received.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// For a consumer that is given no limit.
const DEFAULT_BYTES: usize = 32 << 20;

/// More than a consumer ever fetches ahead, and few enough for a semaphore to count.
const MAX_BYTES: usize = 1 << 28;

/// What is larger than the whole room takes all of it, so one message always fits.
pub(super) struct Room {
    free: Arc<Semaphore>,
    bytes: usize,
}

/// A part of the room. Dropping it gives that back.
pub(super) struct Reservation(OwnedSemaphorePermit);

impl Room {
    pub(super) fn new(limit: Option<usize>) -> Self {
        let bytes = limit.unwrap_or(DEFAULT_BYTES).clamp(1, MAX_BYTES);
        Self { free: Arc::new(Semaphore::new(bytes)), bytes }
    }

    /// Waits until so many bytes are free. Those who wait are served in turn.
    pub(super) async fn reserve(&self, bytes: usize) -> Reservation {
        let permit = self.free.clone().acquire_many_owned(bytes.min(self.bytes) as u32).await;
        Reservation(permit.expect("the semaphore is never closed"))
    }

    /// Makes a reservation as large as `bytes`, without waiting. If there is no room for that, it is given back.
    pub(super) fn try_resize(&self, mut reservation: Reservation, bytes: usize) -> Option<Reservation> {
        let (held, wanted) = (reservation.0.num_permits(), bytes.min(self.bytes));
        if wanted <= held {
            return reservation.0.split(wanted).map(Reservation);
        }
        reservation.0.merge(self.free.clone().try_acquire_many_owned((wanted - held) as u32).ok()?);
        Some(reservation)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn reservations_never_exceed_the_room_and_one_of_any_size_fits() {
        let room = Room::new(Some(100));
        let reserve = |bytes| room.reserve(bytes).now_or_never();
        let first = room.try_resize(reserve(90).unwrap(), 60).unwrap();
        let second = room.try_resize(reserve(0).unwrap(), 40).unwrap();
        assert!(reserve(1).is_none() && room.try_resize(second, 41).is_none());
        assert!(reserve(40).is_some() && reserve(1000).is_none());
        drop(first);
        assert!(reserve(1000).is_some());
    }
}
