//! What a subscriber looks after that the broker would drop without a word: its binding, its exclusive queue, and its idle queue
//! of dead letters.

use std::{convert::Infallible, sync::Arc};

use anymq_core::{Error, ErrorKind, GroupSpec, Result};
use lapin::{
    Channel,
    types::{FieldTable, ShortString},
};
use tokio::time::sleep;

use crate::{
    admin,
    connection::{Connection, exchanges::CHECK_INTERVAL},
    error,
    names::{EXCHANGE, Route},
};

/// After so many checks, a binding to anymq's own exchange is made again too. That costs a write on every node.
const CHECKS_PER_RENEWAL: u64 = 20;

pub(super) struct Upkeep {
    pub(super) spec: GroupSpec,
    pub(super) connection: Arc<Connection>,
    /// The queue and where it is bound, unless that is not anymq's doing.
    pub(super) binding: Option<(ShortString, Route)>,
    /// What to look at in place of that exchange.
    pub(super) witness: Option<ShortString>,
    /// A node that wakes from a pause takes the others for dead, and deletes their exclusive queues from the cluster's records. Their
    /// consumers are not cancelled, and never get another message.
    pub(super) exclusive_queue: Option<(Channel, ShortString)>,
    /// If not, that queue is looked for only at a renewal. A load balancer may still hide a cluster.
    pub(super) may_be_cluster: bool,
    /// A policy's `expires` would delete it, as it has no consumer.
    pub(super) dead_letters: Option<ShortString>,
}

impl Upkeep {
    /// It ends when the exchange or the exclusive queue has gone. What the user may not do is not tried again.
    pub(super) async fn run(mut self) -> Result<Infallible> {
        let mut checks = 0;
        loop {
            sleep(CHECK_INTERVAL).await;
            checks += 1;
            let is_renewal = checks % CHECKS_PER_RENEWAL == 0;
            if is_renewal || self.may_be_cluster {
                match self.find_exclusive_queue().await {
                    Err(error) if error.kind() == ErrorKind::Auth => self.exclusive_queue = None,
                    found => found?,
                }
            }
            match self.keep_bound(is_renewal).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    return Err(error::as_interruption(error));
                }
                Err(error) if error.kind() == ErrorKind::Auth => self.binding = None,
                _ => {}
            }
            if is_renewal
                && self.touch_dead_letters().await.is_err_and(|error| error.kind() == ErrorKind::Auth)
            {
                self.dead_letters = None;
            }
        }
    }

    async fn find_exclusive_queue(&self) -> Result<()> {
        let Some((channel, queue)) = &self.exclusive_queue else { return Ok(()) };
        admin::look_up_queue(channel, queue).await.map(drop).map_err(error::interrupted)
    }

    async fn keep_bound(&self, is_renewal: bool) -> Result<()> {
        let Some((queue, Route { exchange, key, .. })) = &self.binding else { return Ok(()) };
        let seen = &self.connection.seen_exchanges;
        let watched = self.witness.as_ref().unwrap_or(exchange);
        if !seen.is_fresh(watched) {
            if !admin::exchange_exists(&self.connection.open_channel().await?, watched).await? {
                let cause = format!("the exchange {:?} was deleted", exchange.as_str());
                self.spec.report_loss(None, &cause);
                return Err(Error::new(ErrorKind::NotFound, cause));
            }
            seen.insert(watched);
        }
        // Its owner may delete a joined exchange and make it again between two checks.
        if is_renewal || exchange.as_str() != EXCHANGE {
            let channel = self.connection.open_channel().await?;
            let bound = channel.queue_bind(
                queue.clone(),
                exchange.clone(),
                key.clone(),
                Default::default(),
                FieldTable::default(),
            );
            bound.await.map_err(error::interrupted)?;
        }
        Ok(())
    }

    async fn touch_dead_letters(&self) -> Result<()> {
        let Some(queue) = &self.dead_letters else { return Ok(()) };
        let channel = self.connection.open_channel().await?;
        admin::look_up_queue(&channel, queue).await.map(drop).map_err(error::failed)
    }
}
