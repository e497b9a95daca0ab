//! A message as a Kafka record, and back.

use std::borrow::Cow;

use anymq_core::{
    Bytes, HeaderValue, QueueMessage,
    wire::{self, Native, Property},
};
use rdkafka::{
    IntoOpaque, Message,
    message::{BorrowedMessage, Header, OwnedHeaders},
    producer::BaseRecord,
};

use crate::protocol::ffi;

/// A heartbeat is a record without a value that has this id. A stored format.
const HEARTBEAT_ID: &str = "anymq..heartbeat";

/// The record for a message. Its time is the time of sending, since retention acts on it.
pub(crate) fn to_record<'a, D: IntoOpaque>(
    topic: &'a str,
    partition: Option<i32>,
    message: &'a QueueMessage,
    delivery_opaque: D,
) -> BaseRecord<'a, str, [u8], D> {
    let native = Native::of(&[Property::Key, Property::AbsentPayload, Property::EmptyPayload]);
    let mut headers = Some(OwnedHeaders::new_with_capacity(message.headers().len() + 5));
    // librdkafka hands names back as C strings.
    let is_native_header = |name: &str, _: &HeaderValue| !name.is_empty() && !name.contains('\0');
    wire::encode(message, native, is_native_header, |key, value| {
        headers = headers.take().map(|headers| headers.insert(Header { key, value: Some(value.as_bytes()) }));
    });
    let payload = message.payload().map(|payload| &payload[..]);
    BaseRecord { topic, partition, key: message.key(), payload, headers, timestamp: None, delivery_opaque }
}

pub(crate) fn from_record(record: &BorrowedMessage<'_>) -> QueueMessage {
    read(record, ffi::headers(record))
}

fn read<'a>(record: &impl Message, headers: impl Iterator<Item = (Cow<'a, str>, &'a [u8])>) -> QueueMessage {
    let payload = record.payload().map(Bytes::copy_from_slice);
    let mut message = payload.map_or_else(QueueMessage::default, QueueMessage::new);
    if let Some(key) = record.key() {
        // Escaping keeps different binary keys apart, which replacement characters would not.
        let text = str::from_utf8(key).map_or_else(|_| key.escape_ascii().to_string().into(), Cow::from);
        message = message.with_key(text);
    }
    if let Some(time) = record.timestamp().to_millis().and_then(|time| time.try_into().ok()) {
        message = message.with_timestamp_ms(time);
    }
    let message = wire::decode(message, headers.map(|(name, value)| (name, value.into())));
    if message.message_id().is_empty() {
        return message.with_message_id(format!(
            "{}-{}-{}",
            record.topic(),
            record.partition(),
            record.offset()
        ));
    }
    message
}

/// What the owner of an inbox writes into it to show that it is alive.
pub(crate) fn heartbeat() -> QueueMessage {
    QueueMessage::default().with_message_id(HEARTBEAT_ID)
}

pub(crate) fn is_heartbeat(record: &BorrowedMessage<'_>) -> bool {
    record.payload().is_none()
        && ffi::headers(record).any(|(name, value)| name == "anymq-id" && value == HEARTBEAT_ID.as_bytes())
}

#[cfg(test)]
mod tests {
    use anymq_core::arbitrary;
    use proptest::prelude::*;
    use rdkafka::{
        Timestamp,
        message::{Headers, OwnedMessage},
    };

    use super::*;

    fn stored(key: Option<&[u8]>, payload: Option<&[u8]>, headers: Option<OwnedHeaders>) -> QueueMessage {
        let key = key.map(Vec::from);
        let payload = payload.map(Vec::from);
        let record = OwnedMessage::new(payload, key, "a.b".into(), Timestamp::CreateTime(77), 2, 41, headers);
        let headers = record.headers().into_iter().flat_map(Headers::iter);
        read(&record, headers.map(|header| (header.key.into(), header.value.unwrap_or_default())))
    }

    #[test]
    fn a_bare_record_is_read_from_its_native_fields() {
        let message = stored(Some(b"\xff\x00k"), None, None);
        assert_eq!((message.message_id(), message.timestamp_ms()), ("a.b-2-41", Some(77)));
        assert_eq!((message.key(), message.payload()), (Some(r"\xff\x00k"), None));
    }

    #[test]
    fn an_old_timestamp_travels_in_a_header_and_not_as_the_records_time() {
        let message = QueueMessage::text("x").with_key("k").with_timestamp_ms(5).with_header("trace_id", "t");
        let record = to_record("t", None, &message, ());
        let headers = record.headers.unwrap();
        assert_eq!(
            headers.iter().map(|header| header.key).collect::<Vec<_>>(),
            ["anymq-timestamp", "trace_id"]
        );
        assert_eq!((record.key, record.payload, record.timestamp), (Some("k"), Some(&b"x"[..]), None));
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_message_survives_the_mapping(message in arbitrary::message()) {
            let record = to_record("a.b", None, &message, ());
            prop_assert_eq!(&stored(record.key.map(str::as_bytes), record.payload, record.headers), &message);
        }
    }
}
