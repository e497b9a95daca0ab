//! How the engine should gather publishes into batches, so that few wait in the client behind another.

use anymq_core::{Outbound, QueueMessage, Topic};

use super::destination::{BULK_LOAD, producer_kind};
use crate::{
    connection::{Connection, ProducerKind},
    mapping,
    protocol::record,
};

/// How many batches are in flight at once.
pub(crate) const WINDOW: usize = 4;

/// An idempotent client sends nothing more to a partition that has this many records in flight, and spins until it may.
const RECORDS_IN_FLIGHT: usize = 5;

/// In bulk, the batches in flight get partitions of their own. With less load that would make them too small.
///
/// Batches without keys take different partitions anyway.
pub(crate) fn batch_key(
    connection: &Connection,
    topic: &Topic,
    message: &QueueMessage,
    load: usize,
) -> usize {
    if load >= BULK_LOAD
        && let Some(key) = mapping::key(message)
        && let Some(partitions) = known_partitions(connection, ProducerKind::Bulk, topic)
    {
        return record::partition_for(key, partitions) % WINDOW;
    }
    0
}

/// Whether a batch that followed this one would only wait in the client, and make it spin.
///
/// In bulk, it gains more to have the next one ready.
pub(crate) fn would_hold_up_the_next(connection: &Connection, batch: &Outbound) -> bool {
    let (topic, messages) = (batch.topic(), batch.messages());
    if messages.len() < RECORDS_IN_FLIGHT || batch.load() >= BULK_LOAD {
        return false;
    }
    let kind = producer_kind(&connection.config, topic, messages, batch.load());
    let Some(partitions) = known_partitions(connection, kind, topic) else { return false };
    let shares_partitions = partitions == 1 || messages.iter().any(|message| message.key().is_some());
    shares_partitions && batch.load() >= RECORDS_IN_FLIGHT * partitions as usize
}

/// How many partitions the topic had when the producer of this kind last looked, if it has.
fn known_partitions(connection: &Connection, kind: ProducerKind, topic: &Topic) -> Option<i32> {
    connection.existing_producer(kind)?.topics().last_partitions(connection.config.names.topic(topic))
}
