//! Unpacking what the broker stores as one entry. Other producers compress entries, and put batches in them.

use std::io;

use anymq_core::{
    QueueMessage,
    adapter::compression::{self, Codec, MAX_DECOMPRESSED_BYTES},
};
use bytes::{Buf, Bytes};
use pulsar::{
    Payload,
    proto::{CompressionType, MessageIdData, MessageMetadata},
};

use super::{frame, lossy_utf8};
use crate::mapping::{as_undecoded, from_native};

/// An entry that claims to hold more messages stays packed.
pub(crate) const MAX_BATCH: usize = 1 << 20;

/// How Snappy's frame format begins. The Rust client writes that format, and the other clients write raw Snappy.
const SNAPPY_FRAME_MAGIC: &[u8] = b"\xff\x06\0\0sNaPpY";

/// The messages of an entry, at least one. What cannot be unpacked comes whole, with a header that says so.
pub(crate) fn unpack(id: &MessageIdData, Payload { metadata, data }: Payload) -> Vec<QueueMessage> {
    let native_id = || format!("{}:{}:{}", id.ledger_id, id.entry_id, id.partition());
    let stored = Bytes::from(data);
    let why = match (decode_body(&metadata, &stored), metadata.num_messages_in_batch) {
        (Ok(body), None) => return vec![from_native(metadata, body, native_id)],
        (Ok(body), Some(count)) => match split_batch(&metadata, body, count, &native_id()) {
            Some(messages) => return messages,
            None => "the batch is damaged".into(),
        },
        (Err(why), _) => why.to_string(),
    };
    vec![as_undecoded(from_native(metadata.clone(), stored, native_id), metadata, why)]
}

/// Compresses an entry, unless it is encoded already, or too large for [`unpack`] to decompress.
pub(super) fn compress(Payload { metadata, data }: &mut Payload) {
    let is_plain =
        metadata.compression.is_none() && metadata.encryption_keys.is_empty() && metadata.uuid.is_none();
    if is_plain
        && data.len() <= MAX_DECOMPRESSED_BYTES
        && let Ok(compressed) = zstd::bulk::compress(data, zstd::DEFAULT_COMPRESSION_LEVEL)
    {
        metadata.compression = Some(CompressionType::Zstd.into());
        metadata.uncompressed_size = Some(data.len() as u32);
        *data = compressed;
    }
}

/// The entry's bytes before they were compressed. The text of an error says why they cannot be had.
fn decode_body(metadata: &MessageMetadata, stored: &Bytes) -> io::Result<Bytes> {
    if !metadata.encryption_keys.is_empty() {
        return Err(io::Error::other("it is encrypted"));
    }
    if let Some(chunks @ 2..) = metadata.num_chunks_from_msg {
        let chunk = metadata.chunk_id().saturating_add(1);
        return Err(io::Error::other(format!("it is chunk {chunk} of {chunks} of {}", metadata.uuid())));
    }
    let codec =
        match CompressionType::try_from(metadata.compression.unwrap_or(0)).map_err(io::Error::other)? {
            CompressionType::None => return Ok(stored.clone()),
            CompressionType::Lz4 => Codec::Lz4Block,
            CompressionType::Zlib => Codec::Zlib,
            CompressionType::Zstd => Codec::Zstd,
            CompressionType::Snappy if stored.starts_with(SNAPPY_FRAME_MAGIC) => Codec::SnappyFrame,
            CompressionType::Snappy => Codec::Snappy,
        };
    let announced = metadata.uncompressed_size() as usize;
    Ok(compression::decompress(codec, stored, Some(announced), MAX_DECOMPRESSED_BYTES)?.into())
}

/// The messages of a batch, or `None` if it is damaged. Each is stored as a length, its own metadata and its body.
fn split_batch(
    batch: &MessageMetadata,
    mut rest: Bytes,
    count: i32,
    native_id: &str,
) -> Option<Vec<QueueMessage>> {
    let count = usize::try_from(count).ok().filter(|count| (1..=MAX_BATCH).contains(count))?;
    let mut messages = Vec::new();
    for index in 0..count {
        let stored = frame::take_sized(&mut rest.chunk())?;
        let single = lossy_utf8::decode_single_metadata(stored)?;
        rest.advance(size_of::<u32>() + stored.len());
        let length = usize::try_from(single.payload_size).ok().filter(|&length| length <= rest.len())?;
        let body = rest.split_to(length);
        let metadata = MessageMetadata {
            publish_time: batch.publish_time,
            properties: single.properties,
            partition_key: single.partition_key,
            partition_key_b64_encoded: single.partition_key_b64_encoded,
            schema_version: batch.schema_version.clone(),
            ordering_key: single.ordering_key,
            event_time: single.event_time,
            null_value: single.null_value,
            ..Default::default()
        };
        messages.push(from_native(metadata, body, || format!("{native_id}:{index}")));
    }
    Some(messages)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use prost::Message;
    use pulsar::proto::SingleMessageMetadata;

    use super::*;

    fn unpacked(metadata: MessageMetadata, data: &[u8]) -> Vec<QueueMessage> {
        let id = MessageIdData { ledger_id: 7, entry_id: 3, ..Default::default() };
        unpack(&id, Payload { metadata, data: data.into() })
    }

    fn compressed(kind: i32, size: u32) -> MessageMetadata {
        MessageMetadata { compression: Some(kind), uncompressed_size: Some(size), ..Default::default() }
    }

    #[test]
    fn what_cannot_be_unpacked_is_delivered_as_stored_with_the_reason() {
        let batch = |count| MessageMetadata { num_messages_in_batch: Some(count), ..Default::default() };
        let chunk = MessageMetadata { num_chunks_from_msg: Some(2), ..Default::default() };
        let encrypted = MessageMetadata { encryption_keys: vec![Default::default()], ..Default::default() };
        let damaged = (1..=5).map(|kind| compressed(kind, 100));
        for metadata in
            damaged.chain([compressed(1, u32::MAX), batch(2), batch(0), batch(-1), chunk, encrypted])
        {
            let messages = unpacked(metadata.clone(), b"\xffnonsense");
            assert_eq!(messages.len(), 1);
            assert_eq!((messages[0].message_id(), messages[0].body()), ("7:3:-1", &b"\xffnonsense"[..]));
            assert!(messages[0].header("pulsar-undecoded").is_some(), "{metadata:?}");
        }
    }

    #[test]
    fn framed_snappy_and_unfinished_zlib_are_read() {
        let mut snappy = snap::write::FrameEncoder::new(Vec::new());
        let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), Default::default());
        for writer in [&mut snappy as &mut dyn Write, &mut zlib] {
            writer.write_all(b"hello").and_then(|()| writer.flush()).unwrap();
        }
        for (kind, data) in
            [(CompressionType::Snappy, snappy.get_ref()), (CompressionType::Zlib, zlib.get_ref())]
        {
            assert_eq!(unpacked(compressed(kind.into(), 5), data)[0].body(), b"hello");
        }
    }

    #[test]
    fn a_null_member_of_a_batch_has_no_payload() {
        let mut data = Vec::new();
        for null_value in [Some(true), None] {
            let single = SingleMessageMetadata { null_value, ..Default::default() }.encode_to_vec();
            data.extend((single.len() as u32).to_be_bytes().into_iter().chain(single));
        }
        let messages =
            unpacked(MessageMetadata { num_messages_in_batch: Some(2), ..Default::default() }, &data);
        let seen: Vec<_> = messages.iter().map(|message| (message.message_id(), message.payload())).collect();
        assert_eq!(seen, [("7:3:-1:0", None), ("7:3:-1:1", Some(&Bytes::new()))]);
    }
}
