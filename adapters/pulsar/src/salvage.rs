//! Reading metadata whose text is not UTF-8. The broker takes it, and protobuf does not.

use bytes::{Buf, Bytes};
use prost::{Message as _, decode_length_delimiter as varint};
use pulsar::proto::{MessageMetadata, SingleMessageMetadata};

/// The fields of an entry's metadata that are text, from `producer_name` to `uuid`.
const TEXT_FIELDS: [usize; 6] = [1, 5, 6, 7, 14, 26];

/// The metadata of an entry.
pub(crate) fn metadata(stored: &[u8]) -> Option<MessageMetadata> {
    MessageMetadata::decode(stored)
        .ok()
        .or_else(|| MessageMetadata::decode(&*mend(stored, 4, &TEXT_FIELDS)?).ok())
}

/// Takes the metadata of one message of a batch.
pub(crate) fn member(rest: &mut Bytes) -> Option<SingleMessageMetadata> {
    let stored = sized(&mut rest.chunk())?;
    let single = SingleMessageMetadata::decode(stored)
        .ok()
        .or_else(|| SingleMessageMetadata::decode(&*mend(stored, 1, &[2])?).ok())?;
    rest.advance(size_of::<u32>() + stored.len());
    Some(single)
}

/// Takes a length and that many bytes.
pub(crate) fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

/// Puts `?` for each byte that is not UTF-8, in the protobuf fields of these numbers. No length changes.
fn mend(stored: &[u8], properties: usize, texts: &[usize]) -> Option<Vec<u8>> {
    let mut mended = stored.to_vec();
    for_each_field(&mut mended, |number, field| {
        if number == properties {
            for_each_field(field, |_, text| mend_text(text));
        } else if texts.contains(&number) {
            mend_text(field);
        }
    })?;
    Some(mended)
}

fn mend_text(mut text: &mut [u8]) {
    while let Err(fault) = str::from_utf8(text) {
        text = &mut text[fault.valid_up_to()..];
        text[0] = b'?';
    }
}

/// Visits the fields that have a length. The others in Pulsar's metadata are all varints.
fn for_each_field(mut message: &mut [u8], mut visit: impl FnMut(usize, &mut [u8])) -> Option<()> {
    while !message.is_empty() {
        let mut rest = &message[..];
        let (tag, value) = (varint(&mut rest).ok()?, varint(&mut rest).ok()?);
        message.split_off_mut(..message.len() - rest.len())?;
        if tag & 7 == 2 {
            visit(tag >> 3, message.split_off_mut(..value)?);
        }
    }
    Some(())
}
