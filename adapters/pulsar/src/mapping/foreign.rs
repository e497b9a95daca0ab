//! What other producers set in an entry and a message has no property for. It travels in headers, and goes back into its own fields
//! when the message is retried, redriven or migrated.

use anymq_core::{HeaderValue, QueueMessage};
use prost::Message as _;
use pulsar::proto::MessageMetadata;

/// Why a message's payload is the entry as it is stored.
const UNDECODED: &str = "pulsar-undecoded";

/// What it takes to decode such an entry, as the protocol's `MessageMetadata`.
const ENCODING: &str = "pulsar-encoding";

/// In decimal. The broker's versions are numbers of eight bytes.
const SCHEMA_VERSION: &str = "pulsar-schema-version";

const ORDERING_KEY: &str = "pulsar-ordering-key";

/// `true` if the key is the base64 text of a binary one.
const BASE64_KEY: &str = "pulsar-base64-key";

const ALL: [&str; 5] = [UNDECODED, ENCODING, SCHEMA_VERSION, ORDERING_KEY, BASE64_KEY];

pub(super) fn with_headers(mut message: QueueMessage, metadata: &MessageMetadata) -> QueueMessage {
    if let Ok(version) = metadata.schema_version().try_into() {
        message = message.with_header(SCHEMA_VERSION, i64::from_be_bytes(version).to_string());
    }
    if metadata.partition_key_b64_encoded() {
        message = message.with_header(BASE64_KEY, "true");
    }
    message
}

pub(super) fn with_ordering_key(message: QueueMessage, key: Vec<u8>) -> QueueMessage {
    message.with_header(ORDERING_KEY, key)
}

/// Marks a message whose payload is the entry with this metadata.
pub(crate) fn as_undecoded(message: QueueMessage, metadata: MessageMetadata, why: String) -> QueueMessage {
    let mut encoding = MessageMetadata::default();
    copy_encoding(metadata, &mut encoding);
    message.with_header(UNDECODED, why).with_header(ENCODING, encoding.encode_to_vec())
}

fn copy_encoding(from: MessageMetadata, to: &mut MessageMetadata) {
    to.compression = from.compression;
    to.uncompressed_size = from.uncompressed_size;
    to.num_messages_in_batch = from.num_messages_in_batch;
    to.encryption_keys = from.encryption_keys;
    to.encryption_algo = from.encryption_algo;
    to.encryption_param = from.encryption_param;
    to.uuid = from.uuid;
    to.chunk_id = from.chunk_id;
    to.num_chunks_from_msg = from.num_chunks_from_msg;
    to.total_chunk_msg_size = from.total_chunk_msg_size;
}

/// Whether the message is on its way back to a group, and has some of these headers. Elsewhere they stay headers: a dead letter
/// must be readable, and another topic has other schemas.
pub(crate) fn is_restored(message: &QueueMessage) -> bool {
    message.only_group().is_some() && ALL.iter().any(|name| message.headers().get(name).is_some())
}

/// The metadata that `plain` makes of the message without these headers, with their fields set.
pub(super) fn restore(
    message: &QueueMessage,
    plain: impl FnOnce(&QueueMessage) -> MessageMetadata,
) -> MessageMetadata {
    let bytes = |name| message.headers().get(name).map(HeaderValue::as_bytes);
    let encoding = bytes(ENCODING).and_then(|encoded| MessageMetadata::decode(encoded).ok());
    let restored = ALL.into_iter().filter(|&name| name != UNDECODED || encoding.is_some());
    let mut metadata = plain(&restored.fold(message.clone(), QueueMessage::without_header));
    if let Some(encoding) = encoding {
        copy_encoding(encoding, &mut metadata);
    }
    let version = message.header(SCHEMA_VERSION).and_then(|text| text.parse::<i64>().ok());
    metadata.schema_version = version.map(|version| version.to_be_bytes().into());
    metadata.partition_key_b64_encoded = bytes(BASE64_KEY).map(|_| true);
    if let Some(key) = bytes(ORDERING_KEY) {
        metadata
            .partition_key
            .take_if(|taken_for_the_key| *taken_for_the_key == String::from_utf8_lossy(key));
        metadata.ordering_key = Some(key.into());
    }
    metadata
}
