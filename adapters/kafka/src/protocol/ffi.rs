//! The calls into librdkafka for which the `rdkafka` crate has no safe form. All of this crate's `unsafe` is here.

use std::{
    borrow::Cow,
    ffi::{CStr, CString},
    ptr::{null, null_mut},
};

use rdkafka::{
    TopicPartitionList, bindings,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    message::BorrowedMessage,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

/// The headers of a record, with a null value as an empty one.
#[allow(unsafe_code, reason = "every safe accessor of rdkafka panics on a name that is not UTF-8")]
pub(crate) fn headers<'a>(record: &'a BorrowedMessage<'_>) -> impl Iterator<Item = (Cow<'a, str>, &'a [u8])> {
    let mut list = null_mut();
    // SAFETY: the record is alive, and owns the list that is written to `list`.
    let has_headers = unsafe { bindings::rd_kafka_message_headers(record.ptr(), &mut list) } == OK;
    (0..).map_while(move |index| {
        let mut name = null();
        let mut value = null();
        let mut size = 0;
        // SAFETY: `list` is read only if it was set. On success `name` is a C string, and `value` is null or has
        // `size` bytes. Both belong to the record, which outlives 'a.
        unsafe {
            let found = has_headers
                && bindings::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size) == OK;
            found.then(|| {
                let bytes =
                    if value.is_null() { &[][..] } else { std::slice::from_raw_parts(value.cast(), size) };
                (CStr::from_ptr(name).to_string_lossy(), bytes)
            })
        }
    })
}

/// Whether the broker has given this client an id as a member of its group.
#[allow(unsafe_code, reason = "rdkafka has no accessor for the member id")]
pub(crate) fn has_member_id<C: ConsumerContext>(consumer: &BaseConsumer<C>) -> bool {
    let client = consumer.client().native_ptr();
    // SAFETY: the client is alive. The id is null or a C string, which is ours to free.
    unsafe {
        let id = bindings::rd_kafka_memberid(client);
        let has_id = !id.is_null() && *id != 0;
        bindings::rd_kafka_mem_free(client, id.cast());
        has_id
    }
}

/// Sends the records of partition `from` to the queue of partition `to`, until the client gives `from` up.
#[allow(unsafe_code, reason = "rdkafka can split a partition's queue off, and cannot join two")]
pub(crate) fn forward_queue<C: ConsumerContext>(client: &BaseConsumer<C>, topic: &str, from: i32, to: i32) {
    let Ok(topic) = CString::new(topic) else { return };
    // SAFETY: the client is alive, and the name is a C string. Each queue is null or a reference of ours, which
    // we give back; a queue that is forwarded holds one of its own to the other.
    unsafe {
        let [from, to] = [from, to].map(|partition| {
            bindings::rd_kafka_queue_get_partition(client.client().native_ptr(), topic.as_ptr(), partition)
        });
        if !from.is_null() && !to.is_null() {
            bindings::rd_kafka_queue_forward(from, to);
        }
        for queue in [from, to].into_iter().filter(|queue| !queue.is_null()) {
            bindings::rd_kafka_queue_destroy(queue);
        }
    }
}

/// The epoch of the leader that stored a record, or -1.
#[allow(unsafe_code, reason = "rdkafka has no accessors for leader epochs")]
pub(crate) fn leader_epoch(record: &BorrowedMessage<'_>) -> i32 {
    // SAFETY: the record is alive.
    unsafe { bindings::rd_kafka_message_leader_epoch(record.ptr()) }
}

/// The leader epoch of the entry at `index`, or -1.
#[allow(unsafe_code, reason = "rdkafka has no accessors for leader epochs")]
pub(crate) fn listed_epoch(list: &TopicPartitionList, index: usize) -> i32 {
    assert!(index < list.count());
    // SAFETY: the list is alive, and has that entry.
    unsafe { bindings::rd_kafka_topic_partition_get_leader_epoch((*list.ptr()).elems.add(index)) }
}

/// Sets the leader epoch of the entry at `index`.
#[allow(unsafe_code, reason = "rdkafka has no accessors for leader epochs")]
pub(crate) fn set_listed_epoch(list: &mut TopicPartitionList, index: usize, epoch: i32) {
    assert!(index < list.count());
    // SAFETY: the list is alive and ours alone, and has that entry.
    unsafe { bindings::rd_kafka_topic_partition_set_leader_epoch((*list.ptr()).elems.add(index), epoch) }
}
