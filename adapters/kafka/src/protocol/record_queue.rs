//! Taking fetched records from the client, several at a time.
//!
//! rdkafka takes one at a time. For each it reads the clock twice and locks the partition, which is a quarter of all that it takes to
//! hand a message to a handler.

#![allow(unsafe_code, reason = "rdkafka does not wrap librdkafka's call for a batch of records")]

use std::{
    ffi::{CStr, CString},
    ptr::NonNull,
    sync::Arc,
};

use rdkafka::{
    bindings,
    consumer::{BaseConsumer, Consumer, ConsumerContext, base_consumer::PartitionQueue},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code},
};

use super::fetched::Fetched;

/// The most records in one [`Run`]. More would gain little.
pub(crate) const MAX_RUN: usize = 8;

const NO_WAIT: i32 = 0;

/// A partition's queue of fetched records, split off the client's main one. Taking from it serves no rebalance, and so never blocks.
pub(crate) struct RecordQueue<C: ConsumerContext> {
    /// A reference of our own, since rdkafka keeps its pointer to itself.
    native: NonNull<bindings::rd_kafka_queue_t>,
    /// It keeps the client alive, and the callback set.
    _split: PartitionQueue<C>,
    /// The records of the present run.
    taken: Vec<*mut bindings::rd_kafka_message_t>,
}

// SAFETY: any thread may use a queue of librdkafka's, and the records from it.
unsafe impl<C: ConsumerContext> Send for RecordQueue<C> {}

impl<C: ConsumerContext> RecordQueue<C> {
    /// It calls `wake` when it stops being empty.
    pub(crate) fn split_off(
        client: &Arc<BaseConsumer<C>>,
        topic: &str,
        partition: i32,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Option<Self> {
        let mut split = client.split_partition_queue(topic, partition)?;
        split.set_nonempty_callback(wake);
        let topic = CString::new(topic).ok()?;
        // SAFETY: the client is alive, and the name is a C string.
        let native = unsafe {
            bindings::rd_kafka_queue_get_partition(client.client().native_ptr(), topic.as_ptr(), partition)
        };
        Some(Self { native: NonNull::new(native)?, _split: split, taken: Vec::with_capacity(MAX_RUN) })
    }

    /// Up to `count` of the records and errors that wait. The client takes them all for read, so none may be passed over.
    ///
    /// Two things differ from taking single records. An error about a whole topic or partition is only logged, not returned. And
    /// only a seek moves back the position from which the client goes on after a cooperative rebalance.
    pub(crate) fn take(&mut self, count: usize) -> Run<'_> {
        let (queue, taken) = (self.native.as_ptr(), &mut self.taken);
        // SAFETY: the queue is alive, and no other thread takes from it. `taken` has room for the pointers, and the result says how
        // many were written.
        unsafe {
            let written = bindings::rd_kafka_consume_batch_queue(
                queue,
                NO_WAIT,
                taken.as_mut_ptr(),
                count.min(MAX_RUN),
            );
            taken.set_len(written.max(0) as usize);
        }
        Run(taken)
    }
}

impl<C: ConsumerContext> Drop for RecordQueue<C> {
    fn drop(&mut self) {
        // SAFETY: this reference to the queue is ours, and its client is alive.
        unsafe { bindings::rd_kafka_queue_destroy(self.native.as_ptr()) }
    }
}

/// What was taken at once. Dropping it frees the records.
pub(crate) struct Run<'a>(&'a mut Vec<*mut bindings::rd_kafka_message_t>);

impl Run<'_> {
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = KafkaResult<Fetched<'_>>> {
        // SAFETY: each is a message of librdkafka's, which lives until the run is dropped.
        self.0.iter().map(|&message| unsafe { read(message) })
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        for message in self.0.drain(..) {
            // SAFETY: the message is ours, and nothing borrows it any more.
            unsafe { bindings::rd_kafka_message_destroy(message) }
        }
    }
}

/// librdkafka reports an error as a message too.
///
/// # Safety
///
/// The message must be one that librdkafka has made for a consumer, and that lives for 'a.
unsafe fn read<'a>(message: *const bindings::rd_kafka_message_t) -> KafkaResult<Fetched<'a>> {
    // SAFETY: the message is alive.
    let bindings::rd_kafka_message_t { err, partition, .. } = unsafe { *message };
    match Code::from(err) {
        // SAFETY: it is a fetched record.
        Code::NoError => Ok(unsafe { Fetched::new(message) }),
        Code::PartitionEOF => Err(KafkaError::PartitionEOF(partition)),
        code => {
            // SAFETY: an error has a C string, which lives as long as it does.
            let reason = unsafe { CStr::from_ptr(bindings::rd_kafka_message_errstr(message)) };
            tracing::debug!(error = %code, "{}", reason.to_string_lossy());
            Err(KafkaError::MessageConsumption(code))
        }
    }
}
