//! The requests that store messages in a queue, singly or as a batch.

use std::ops::Range;

use anymq_core::{Bytes, now_ms};
use bytes::{BufMut, BytesMut};
use rocketmq_protocol::code::request_code::RequestCode;

use super::{queue::Queue, request::Request};

/// A batch stays well under the broker's limit of 4 MiB, since the broker adds some 250 bytes to each message.
const MAX_BATCH_BYTES: usize = 1 << 20;
const MAX_BATCH_RECORDS: usize = 1024;

/// The bytes that a record takes in a batch beside its body and its properties.
const RECORD_OVERHEAD: usize = 22;

/// A message as it is sent.
pub(crate) struct Record {
    pub(crate) body: Bytes,
    pub(crate) flag: i32,
    /// Entries that [`put_property`] has written. In a user's message, the first is `UNIQ_KEY`.
    pub(crate) properties: String,
    /// The value of `WAIT`. All records of a batch must have the same.
    pub(crate) waits: bool,
    /// A delayed record cannot be part of a batch.
    pub(crate) delayed: bool,
}

impl Record {
    pub(crate) fn unique_key(&self) -> &str {
        &self.properties[self.unique_key_range()]
    }

    pub(crate) fn set_unique_key(&mut self, key: &str) {
        self.properties.replace_range(self.unique_key_range(), key);
    }

    fn unique_key_range(&self) -> Range<usize> {
        let end_of = |separator| self.properties.find(separator).unwrap_or(0);
        end_of('\u{1}') + 1..end_of('\u{2}')
    }

    fn size_in_batch(&self) -> usize {
        RECORD_OVERHEAD + self.body.len() + self.properties.len()
    }
}

/// Appends `name U+0001 value U+0002`. There is no escaping, so both must pass [`is_property_text`].
pub(crate) fn put_property(properties: &mut String, name: &str, value: &str) {
    properties.extend([name, "\u{1}", value, "\u{2}"]);
}

/// Whether a property's name or value arrives unchanged. The broker drops an empty one, and cuts one at a separator.
pub(crate) fn is_property_text(text: &str) -> bool {
    !text.is_empty() && !text.as_bytes().contains(&1) && !text.as_bytes().contains(&2)
}

/// How many of the first `records` go into one request: at least one.
pub(crate) fn records_per_request<'a>(records: impl Iterator<Item = &'a Record>) -> usize {
    let mut count = 0;
    let mut bytes = 0;
    let mut first_waits = None;
    for record in records.take(MAX_BATCH_RECORDS) {
        bytes += record.size_in_batch();
        if bytes > MAX_BATCH_BYTES || record.waits != *first_waits.get_or_insert(record.waits) {
            break;
        }
        count += 1;
    }
    count.max(1)
}

pub(crate) fn single(queue: &Queue, record: &Record) -> Request {
    header(RequestCode::SendMessageV2, queue, record.flag, &record.properties).with_body(record.body.clone())
}

/// One request for as many records as [`records_per_request`] allows.
pub(crate) fn batch<'a>(queue: &Queue, records: impl Iterator<Item = &'a Record> + Clone) -> Request {
    let waits = records.clone().next().is_some_and(|first| first.waits);
    let mut body = BytesMut::with_capacity(records.clone().map(Record::size_in_batch).sum());
    for record in records {
        body.put_u32(record.size_in_batch() as u32);
        // The broker fills in the magic number and the checksum.
        body.put_u64(0);
        body.put_i32(record.flag);
        body.put_u32(record.body.len() as u32);
        body.put_slice(&record.body);
        body.put_u16(record.properties.len() as u16);
        body.put_slice(record.properties.as_bytes());
    }
    // The broker lays the request's properties over each record's, so an id must not be among them.
    let mut properties = String::new();
    put_property(&mut properties, "WAIT", &waits.to_string());
    header(RequestCode::SendBatchMessage, queue, 0, &properties).with_body(body)
}

/// The short form of the send header, whose fields have one letter each.
fn header(code: RequestCode, queue: &Queue, flag: i32, properties: &str) -> Request {
    Request::new(code)
        .with("a", "anymq") // producer group
        .with("b", &queue.topic)
        .with("c", &queue.topic) // the template for a missing topic; with its own name, the broker cannot create it
        .with("d", 1) // queues of such a topic
        .with("e", queue.id)
        .with("f", 0) // system flags
        .with("g", now_ms()) // born time
        .with("h", flag)
        .with("i", properties)
        // RocketMQ 5.2 fails without these two.
        .with("k", false) // unit mode
        .with("m", code == RequestCode::SendBatchMessage)
        .with("n", &queue.broker.name)
}
