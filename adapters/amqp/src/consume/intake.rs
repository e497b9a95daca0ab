//! The way of a delivery into the buffer.

use anymq_core::{Inbound, Lease, now_ms};
use lapin::message::Delivery;

use super::{
    ack_sender::AckSender,
    buffer::{Buffer, Level, Limits},
    prefetch::Prefetch,
};
use crate::mapping;

/// What a consumer shares with its task.
pub(super) struct Intake {
    pub(super) lease: Lease,
    pub(super) acks: AckSender,
    pub(super) buffer: Buffer,
    /// `None` if the prefetch cannot change.
    pub(super) prefetch: Option<Prefetch>,
}

impl Intake {
    pub(super) fn new(first_prefetch: usize, limits: Limits, prefetch: Option<Prefetch>) -> Self {
        Self {
            lease: Lease::new(),
            acks: AckSender::new(first_prefetch),
            buffer: Buffer::new(limits),
            prefetch,
        }
    }

    /// Gives the buffer's level, or `None` if the buffer has dropped the message.
    ///
    /// The tag is tracked first. So no ack comes for an unknown tag, and none covers a message that was dropped.
    pub(super) fn accept(&self, Delivery { delivery_tag, properties, data, .. }: Delivery) -> Option<Level> {
        self.acks.track(delivery_tag);
        let message = mapping::from_native(&properties, data, now_ms());
        let bytes = message.body().len() + message.header_bytes();
        if let Some(prefetch) = &self.prefetch {
            prefetch.note_message(bytes);
        }
        self.buffer.push(Inbound::new(message, self.lease.token(delivery_tag)), bytes)
    }
}
