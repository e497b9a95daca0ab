//! What a consumer holds on the broker, and how it gives that up.

use std::sync::Arc;

use anymq_core::Result;
use lapin::{Channel, protocol::constants::REPLY_SUCCESS, types::ShortString};

use super::{fetched::Fetched, intake::Intake, own_queue::OwnQueue, pushed::Pushed, quorum};
use crate::{connection::Connection, error};

/// Where a consumer's messages come from.
pub(super) struct Source {
    pub(super) connection: Arc<Connection>,
    /// The channel of the deliveries and of their acks.
    pub(super) channel: Channel,
    pub(super) feed: Feed,
    pub(super) own_queue: Option<OwnQueue>,
    /// Dropping this cancels the consumer that holds a browser's lock.
    pub(super) lock_holder: Option<lapin::Consumer>,
    /// The name of the queue, if it is a quorum queue.
    pub(super) quorum_queue: Option<ShortString>,
}

pub(super) enum Feed {
    Pushed(Box<Pushed>),
    Fetched(Box<Fetched>),
    /// For a browser whose queue refuses fetches: so many messages are pushed.
    Backlog(Box<Pushed>, u32),
}

impl Source {
    /// Passes deliveries on. It ends without an error only when browsing.
    pub(super) async fn forward(&mut self, intake: &Intake) -> Result<()> {
        match &mut self.feed {
            Feed::Pushed(pushed) => pushed.forward(intake).await.map(drop),
            Feed::Fetched(fetched) => fetched.forward(intake).await,
            Feed::Backlog(pushed, count) => pushed.forward_backlog(intake, *count).await,
        }
    }

    /// Closes the channel once the broker has applied the acks that were sent. `unacked` are the other deliveries.
    pub(super) async fn flush_and_close(mut self, unacked: Vec<u64>) -> Result<()> {
        let flushed = self.flush(unacked).await;
        let closed = self.close().await;
        flushed.and(closed)
    }

    /// Waits until the channel can be closed without loss. A consumer that this returns must be kept until it is.
    async fn flush(&mut self, unacked: Vec<u64>) -> Result<Option<lapin::Consumer>> {
        let Some(queue) = &self.quorum_queue else { return Ok(None) };
        match &mut self.feed {
            Feed::Pushed(pushed) | Feed::Backlog(pushed, _) => {
                let joined = pushed.discard_during(quorum::join_again(&self.channel, queue)).await;
                let joined = joined.map_err(error::interrupted)?;
                pushed.keep_order(&unacked).await?;
                Ok(Some(joined))
            }
            Feed::Fetched(fetched) => fetched.requeue(&self.channel, queue, unacked).await.map(|()| None),
        }
    }

    /// Closing the channel requeues the unacked messages and ends the membership in one step. Cancelling the consumer
    /// first would let the next member of an ordered group overtake those messages.
    pub(super) async fn close(mut self) -> Result<()> {
        let close = self.channel.close(REPLY_SUCCESS, "OK".into());
        let closed = match &mut self.feed {
            Feed::Pushed(pushed) | Feed::Backlog(pushed, _) => pushed.discard_during(close).await,
            Feed::Fetched(_) => close.await,
        };
        if let Some(queue) = self.own_queue {
            queue.delete().await;
        }
        drop(self.feed);
        drop(self.lock_holder);
        drop(self.connection);
        closed.map_err(error::interrupted)
    }
}
