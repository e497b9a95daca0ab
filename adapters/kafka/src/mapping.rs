//! A message as a Kafka record, and back.

use std::borrow::Cow;

use anymq_core::{
    Bytes, HeaderValue, QueueMessage,
    wire::{self, Native, Property},
};

use crate::protocol::{
    fetched::{self, Fetched, Header},
    record::{Headers, Record},
};

/// A heartbeat is a record without a value that has this id. A stored format.
const HEARTBEAT_ID: &str = "anymq..heartbeat";

/// The header with the bytes of a key that is not UTF-8.
const BINARY_KEY: &str = "kafka-key";

/// What a header's name had in its record, if that was more than one value, or a null.
struct AllValues(Vec<Option<Vec<u8>>>);

pub(crate) fn to_record<'a, T>(
    topic: &'a str,
    partition: Option<i32>,
    message: &'a QueueMessage,
    reference: T,
) -> Record<'a, T> {
    let mut headers = Headers::with_capacity(message.headers().len() + 5);
    write_headers(message, |name, value| headers.push(name, value));
    Record { topic, partition, key: key(message), headers, message: message.clone(), reference }
}

fn write_headers(message: &QueueMessage, mut put: impl FnMut(&str, Option<&[u8]>)) {
    let native = Native::of(&[Property::Key, Property::AbsentPayload, Property::EmptyPayload]);
    // librdkafka hands names back as C strings.
    let is_native_header = |name: &str, _: &HeaderValue| !name.is_empty() && !name.contains('\0');
    wire::encode(message, native, is_native_header, |name, value| match value.native() {
        _ if name == BINARY_KEY && binary_key(message).is_some() => {}
        Some(AllValues(values)) => values.iter().for_each(|value| put(name, value.as_deref())),
        None => put(name, Some(value.as_bytes())),
    });
}

pub(crate) fn key(message: &QueueMessage) -> Option<&[u8]> {
    binary_key(message).or(message.key().map(str::as_bytes))
}

/// The bytes of the key that a record came with, unless the program has given the message another.
fn binary_key(message: &QueueMessage) -> Option<&[u8]> {
    let value = message.headers().get(BINARY_KEY).filter(|value| value.as_str().is_none())?;
    Some(value.as_bytes()).filter(|bytes| message.key() == Some(&bytes.escape_ascii().to_string()))
}

pub(crate) fn from_record(record: Fetched<'_>) -> QueueMessage {
    if let Some(payload) = record.payload() {
        fetched::prefetch_behind(payload);
    }
    let message = read(record.key(), record.payload(), record.timestamp_ms(), record.headers());
    wire::or_stand_in_id(message, || format!("{}-{}-{}", record.topic(), record.partition(), record.offset()))
}

fn read<'a>(
    key: Option<&[u8]>,
    payload: Option<&[u8]>,
    timestamp_ms: Option<u64>,
    headers: impl Iterator<Item = Header<'a>> + Clone,
) -> QueueMessage {
    let payload = payload.map(Bytes::copy_from_slice);
    let mut message = payload.map_or_else(QueueMessage::default, QueueMessage::new);
    if let Some(key) = key {
        message = match str::from_utf8(key) {
            Ok(text) => message.with_key(text),
            // Escaping keeps different binary keys apart, which replacement characters would not.
            Err(_) => message.with_key(key.escape_ascii().to_string()).with_header(BINARY_KEY, key),
        };
    }
    if let Some(time) = timestamp_ms {
        message = message.with_timestamp_ms(time);
    }
    let is_users = |name: &[u8]| !name.starts_with(b"anymq-");
    // Names that rise, as anymq writes them, have no repeats. Two that are not ASCII may still read as the same text.
    // The first is not compared with an empty name: `memcmp` is very slow on the dangling pointer of that.
    let (mut last_name, mut is_regular) = (None, true);
    let entries = headers.clone().map(|(name, value)| {
        if is_users(name) {
            is_regular &= value.is_some() && last_name < Some(name) && name.is_ascii();
            last_name = Some(name);
        }
        (name, value.unwrap_or_default())
    });
    message = wire::decode_bytes(message, entries);
    if !is_regular {
        let users = headers.filter(|(name, _)| is_users(name));
        let users = users.map(|(name, value)| (String::from_utf8_lossy(name), value));
        message = with_all_values(message, users.collect());
    }
    message
}

/// A handler sees the last value of a name, and a null as empty. This remembers the rest, for when the message is sent again.
fn with_all_values(
    mut message: QueueMessage,
    mut headers: Vec<(Cow<'_, str>, Option<&[u8]>)>,
) -> QueueMessage {
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    for same_name in headers.chunk_by(|a, b| a.0 == b.0) {
        if let [(_, None)] | [_, _, ..] = same_name {
            let (name, last) = &same_name[same_name.len() - 1];
            let all = AllValues(same_name.iter().map(|(_, value)| value.map(Vec::from)).collect());
            message = message.with_header(name, HeaderValue::from(last.unwrap_or_default()).with_native(all));
        }
    }
    message
}

/// What the owner of an inbox writes into it to show that it is alive.
pub(crate) fn heartbeat() -> QueueMessage {
    QueueMessage::default().with_message_id(HEARTBEAT_ID)
}

pub(crate) fn is_heartbeat(record: Fetched<'_>) -> bool {
    record.payload().is_none()
        && record.headers().any(|(name, value)| name == b"anymq-id" && value == Some(HEARTBEAT_ID.as_bytes()))
}

#[cfg(test)]
mod tests {
    use anymq_core::arbitrary;
    use proptest::prelude::*;

    use super::*;

    type Header = (String, Option<Vec<u8>>);

    fn written_headers(message: &QueueMessage) -> Vec<Header> {
        let mut headers = Vec::new();
        write_headers(message, |name, value| headers.push((name.into(), value.map(Vec::from))));
        headers
    }

    fn stored(key: Option<&[u8]>, payload: Option<&[u8]>, headers: &[Header]) -> QueueMessage {
        let headers = headers.iter().map(|(name, value)| (name.as_bytes(), value.as_deref()));
        read(key, payload, Some(77), headers)
    }

    #[test]
    fn a_bare_record_is_read_from_its_native_fields() {
        let message = stored(Some(b"\xff\x00k"), None, &[]);
        assert_eq!(message.timestamp_ms(), Some(77));
        assert_eq!((message.key(), message.payload()), (Some(r"\xff\x00k"), None));
        assert_eq!(key(&message), Some(&b"\xff\x00k"[..]));
        assert_eq!(key(&message.with_key("other")), Some(&b"other"[..]));
    }

    #[test]
    fn repeated_and_null_headers_are_sent_again_as_they_came_in_any_order() {
        let repeated = [("a", Some("1")), ("a", Some("2")), ("b", Some("3"))];
        let apart = [("a", Some("1")), ("b", Some("3")), ("a", Some("2"))];
        let null = [("a", Some("1")), ("b", None), ("c", Some("3"))];
        for (came, sent) in [(repeated, repeated), (apart, repeated), (null, null)] {
            let owned = |(name, value): (&str, Option<&str>)| (name.into(), value.map(Vec::from));
            let mut headers = written_headers(&stored(None, None, &came.map(owned)));
            headers.retain(|(name, _)| !name.starts_with("anymq-"));
            assert_eq!(headers, sent.map(owned));
        }
    }

    #[test]
    fn a_timestamp_travels_in_a_header_and_a_key_does_not() {
        let message = QueueMessage::text("x").with_key("k").with_timestamp_ms(5).with_header("trace_id", "t");
        let names: Vec<_> = written_headers(&message).into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, ["anymq-timestamp", "trace_id"]);
        assert_eq!(key(&message), Some(&b"k"[..]));
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_message_survives_the_mapping(message in arbitrary::message()) {
            let payload = message.payload().map(|payload| &payload[..]);
            prop_assert_eq!(&stored(key(&message), payload, &written_headers(&message)), &message);
        }
    }
}
