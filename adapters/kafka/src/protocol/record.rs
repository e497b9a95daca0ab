//! A record on its way to librdkafka, which borrows its payload until the delivery report.

#![allow(unsafe_code, reason = "rdkafka always has the client copy a payload")]

use std::{
    ffi::CString,
    mem,
    ptr::{NonNull, null, null_mut},
};

use anymq_core::QueueMessage;
use rdkafka::{
    bindings::{self, rd_kafka_vtype_t::*},
    error::RDKafkaErrorCode as Code,
    producer::{Producer, ProducerContext, ThreadedProducer},
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

/// In place of a partition, it has the client choose one by the key.
const ANY_PARTITION: i32 = -1;

/// What the client carries with a record, and hands back with its report.
pub(crate) struct Carried<T> {
    /// It keeps the payload alive and in its place.
    message: QueueMessage,
    pub(crate) reference: T,
}

/// Its time is the time of sending, since retention acts on it.
pub(crate) struct Record<'a, T> {
    pub(crate) topic: &'a str,
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) headers: Headers,
    /// Only its payload is sent.
    pub(crate) message: QueueMessage,
    pub(crate) reference: T,
}

impl<T: Send + Sync> Record<'_, T> {
    /// Queues the record without blocking. After an error, nothing of it was sent.
    pub(crate) fn enqueue<C>(self, producer: &ThreadedProducer<C>) -> Result<(), Code>
    where
        C: ProducerContext<DeliveryOpaque = Box<Carried<T>>>,
    {
        let topic = CString::new(self.topic).map_err(|_| Code::InvalidTopic)?;
        let carried = Box::new(Carried { message: self.message, reference: self.reference });
        let (payload, payload_length) = raw_parts(carried.message.payload().map(|payload| &payload[..]));
        let (key, key_length) = raw_parts(self.key);
        let carried = Box::into_raw(carried);
        // SAFETY: the client is alive, and each value has the type that its tag asks for. The client copies the topic
        // and the key. It only reads the payload, and only until the report, for which rdkafka takes the box back.
        let outcome = unsafe {
            bindings::rd_kafka_producev(
                producer.client().native_ptr(),
                RD_KAFKA_VTYPE_TOPIC,
                topic.as_ptr(),
                RD_KAFKA_VTYPE_PARTITION,
                self.partition.unwrap_or(ANY_PARTITION),
                RD_KAFKA_VTYPE_VALUE,
                payload,
                payload_length,
                RD_KAFKA_VTYPE_KEY,
                key,
                key_length,
                RD_KAFKA_VTYPE_HEADERS,
                self.headers.0.as_ptr(),
                RD_KAFKA_VTYPE_OPAQUE,
                carried,
                RD_KAFKA_VTYPE_END,
            )
        };
        if outcome != OK {
            // SAFETY: the client has kept nothing, and makes no report.
            drop(unsafe { Box::from_raw(carried) });
            return Err(outcome.into());
        }
        // The client frees them.
        mem::forget(self.headers);
        Ok(())
    }
}

/// The partition that the client chooses for a key, out of so many.
pub(crate) fn partition_for(key: &[u8], partitions: i32) -> usize {
    // SAFETY: the key has this length, and the divisor is not zero. This partitioner uses no topic and no opaque value.
    let partition = unsafe {
        bindings::rd_kafka_msg_partitioner_murmur2(
            null(),
            key.as_ptr().cast(),
            key.len(),
            partitions.max(1),
            null_mut(),
            null_mut(),
        )
    };
    partition as usize
}

/// librdkafka's list of headers. rdkafka's own does not give up its pointer.
pub(crate) struct Headers(NonNull<bindings::rd_kafka_headers_t>);

impl Headers {
    pub(crate) fn with_capacity(capacity: usize) -> Self {
        // SAFETY: it only allocates.
        let list = unsafe { bindings::rd_kafka_headers_new(capacity) };
        Self(NonNull::new(list).expect("librdkafka aborts when it is out of memory"))
    }

    pub(crate) fn push(&mut self, name: &str, value: Option<&[u8]>) {
        let (value, value_length) = raw_parts(value);
        // SAFETY: the list is alive and ours alone. The name and the value have these lengths, and are copied.
        unsafe {
            bindings::rd_kafka_header_add(
                self.0.as_ptr(),
                name.as_ptr().cast(),
                name.len() as isize,
                value.cast(),
                value_length as isize,
            );
        }
    }
}

impl Drop for Headers {
    fn drop(&mut self) {
        // SAFETY: the list is alive and ours alone.
        unsafe { bindings::rd_kafka_headers_destroy(self.0.as_ptr()) }
    }
}

/// Kafka tells a null from empty bytes, and librdkafka does so by the pointer.
fn raw_parts(bytes: Option<&[u8]>) -> (*const u8, usize) {
    bytes.map_or((null(), 0), |bytes| (bytes.as_ptr(), bytes.len()))
}
