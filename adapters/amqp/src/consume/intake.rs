//! The way of a delivery into the buffer.

use anymq_core::{Inbound, Lease, Topic, now_ms};
use lapin::{message::Delivery, types::ShortString};

use super::{
    ack_sender::AckSender,
    buffer::{Buffer, Level, Limits},
    prefetch::Prefetch,
};
use crate::{mapping, names::Route};

/// What a consumer shares with its task.
pub(super) struct Intake {
    pub(super) lease: Lease,
    pub(super) acks: AckSender,
    pub(super) buffer: Buffer,
    /// `None` if the prefetch cannot change.
    pub(super) prefetch: Option<Prefetch>,
    /// The routing key of a user's topic.
    usual_key: Option<ShortString>,
}

impl Intake {
    pub(super) fn new(first_prefetch: usize, limits: Limits, prefetch: Option<Prefetch>) -> Self {
        Self {
            lease: Lease::new(),
            acks: AckSender::new(first_prefetch),
            buffer: Buffer::new(limits),
            prefetch,
            usual_key: None,
        }
    }

    /// Has messages show their routing key, if the topic is a user's and the key is not that of its route.
    pub(super) fn showing_keys(self, topic: &Topic, route: Route) -> Self {
        Self { usual_key: topic.is_users().then_some(route.key), ..self }
    }

    /// Gives the buffer's level, or `None` if the buffer has dropped the message.
    ///
    /// The tag is tracked first. So no ack comes for an unknown tag, and none covers a message that was dropped.
    pub(super) fn accept(
        &self,
        Delivery { delivery_tag, routing_key, properties, data, .. }: Delivery,
    ) -> Option<Level> {
        self.acks.track(delivery_tag);
        let mut message = mapping::from_native(&properties, data, now_ms());
        if let Some(usual_key) = &self.usual_key {
            message = mapping::with_routing_key(message, &routing_key, usual_key);
        }
        let bytes = message.body().len() + message.header_bytes();
        if let Some(prefetch) = &self.prefetch {
            prefetch.note_message(bytes, || mapping::delivery_count(&properties));
        }
        self.buffer.push(Inbound::new(message, self.lease.token(delivery_tag)), bytes)
    }
}
