//! Leaving a quorum queue without losing acks or order.
//!
//! A channel that has 32 requests open at a quorum queue sets further ones aside, in no order, and forgets them if it
//! is closed. Acks and nacks have no answer to wait for. A request that has one, and that passes through the queue's
//! log behind them, shows that they are through.

use std::time::Duration;

use anymq_core::Result;
use futures::TryStreamExt;
use lapin::{
    options::{BasicNackOptions, QueueDeclareOptions},
    types::{FieldTable, ShortString},
};
use tokio::time::{Instant, sleep};

use crate::{consumer::Source, error};

/// Each fetched message takes a request to give back.
const REWIND_STEP: usize = 16;

/// Messages that expire meanwhile never come back, so the wait for them has an end.
const REWIND_PATIENCE: Duration = Duration::from_secs(2);

/// How a quorum queue is being read.
pub(crate) enum Reader {
    Member(ShortString),
    Browser(ShortString),
}

impl Reader {
    /// Readies the channel for closing. What this returns must be kept until it is closed.
    pub(crate) async fn settle(self, source: &mut Source, held: Vec<u64>) -> Result<Option<lapin::Consumer>> {
        match self {
            Self::Browser(queue) => rewind(source, queue, held).await.map(|()| None),
            // Joining once more is such a request, and unlike a fetch it works with a single active consumer.
            Self::Member(queue) => {
                let channel = &source.channel;
                channel.basic_qos(1, Default::default()).await.map_err(error::interrupted)?;
                let joined = channel.basic_consume(
                    queue,
                    "anymq-leaving".into(),
                    Default::default(),
                    FieldTable::default(),
                );
                joined.await.map(Some).map_err(error::interrupted)
            }
        }
    }
}

/// Gives the `held` deliveries back in order. Closing the channel would shuffle them.
async fn rewind(source: &mut Source, queue: ShortString, mut held: Vec<u64>) -> Result<()> {
    // What is given back goes behind all that was given back before, so that must go round too.
    while let Some(delivery) = source.deliveries.try_next().await? {
        held.push(delivery.delivery_tag);
        if !delivery.redelivered {
            break;
        }
    }
    let channel = &source.channel;
    let rewound = async {
        // Once this is answered, the acks are through.
        held.extend(
            channel.basic_get(queue.clone(), Default::default()).await?.map(|next| next.delivery_tag),
        );
        let ready = async || {
            let options = QueueDeclareOptions::default().passive();
            let found = channel.queue_declare(queue.clone(), options, FieldTable::default()).await;
            found.map(|found| found.message_count() as usize)
        };
        for step in held.chunks(REWIND_STEP) {
            let (wanted, deadline) = (ready().await? + step.len(), Instant::now() + REWIND_PATIENCE);
            channel
                .basic_nack(step[step.len() - 1], BasicNackOptions { multiple: true, requeue: true })
                .await?;
            while ready().await? < wanted && Instant::now() < deadline {
                sleep(Duration::from_millis(1)).await;
            }
        }
        Ok(())
    };
    rewound.await.map_err(error::interrupted)
}
