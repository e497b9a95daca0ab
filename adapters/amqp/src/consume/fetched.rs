//! Fetching a browser's messages one by one.

use anymq_core::Result;
use futures::{StreamExt, TryStreamExt, stream, stream::BoxStream};
use lapin::{Channel, Queue, message::Delivery, types::ShortString};

use super::{buffer::Level, intake::Intake, quorum};
use crate::error;

/// How much is fetched before it is asked for.
pub(super) const READ_AHEAD: usize = 64;
const READ_AHEAD_BYTES: usize = 8 << 20;

pub(super) struct Fetched {
    /// The messages that the queue had when it was counted, and no later ones.
    deliveries: BoxStream<'static, Result<Delivery>>,
}

impl Fetched {
    pub(super) fn new(channel: Channel, queue: &Queue) -> Self {
        let deliveries = stream::try_unfold((channel, queue.name().clone()), |(channel, name)| async {
            let next =
                channel.basic_get(name.clone(), Default::default()).await.map_err(error::interrupted)?;
            Ok(next.map(|next| (next.delivery, (channel, name))))
        });
        Self { deliveries: deliveries.take(queue.message_count() as usize).fuse().boxed() }
    }

    /// Passes deliveries on until there are no more. Dropping this future loses none.
    pub(super) async fn forward(&mut self, intake: &Intake) -> Result<()> {
        let has_room = |level: Level| level.messages < READ_AHEAD && level.bytes < READ_AHEAD_BYTES;
        while let Some(delivery) = self.deliveries.try_next().await? {
            intake.accept(delivery);
            intake.buffer.wait_for_room(has_room).await;
        }
        intake.buffer.finish();
        Ok(())
    }

    /// Gives the `unacked` deliveries back to a quorum queue.
    pub(super) async fn requeue(
        &mut self,
        channel: &Channel,
        queue: &ShortString,
        mut unacked: Vec<u64>,
    ) -> Result<()> {
        // A requeued message goes behind all that were requeued before. To keep the order, those are fetched and
        // requeued too.
        while let Some(delivery) = self.deliveries.try_next().await? {
            unacked.push(delivery.delivery_tag);
            if !delivery.redelivered {
                break;
            }
        }
        quorum::requeue_in_order(channel, queue, unacked).await
    }
}
