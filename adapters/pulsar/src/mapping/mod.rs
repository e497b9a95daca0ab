//! A message as Pulsar's metadata and payload, and back.

mod foreign;

use anymq_core::{
    QueueMessage,
    adapter::java_string_hash,
    wire::{self, Native, Property},
};
use bytes::Bytes;
use pulsar::{
    Payload,
    proto::{KeyValue, MessageMetadata},
};

pub(crate) use self::foreign::{as_undecoded, is_restored};

/// Leaves the producer's name and the sequence number for the caller to fill in.
pub(crate) fn to_native(message: &QueueMessage, now_ms: u64) -> Payload {
    let plain = |message: &QueueMessage| metadata(message, now_ms);
    let metadata = if is_restored(message) { foreign::restore(message, plain) } else { plain(message) };
    Payload { metadata, data: message.body().to_vec() }
}

/// All of a message but its body. What Pulsar has no field for goes into the properties.
pub(crate) fn metadata(message: &QueueMessage, now_ms: u64) -> MessageMetadata {
    // Pulsar reads a time of 0 as no time.
    let event_time = message.timestamp_ms().filter(|&at| at > 0);
    let due = message.deliver_at_ms().filter(|&at| at > 0);
    let release = due.map(|due| release_time(message.message_id(), due, now_ms));
    let deliver_at_time = release.and_then(|at| i64::try_from(at).ok());
    let native = Native::of(&[Property::AbsentPayload, Property::EmptyPayload, Property::Key])
        .with(Property::Timestamp, event_time.is_some())
        .with(Property::DeliverAt, deliver_at_time.is_some() && release == due);
    let mut properties = Vec::with_capacity(message.headers().len() + 4);
    wire::encode(
        message,
        native,
        |_, value| value.as_str().is_some(),
        |name, value| {
            properties.push(KeyValue { key: name.into(), value: value.as_str().unwrap_or_default().into() })
        },
    );
    MessageMetadata {
        publish_time: now_ms,
        properties,
        partition_key: message.key().map(String::from),
        ordering_key: ordering_key(message),
        event_time,
        deliver_at_time,
        null_value: message.payload().is_none().then_some(true),
        ..Default::default()
    }
}

/// A message without a key is routed by its id. Otherwise Key_Shared would give all such messages to one member.
pub(crate) fn ordering_key(message: &QueueMessage) -> Option<Vec<u8>> {
    message.key().is_none().then(|| message.message_id().into())
}

/// When the broker should release a delayed message.
///
/// A broker that holds 50,000 messages with rising times takes the delay for a fixed one and stops reading on, which
/// blocks everything behind them. One time that falls back by more than a second prevents that, so a few messages are
/// released early, and the engine waits out the rest.
fn release_time(id: &str, due: u64, now_ms: u64) -> u64 {
    if due > now_ms + 10_000 && java_hash(id).is_multiple_of(251) { due - 2_000 } else { due }
}

/// The partition of a key, as the Java client picks it by default.
pub(crate) fn partition_of(key: &str, partitions: usize) -> usize {
    java_hash(key) as usize % partitions
}

/// Pulsar's Java client clears the sign bit.
fn java_hash(text: &str) -> u32 {
    (java_string_hash(text) & i32::MAX).unsigned_abs()
}

/// `native_id` names a message that has no id of anymq's.
pub(crate) fn from_native(
    metadata: MessageMetadata,
    body: Bytes,
    native_id: impl FnOnce() -> String,
) -> QueueMessage {
    let mut message = if metadata.null_value() { QueueMessage::default() } else { QueueMessage::new(body) };
    message =
        message.with_timestamp_ms(metadata.event_time.filter(|&at| at > 0).unwrap_or(metadata.publish_time));
    if let Some(at @ 1..) = metadata.deliver_at_time {
        message = message.with_deliver_at_ms(at.unsigned_abs());
    }
    if let Some(key) = &metadata.partition_key {
        message = message.with_key(key);
    }
    message = foreign::with_headers(message, &metadata);
    message =
        wire::decode(message, metadata.properties.into_iter().map(|entry| (entry.key, entry.value.into())));
    // An ordering key that is not the id was set by another producer, and serves as the key if there is no other.
    if let Some(ordering_key) = metadata.ordering_key
        && ordering_key != message.message_id().as_bytes()
    {
        if message.key().is_none() {
            message = message.with_key(String::from_utf8_lossy(&ordering_key));
        }
        message = foreign::with_ordering_key(message, ordering_key);
    }
    wire::or_stand_in_id(message, native_id)
}

#[cfg(test)]
mod tests {
    use anymq_core::arbitrary;
    use proptest::prelude::*;
    use prost::Message;

    use super::*;

    fn there_and_back(message: &QueueMessage, now_ms: u64) -> QueueMessage {
        let Payload { metadata, data } = to_native(message, now_ms);
        from_native(MessageMetadata::decode(&*metadata.encode_to_vec()).unwrap(), data.into(), String::new)
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_message_comes_back_unchanged(message in arbitrary::message()) {
            prop_assert_eq!(there_and_back(&message, 1_800_000_000_000), message);
        }
    }

    #[test]
    fn a_few_long_delays_are_released_early_and_keep_their_exact_time() {
        let mut early = 0;
        for id in 0..5000 {
            let message = QueueMessage::text("")
                .with_message_id(id.to_string())
                .with_timestamp_ms(1)
                .with_deliver_at_ms(60_000);
            let release = to_native(&message, 1).metadata.deliver_at_time();
            assert!([58_000, 60_000].contains(&release));
            early += usize::from(release == 58_000);
            assert_eq!(there_and_back(&message, 1), message);
        }
        assert!((1..100).contains(&early), "{early}");
    }

    #[test]
    fn keys_go_where_javas_string_hash_sends_them() {
        for (key, hash) in [("", 0), ("hello", 99_162_322), ("polygenelubricants", 0), ("😀", 1_772_899)] {
            assert_eq!(partition_of(key, 3), hash % 3, "{key}");
            assert_eq!(java_hash(key) as usize, hash, "{key}");
        }
    }
}
