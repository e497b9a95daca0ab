//! A publishing channel per topic, so that a publish which makes the broker close its channel harms no other topic.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anymq_core::Topic;
use lapin::Channel;
use tokio::{sync::Mutex, time::Instant};

use crate::{connection::Link, delay::Wait, names::Route};

/// Beyond this many, idle lanes are closed as others are opened. Each costs the broker a few processes.
const MAX_LANES: usize = 256;

/// Such as the lane to the inbox of a caller who has gone.
const IDLE: Duration = Duration::from_secs(60);

/// An open channel that confirms publishes.
pub(crate) struct Lane {
    pub(crate) link: Arc<Link>,
    pub(crate) channel: Channel,
    pub(crate) route: Route,
    /// When the delay ladder was last prepared for this route, and for how long a wait.
    pub(crate) ladder_ready: Option<(Instant, Wait)>,
}

/// The lock is fair, so batches leave in the order in which they came.
type Slot = Arc<Mutex<Option<Lane>>>;

#[derive(Default)]
pub(crate) struct Lanes(parking_lot::Mutex<HashMap<Topic, (Slot, Instant)>>);

impl Lanes {
    pub(crate) fn slot(&self, topic: &Topic) -> Slot {
        let (mut slots, now) = (self.0.lock(), Instant::now());
        let (slot, used) = slots.entry(topic.clone()).or_insert_with(|| (Slot::default(), now));
        *used = now;
        slot.clone()
    }

    /// Closes the lanes that have long been idle, and the least recently used of any too many.
    pub(crate) fn make_room(&self, channel_max: usize) {
        let mut slots = self.0.lock();
        let is_free = |slot: &Slot| Arc::strong_count(slot) == 1;
        slots.retain(|_, (slot, used)| !is_free(slot) || used.elapsed() < IDLE);
        while slots.len() > MAX_LANES.min(channel_max / 2) {
            let free = slots.iter().filter(|(_, (slot, _))| is_free(slot));
            let Some(oldest) = free.min_by_key(|(_, (_, used))| *used).map(|(topic, _)| topic.clone()) else {
                return;
            };
            slots.remove(&oldest);
        }
    }

    pub(crate) fn clear(&self) {
        self.0.lock().clear();
    }
}
