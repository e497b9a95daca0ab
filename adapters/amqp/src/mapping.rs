//! A message as AMQP properties, and back.

use anymq_core::{
    HeaderValue, QueueMessage,
    wire::{self, Native, Property},
};
use lapin::{
    BasicProperties,
    types::{FieldTable, ShortString, is_sendable_short_string},
};

use crate::{config::QueueType, names, protocol::values};

pub(crate) const MAX_PRIORITY: u8 = 9;

const TRANSIENT: u8 = 1;
const PERSISTENT: u8 = 2;

/// The end of the year 9999. A later timestamp was meant as milliseconds.
const MAX_SECONDS: u64 = 253_402_300_799;

/// Every version of the broker takes an `expiration` up to this. A longer one is enforced by the engine alone.
const MAX_EXPIRATION_MS: u64 = u32::MAX as u64;

/// Headers that the broker or one of its plugins acts on.
const COMMAND_HEADERS: [&str; 5] =
    ["CC", "BCC", "x-delay", "x-deduplication-header", "x-stream-filter-value"];

/// The headers that stand for what a message has no property for.
const CONTENT_ENCODING: &str = "amqp-content-encoding";
const TYPE: &str = "amqp-type";
const CLUSTER_ID: &str = "amqp-cluster-id";
/// A priority above [`MAX_PRIORITY`].
const HIGH_PRIORITY: &str = "amqp-priority";
/// It stays a header, since the broker refuses the property from any other user.
const USER_ID: &str = "amqp-user-id";
const ROUTING_KEY: &str = "amqp-routing-key";

/// Whether the broker writes a header of this name for itself.
fn is_written_by_broker(name: &str) -> bool {
    let Some(name) = name.strip_prefix("x-") else { return name == "timestamp_in_ms" };
    matches!(
        name,
        "death" | "delivery-count" | "acquired-count" | "stream-offset" | "routed-by" | "received-from"
    ) || ["first-death-", "last-death-", "shovelled"].iter().any(|prefix| name.starts_with(prefix))
}

/// Whether a header can travel under its own name. Any other is escaped.
fn is_sendable_header(name: &str, value: &HeaderValue) -> bool {
    let is_plain = !name.is_empty() && !COMMAND_HEADERS.contains(&name) && !is_written_by_broker(name);
    is_plain && is_sendable_short_string(name) && values::wire_bytes(value).is_some()
}

/// The `message_id` property of a message. An id that does not fit there travels in a header.
pub(crate) fn native_id(message: &QueueMessage) -> Option<&str> {
    Some(message.message_id()).filter(|id| is_sendable_short_string(id))
}

/// The `priority` property of a message. A quorum queue cannot be kept from reordering by it, which would break ordered
/// groups, so there a priority travels in a header.
pub(crate) fn native_priority(message: &QueueMessage, queue_type: QueueType) -> u8 {
    match queue_type {
        QueueType::Classic => message.priority().min(MAX_PRIORITY),
        QueueType::Quorum => 0,
    }
}

/// The properties of a message, and about how many bytes its headers take.
///
/// `delay_headers` route a delayed message down the delay ladder.
pub(crate) fn to_native(
    message: &QueueMessage,
    queue_type: QueueType,
    now_ms: u64,
    delay_headers: Option<FieldTable>,
) -> (BasicProperties, usize) {
    type Setter = fn(BasicProperties, ShortString) -> BasicProperties;
    let texts: [(Property, Option<&str>, Setter); 5] = [
        (Property::MessageId, Some(message.message_id()), BasicProperties::with_message_id),
        (Property::ContentType, message.content_type(), BasicProperties::with_content_type),
        (Property::CorrelationId, message.correlation_id(), BasicProperties::with_correlation_id),
        (Property::ReplyTo, message.reply_to(), BasicProperties::with_reply_to),
        (Property::AppId, message.app_id(), BasicProperties::with_app_id),
    ];
    let mut native = Native::of(&[Property::EmptyPayload, Property::Persistent]);
    let delivery_mode = if message.persistent() { PERSISTENT } else { TRANSIENT };
    let mut properties = BasicProperties::default().with_delivery_mode(delivery_mode);
    for (property, text, set) in texts {
        if let Some(text) = text
            && is_sendable_short_string(text)
        {
            properties = set(properties, text.into());
            native = native.with(property, true);
        }
    }
    if let Some(at) = message.timestamp_ms() {
        properties = properties.with_timestamp(at / 1000);
        native = native.with(Property::Timestamp, at % 1000 == 0);
    }
    if let priority @ 1.. = native_priority(message, queue_type) {
        properties = properties.with_priority(priority);
        native = native.with(Property::Priority, true);
    }
    // On the ladder, an expiration would cut a tier's wait short.
    if delay_headers.is_none()
        && let Some(at) = message.expires_at_ms()
    {
        let left = at.saturating_sub(now_ms);
        if left <= MAX_EXPIRATION_MS {
            properties = properties.with_expiration(left.to_string().into());
        }
    }
    let mut headers = delay_headers.unwrap_or_default();
    let mut bytes = 0;
    wire::encode(message, native, is_sendable_header, |name, value| {
        if let Some(restored) = with_native_header(&properties, name, value) {
            return properties = restored;
        }
        bytes += 1 + name.len() + values::wire_bytes(value).unwrap_or_default();
        headers.insert(name.into(), values::write(value));
    });
    (properties.with_headers(headers), bytes)
}

/// The properties with the one that a header stands for, if it stands for one.
fn with_native_header(
    properties: &BasicProperties,
    name: &str,
    value: &HeaderValue,
) -> Option<BasicProperties> {
    let text = value.as_str().filter(|text| name.starts_with("amqp-") && is_sendable_short_string(text))?;
    match name {
        CONTENT_ENCODING => Some(properties.clone().with_content_encoding(text.into())),
        TYPE => Some(properties.clone().with_type(text.into())),
        CLUSTER_ID => Some(properties.clone().with_cluster_id(text.into())),
        HIGH_PRIORITY if *properties.priority() == Some(MAX_PRIORITY) => {
            let priority = text.parse::<u8>().ok().filter(|&priority| priority > MAX_PRIORITY)?;
            Some(properties.clone().with_priority(priority))
        }
        _ => None,
    }
}

/// Shows the key with which a message was first published, if that is not its topic's `usual` one.
pub(crate) fn with_routing_key(
    message: QueueMessage,
    key: &ShortString,
    usual: &ShortString,
) -> QueueMessage {
    // A message for one group has come by the name of that group's queue.
    if key == usual || message.only_group().is_some() || message.headers().get(ROUTING_KEY).is_some() {
        return message;
    }
    message.with_header(ROUTING_KEY, key.as_str())
}

/// How often a quorum queue has had a message given back.
pub(crate) fn delivery_count(properties: &BasicProperties) -> u64 {
    let count = properties.headers().as_ref().and_then(|headers| headers.inner().get("x-delivery-count"));
    count.and_then(|count| values::read(count).as_str()?.parse().ok()).unwrap_or(0)
}

/// The message that a delivery carries. One without an id gets a fresh one.
pub(crate) fn from_native(properties: &BasicProperties, body: Vec<u8>, now_ms: u64) -> QueueMessage {
    type Setter<'a> = fn(QueueMessage, &'a str) -> QueueMessage;
    let texts: [(_, Setter<'_>); 9] = [
        (properties.message_id(), QueueMessage::with_message_id),
        (properties.content_type(), QueueMessage::with_content_type),
        (properties.correlation_id(), QueueMessage::with_correlation_id),
        (properties.reply_to(), QueueMessage::with_reply_to),
        (properties.app_id(), QueueMessage::with_app_id),
        (properties.content_encoding(), |message, text| message.with_header(CONTENT_ENCODING, text)),
        (properties.kind(), |message, text| message.with_header(TYPE, text)),
        (properties.cluster_id(), |message, text| message.with_header(CLUSTER_ID, text)),
        (properties.user_id(), |message, text| message.with_header(USER_ID, text)),
    ];
    let mut message = QueueMessage::new(body)
        .with_persistent(*properties.delivery_mode() == Some(PERSISTENT))
        .with_priority(properties.priority().unwrap_or_default().min(MAX_PRIORITY));
    for (text, set) in texts {
        if let Some(text) = text {
            message = set(message, text.as_str());
        }
    }
    if let Some(priority) = properties.priority().filter(|&priority| priority > MAX_PRIORITY) {
        message = message.with_header(HIGH_PRIORITY, priority.to_string());
    }
    if let Some(at) = *properties.timestamp() {
        message =
            message.with_timestamp_ms(if at <= MAX_SECONDS { at * 1000 } else { at.min(MAX_SECONDS * 1000) });
    }
    // The broker does not tell when the expiration began. Counting from now never drops a message early.
    if let Some(expiration) = properties.expiration()
        && let Ok(left) = expiration.as_str().parse::<u64>()
        && left > 0
    {
        message = message.with_expires_at_ms(now_ms.saturating_add(left));
    }
    let headers = (properties.headers().iter().flatten())
        .filter(|(name, _)| !is_written_by_broker(name.as_str()) && !names::is_delay_header(name.as_str()))
        .map(|(name, value)| (name.as_str(), values::read(value)));
    wire::or_stand_in_id(wire::decode(message, headers), || uuid::Uuid::new_v4().to_string())
}

#[cfg(test)]
mod tests {
    use anymq_core::arbitrary;
    use lapin::{
        protocol::basic::{gen_properties, parse_properties},
        types::AMQPValue,
    };
    use proptest::prelude::*;

    use super::*;

    const NOW: u64 = 1_800_000_000_000;

    fn classic(message: &QueueMessage) -> BasicProperties {
        to_native(message, QueueType::Classic, NOW, None).0
    }

    fn names(properties: &BasicProperties) -> Vec<&str> {
        properties.headers().iter().flatten().map(|(name, _)| name.as_str()).collect()
    }

    #[test]
    fn native_fields_carry_what_they_can() {
        let message = QueueMessage::text("x").with_message_id("m").with_priority(4).with_timestamp_ms(7001);
        let properties = classic(&message.with_expires_at_ms(NOW + 1500).with_header("x-request-id", "r"));
        assert_eq!(properties.expiration(), &Some("1500".into()));
        assert_eq!((*properties.priority(), *properties.timestamp()), (Some(4), Some(7)));
        assert_eq!(names(&properties), ["anymq-expires-at", "anymq-timestamp", "x-request-id"]);
    }

    #[test]
    fn a_delayed_message_has_no_expiration_and_a_quorum_queue_sees_no_priority() {
        let message = QueueMessage::text("x").with_priority(9).with_expires_at_ms(NOW + 1500);
        let (properties, _) = to_native(&message, QueueType::Quorum, NOW, Some(FieldTable::default()));
        assert_eq!((properties.expiration(), properties.priority()), (&None, &None));
    }

    #[test]
    fn headers_that_mean_something_to_the_broker_are_escaped() {
        for name in ["CC", "BCC", "x-death", "x-first-death-queue", "x-delay", "anymq-tier-128"] {
            let properties = classic(&QueueMessage::text("x").with_header(name, "v"));
            assert_eq!(names(&properties), ["anymq-esc-0"], "{name}");
        }
    }

    #[test]
    fn odd_foreign_values_are_brought_into_range() {
        let mut headers = FieldTable::default();
        headers.insert("x-death".into(), AMQPValue::Void).insert("ratio".into(), AMQPValue::Float(0.1));
        let foreign = BasicProperties::default().with_priority(200).with_timestamp(NOW).with_headers(headers);
        let message = from_native(&foreign.with_expiration("0".into()), Vec::new(), NOW);
        assert_eq!(
            (message.priority(), message.timestamp_ms(), message.expires_at_ms()),
            (9, Some(NOW), None)
        );
        assert_eq!((message.headers().len(), message.header("ratio")), (2, Some("0.1")));
        assert_eq!(classic(&message).priority(), &Some(200));
        assert!(!message.persistent() && !message.message_id().is_empty());
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_message_survives_the_wire(message in arbitrary::message(), quorum in any::<bool>()) {
            let queue_type = if quorum { QueueType::Quorum } else { QueueType::Classic };
            let (properties, header_bytes) = to_native(&message, queue_type, NOW, None);
            let written = gen_properties(&properties)(Vec::new().into()).unwrap().write;
            prop_assert!((header_bytes..header_bytes + 1400).contains(&written.len()));
            let (_, parsed) = parse_properties(&written[..]).unwrap();
            prop_assert_eq!(from_native(&parsed, message.body().to_vec(), NOW), message);
        }
    }
}
