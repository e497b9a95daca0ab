//! Publishing. The caller's task queues the records, and librdkafka's threads report on them.

mod batch;
mod destination;
mod gathering;

use std::sync::Arc;

use anymq_core::{Confirmations, Error, ErrorKind, Outbound, QueueMessage, Receipts, Topic};

pub(crate) use self::gathering::{WINDOW, batch_key, would_hold_up_the_next};
use crate::{connection::Connection, delay::PARKING_TIER};

pub(crate) async fn publish(connection: &Arc<Connection>, outbound: Outbound) -> Receipts {
    let sending = batch::send(
        connection,
        outbound.topic(),
        outbound.messages(),
        outbound.load(),
        outbound.confirmations(),
        None,
    );
    tokio::time::timeout_at(outbound.deadline(), sending).await.unwrap_or_else(|_| {
        let text = format!(
            "Kafka at {} did not confirm in time, so the message may or may not be stored; check the broker",
            connection.config.address
        );
        outbound.fail(&Error::new(ErrorKind::Timeout, text))
    })
}

/// Publishes for the adapter's own threads. It needs no runtime, and has no deadline but the client's.
pub(crate) async fn send(connection: &Arc<Connection>, topic: &Topic, messages: &[QueueMessage]) -> Receipts {
    batch::send(connection, topic, messages, messages.len(), &Confirmations::default(), None).await
}

/// Puts messages that their topic refuses back among the delayed ones.
pub(crate) async fn park(connection: &Arc<Connection>, topic: &Topic, messages: &[QueueMessage]) -> Receipts {
    batch::send(
        connection,
        topic,
        messages,
        messages.len(),
        &Confirmations::default(),
        Some(PARKING_TIER as i32),
    )
    .await
}
