//! A record on its way to librdkafka, which borrows its payload until the delivery report.

#![allow(unsafe_code, reason = "rdkafka keeps its list of headers and its partitioner to itself")]

use std::ptr::{NonNull, null, null_mut};

use anymq_core::QueueMessage;
use rdkafka::bindings;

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

    pub(super) fn as_ptr(&self) -> *mut bindings::rd_kafka_headers_t {
        self.0.as_ptr()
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
pub(super) fn raw_parts(bytes: Option<&[u8]>) -> (*const u8, usize) {
    bytes.map_or((null(), 0), |bytes| (bytes.as_ptr(), bytes.len()))
}
