//! Reading messages that have no checksum, or text that is not UTF-8. The broker takes them, and the codec does not.

use bytes::{Buf, Bytes, BytesMut};
use prost::{Message as _, decode_length_delimiter as varint};
use pulsar::{
    Payload,
    message::Message,
    proto::{BaseCommand, MessageMetadata, SingleMessageMetadata},
};

/// The magic number and the checksum, between a frame's command and its metadata.
const CHECKSUM_BYTES: usize = 6;
const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

/// The fields of an entry's metadata that are text, from `producer_name` to `uuid`.
const TEXT_FIELDS: [usize; 6] = [1, 5, 6, 7, 14, 26];

/// Takes the frame that the codec has refused, if one of these is the reason.
pub(crate) fn frame(unread: &mut BytesMut) -> Option<Message> {
    let mut after = &unread[..];
    let mut rest = sized(&mut after)?;
    let command = BaseCommand::decode(sized(&mut rest)?).ok()?;
    let has_checksum = rest.starts_with(&CHECKSUM_MAGIC);
    if has_checksum {
        rest = rest.get(CHECKSUM_BYTES..)?;
    }
    let stored = sized(&mut rest)?;
    let mended = mend(stored, 4, &TEXT_FIELDS).filter(|mended| !has_checksum || mended != stored)?;
    let payload = Payload { metadata: MessageMetadata::decode(&*mended).ok()?, data: rest.into() };
    unread.advance(unread.len() - after.len());
    Some(Message { command, payload: Some(payload) })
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
fn sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(checksum: &[u8], metadata: &[u8]) -> BytesMut {
        let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat();
        let command = sized(&BaseCommand::default().encode_to_vec());
        BytesMut::from(&sized(&[&command[..], checksum, &sized(metadata)[..], &b"body"[..]].concat())[..])
    }

    #[test]
    fn a_binary_producer_name_or_a_missing_checksum_loses_no_frame() {
        let checksum = &[0x0e, 0x01, 0, 0, 0, 0][..];
        for (checksum, byte, name) in [(checksum, 0xff, "a?"), (&[][..], b'b', "ab")] {
            let mut unread = framed(checksum, &[0x0a, 2, b'a', byte]);
            let Payload { metadata, data } = frame(&mut unread).unwrap().payload.unwrap();
            assert_eq!((metadata.producer_name.as_str(), &data[..], unread.len()), (name, &b"body"[..], 0));
        }
        assert!(frame(&mut framed(checksum, &[0x0a, 2, b'a', b'b'])).is_none(), "a wrong checksum is damage");
    }
}
