//! Reading messages whose key or properties are not UTF-8. Some clients write them, and the codec refuses them.

use bytes::{Buf, Bytes, BytesMut};
use prost::{Message as _, decode_length_delimiter as varint};
use pulsar::{
    Payload,
    message::Message,
    proto::{BaseCommand, MessageMetadata, SingleMessageMetadata},
};

/// The magic number and the checksum, between a frame's command and its metadata.
const CHECKSUM_BYTES: usize = 6;

/// Takes the frame that the codec has refused, if text in its metadata is the reason.
pub(crate) fn frame(unread: &mut BytesMut) -> Option<Message> {
    let mut after = &unread[..];
    let mut rest = sized(&mut after)?;
    let command = BaseCommand::decode(sized(&mut rest)?).ok()?;
    rest = rest.get(CHECKSUM_BYTES..)?;
    let stored = sized(&mut rest)?;
    let mended = mend(stored, 4, 6).filter(|mended| mended != stored)?;
    let payload = Payload { metadata: MessageMetadata::decode(&*mended).ok()?, data: rest.into() };
    unread.advance(unread.len() - after.len());
    Some(Message { command, payload: Some(payload) })
}

/// Takes the metadata of one message of a batch.
pub(crate) fn member(rest: &mut Bytes) -> Option<SingleMessageMetadata> {
    let stored = sized(&mut rest.chunk())?;
    let single = SingleMessageMetadata::decode(stored)
        .ok()
        .or_else(|| SingleMessageMetadata::decode(&*mend(stored, 1, 2)?).ok())?;
    rest.advance(size_of::<u32>() + stored.len());
    Some(single)
}

/// Takes a length and that many bytes.
fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

/// Puts `?` for each byte that is not UTF-8, in the protobuf fields of these numbers. No length changes.
fn mend(stored: &[u8], properties: usize, key: usize) -> Option<Vec<u8>> {
    let mut mended = stored.to_vec();
    for_each_field(&mut mended, |number, field| {
        if number == properties {
            for_each_field(field, |_, text| mend_text(text));
        } else if number == key {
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
