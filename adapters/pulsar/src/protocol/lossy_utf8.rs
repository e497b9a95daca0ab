//! Decoding metadata whose text is not UTF-8. The broker accepts such text, and the protobuf decoder does not.

use prost::{Message, decode_length_delimiter as decode_varint};
use pulsar::proto::{MessageMetadata, SingleMessageMetadata};

/// The protobuf wire type of text, bytes and nested messages.
const LENGTH_DELIMITED: usize = 2;

/// The numbers of the fields that hold text, in one type of protobuf message.
struct TextFields {
    /// The list of keys and values.
    properties: usize,
    strings: &'static [usize],
}

/// The metadata of an entry.
pub(super) fn decode_metadata(stored: &[u8]) -> Option<MessageMetadata> {
    // The strings go from `producer_name` to `uuid`.
    decode(stored, &TextFields { properties: 4, strings: &[1, 5, 6, 7, 14, 26] })
}

/// The metadata of one message of a batch.
pub(super) fn decode_single_metadata(stored: &[u8]) -> Option<SingleMessageMetadata> {
    // The one string is `partition_key`.
    decode(stored, &TextFields { properties: 1, strings: &[2] })
}

fn decode<M: Message + Default>(stored: &[u8], fields: &TextFields) -> Option<M> {
    M::decode(stored).ok().or_else(|| M::decode(&*sanitize(stored, fields)?).ok())
}

/// A copy with `?` for each byte of these fields that is not UTF-8. No length changes.
fn sanitize(stored: &[u8], fields: &TextFields) -> Option<Vec<u8>> {
    let mut sanitized = stored.to_vec();
    for_each_field(&mut sanitized, |number, field| {
        if number == fields.properties {
            for_each_field(field, |_, text| sanitize_text(text));
        } else if fields.strings.contains(&number) {
            sanitize_text(field);
        }
    })?;
    Some(sanitized)
}

fn sanitize_text(mut text: &mut [u8]) {
    while let Err(invalid) = str::from_utf8(text) {
        text = &mut text[invalid.valid_up_to()..];
        text[0] = b'?';
    }
}

/// Visits the length-delimited fields, or gives `None` for a damaged message. Pulsar's other fields are all varints.
fn for_each_field(mut message: &mut [u8], mut visit: impl FnMut(usize, &mut [u8])) -> Option<()> {
    while !message.is_empty() {
        let mut rest = &message[..];
        let tag = decode_varint(&mut rest).ok()?;
        let value_or_length = decode_varint(&mut rest).ok()?;
        message.split_off_mut(..message.len() - rest.len())?;
        if tag & 7 == LENGTH_DELIMITED {
            visit(tag >> 3, message.split_off_mut(..value_or_length)?);
        }
    }
    Some(())
}
