//! The calls into librdkafka for which the `rdkafka` crate has no safe form.

use std::{ffi::CString, marker::PhantomData, ptr::null_mut, time::Duration};

use anymq_core::{Error, ErrorKind, Result};
use rdkafka::{
    ClientContext, TopicPartitionList,
    bindings::{
        self,
        rd_kafka_AclOperation_t::{
            RD_KAFKA_ACL_OPERATION_READ as READ, RD_KAFKA_ACL_OPERATION_WRITE as WRITE,
        },
        rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS as DESCRIBE_TOPICS,
    },
    client::{Client, OAuthToken},
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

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

/// Gives a client the token for its next logins.
#[allow(unsafe_code, reason = "rdkafka sets a token only from within a poll")]
pub(crate) fn set_token(client: &Client<impl ClientContext>, token: &OAuthToken) -> Result<()> {
    let refused =
        || Error::new(ErrorKind::Auth, "the token for Kafka is malformed or has expired; check its source");
    let text = CString::new(token.token.as_str()).map_err(|_| refused())?;
    let principal = CString::new(token.principal_name.as_str()).map_err(|_| refused())?;
    let mut why = [0; 256];
    // SAFETY: the client is alive, both texts are C strings that it copies, and `why` has the size that is given.
    let outcome = unsafe {
        bindings::rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            text.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            null_mut(),
            0,
            why.as_mut_ptr(),
            why.len(),
        )
    };
    if outcome == OK { Ok(()) } else { Err(refused()) }
}

/// Tells a client that there is no token for it. It reports that as an error, and asks again in 10 s.
#[allow(unsafe_code, reason = "rdkafka does this only from within a poll")]
pub(crate) fn fail_token(client: &Client<impl ClientContext>, why: &Error) {
    let why = CString::new(why.to_string()).unwrap_or_else(|_| c"the source has failed".into());
    // SAFETY: the client is alive, and copies the C string.
    unsafe { bindings::rd_kafka_oauthbearer_set_token_failure(client.native_ptr(), why.as_ptr()) };
}

pub(crate) struct TopicDescription {
    /// A topic that is made again gets another. Brokers before 2.8 give zero.
    pub(crate) id: u128,
    pub(crate) partitions: i32,
    pub(crate) may_read: bool,
    pub(crate) may_write: bool,
}

/// A request for a topic's description, whose answer comes to a queue of its own. The client must outlive it.
pub(crate) struct TopicQuestion<'a>(*mut bindings::rd_kafka_queue_t, PhantomData<&'a ()>);

#[allow(unsafe_code, reason = "rdkafka cannot describe a topic with its id")]
impl<'a> TopicQuestion<'a> {
    pub(crate) fn ask(client: &'a Client<impl ClientContext>, topic: &str) -> Option<Self> {
        let topic = CString::new(topic).ok()?;
        // SAFETY: the client is alive. The collection copies the name, and the request copies the collection and the options.
        unsafe {
            let queue = bindings::rd_kafka_queue_new(client.native_ptr());
            let topics = bindings::rd_kafka_TopicCollection_of_topic_names(&mut topic.as_ptr(), 1);
            let options = bindings::rd_kafka_AdminOptions_new(client.native_ptr(), DESCRIBE_TOPICS);
            // It fails only for the options of another kind of request.
            bindings::rd_kafka_AdminOptions_set_include_authorized_operations(options, 1);
            bindings::rd_kafka_DescribeTopics(client.native_ptr(), topics, options, queue);
            bindings::rd_kafka_AdminOptions_destroy(options);
            bindings::rd_kafka_TopicCollection_destroy(topics);
            Some(Self(queue, PhantomData))
        }
    }

    /// `None` until the answer has come, which is itself `None` if the request has failed or the topic is missing.
    pub(crate) fn answer(&self, wait: Duration) -> Option<Option<TopicDescription>> {
        // SAFETY: the queue is ours, and so is the event that it gives.
        unsafe {
            let event = bindings::rd_kafka_queue_poll(self.0, wait.as_millis() as i32);
            if event.is_null() {
                return None;
            }
            let description = Self::read(event);
            bindings::rd_kafka_event_destroy(event);
            Some(description)
        }
    }

    /// # Safety
    ///
    /// The event must be alive.
    unsafe fn read(event: *mut bindings::rd_kafka_event_t) -> Option<TopicDescription> {
        // SAFETY: all that is read belongs to the event, and each pointer is checked before its use.
        unsafe {
            let result = bindings::rd_kafka_event_DescribeTopics_result(event);
            if result.is_null() || bindings::rd_kafka_event_error(event) != OK {
                return None;
            }
            let (mut count, mut partitions) = (0, 0);
            let topics = bindings::rd_kafka_DescribeTopics_result_topics(result, &mut count);
            if count == 0 || !bindings::rd_kafka_TopicDescription_error(*topics).is_null() {
                return None;
            }
            bindings::rd_kafka_TopicDescription_partitions(*topics, &mut partitions);
            let id = bindings::rd_kafka_TopicDescription_topic_id(*topics);
            let high = bindings::rd_kafka_Uuid_most_significant_bits(id) as u64;
            let low = bindings::rd_kafka_Uuid_least_significant_bits(id) as u64;
            let rights = bindings::rd_kafka_TopicDescription_authorized_operations(*topics, &mut count);
            let has = |right| rights.is_null() || std::slice::from_raw_parts(rights, count).contains(&right);
            Some(TopicDescription {
                may_read: has(READ),
                may_write: has(WRITE),
                id: u128::from(high) << 64 | u128::from(low),
                partitions: partitions as i32,
            })
        }
    }
}

#[allow(unsafe_code, reason = "the queue is librdkafka's")]
impl Drop for TopicQuestion<'_> {
    fn drop(&mut self) {
        // SAFETY: this is our one reference to the queue, and its client is alive.
        unsafe { bindings::rd_kafka_queue_destroy(self.0) }
    }
}
