//! Reading the commits of many groups through one client. The `rdkafka` crate needs a client for each.

#![allow(unsafe_code, reason = "rdkafka does not wrap ListConsumerGroupOffsets")]

use std::{
    ffi::{CStr, CString},
    ptr::{null, null_mut, without_provenance_mut},
    slice,
    time::Duration,
};

use rdkafka::{
    ClientContext,
    bindings::{self, rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_LISTCONSUMERGROUPOFFSETS as LIST_OFFSETS},
    client::Client,
    error::RDKafkaErrorCode as Code,
    types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK,
};

#[derive(Clone)]
pub(crate) struct Commit {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    pub(crate) offset: u64,
    pub(crate) metadata: String,
}

/// Each group's commits in all topics. A group that does not exist has none.
pub(crate) fn of_groups(
    client: &Client<impl ClientContext>,
    groups: &[String],
    timeout: Duration,
) -> Vec<Result<Vec<Commit>, Code>> {
    let mut answers = vec![Err(Code::OperationTimedOut); groups.len()];
    let timeout_ms = timeout.as_millis().try_into().unwrap_or(i32::MAX);
    // SAFETY: the client is alive. The queue is ours, and so is each event that it gives. A request copies its name and its
    // options, and its opaque pointer is only a number.
    unsafe {
        let queue = bindings::rd_kafka_queue_new(client.native_ptr());
        let mut open = 0;
        for (index, group) in groups.iter().enumerate() {
            let Ok(name) = CString::new(group.as_str()) else { continue };
            let options = bindings::rd_kafka_AdminOptions_new(client.native_ptr(), LIST_OFFSETS);
            bindings::rd_kafka_AdminOptions_set_request_timeout(options, timeout_ms, null_mut(), 0);
            bindings::rd_kafka_AdminOptions_set_opaque(options, without_provenance_mut(index));
            let mut request = bindings::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), null());
            bindings::rd_kafka_ListConsumerGroupOffsets(client.native_ptr(), &mut request, 1, options, queue);
            bindings::rd_kafka_ListConsumerGroupOffsets_destroy(request);
            bindings::rd_kafka_AdminOptions_destroy(options);
            open += 1;
        }
        for _ in 0..open {
            let event = bindings::rd_kafka_queue_poll(queue, timeout_ms);
            if event.is_null() {
                break;
            }
            if let Some(answer) = answers.get_mut(bindings::rd_kafka_event_opaque(event).addr()) {
                *answer = read(event);
            }
            bindings::rd_kafka_event_destroy(event);
        }
        bindings::rd_kafka_queue_destroy(queue);
    }
    answers
}

/// # Safety
///
/// The event must be alive.
unsafe fn read(event: *mut bindings::rd_kafka_event_t) -> Result<Vec<Commit>, Code> {
    // SAFETY: all that is read belongs to the event, and each pointer is checked before its use.
    unsafe {
        let result = bindings::rd_kafka_event_ListConsumerGroupOffsets_result(event);
        if result.is_null() || bindings::rd_kafka_event_error(event) != OK {
            return Err(bindings::rd_kafka_event_error(event).into());
        }
        let mut count = 0;
        let groups = bindings::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &mut count);
        if count == 0 {
            return Ok(Vec::new());
        }
        let refusal = bindings::rd_kafka_group_result_error(*groups);
        if !refusal.is_null() {
            return Err(bindings::rd_kafka_error_code(refusal).into());
        }
        let Some(list) =
            bindings::rd_kafka_group_result_partitions(*groups).as_ref().filter(|list| list.cnt > 0)
        else {
            return Ok(Vec::new());
        };
        let mut commits = Vec::new();
        for entry in slice::from_raw_parts(list.elems, list.cnt as usize) {
            let Ok(offset) = entry.offset.try_into() else { continue };
            let metadata = if entry.metadata.is_null() {
                &[]
            } else {
                slice::from_raw_parts(entry.metadata.cast(), entry.metadata_size)
            };
            commits.push(Commit {
                topic: CStr::from_ptr(entry.topic).to_string_lossy().into_owned(),
                partition: entry.partition,
                offset,
                metadata: String::from_utf8_lossy(metadata).into_owned(),
            });
        }
        Ok(commits)
    }
}
