//! Commands and entries as bytes on the socket.
//!
//! The `pulsar` crate's codec copies an entry three times and computes its checksum byte by byte. It also refuses an
//! entry without a checksum, which the broker takes.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use prost::Message as _;
use pulsar::{Payload, message::Message, proto::BaseCommand};

use super::lossy_utf8;

/// It stands before the checksum of an entry that has one.
const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

/// Appends a frame: its length, the command, and the entry if there is one.
pub(super) fn encode(command: &impl prost::Message, payload: Option<&Payload>, out: &mut BytesMut) {
    let start = out.len();
    out.put_u32(0);
    put_sized(command, out);
    if let Some(Payload { metadata, data }) = payload {
        out.put_slice(&CHECKSUM_MAGIC);
        let checksum_at = out.len();
        out.put_u32(0);
        put_sized(metadata, out);
        out.put_slice(data);
        set_prefix(&mut out[checksum_at..], crc32c::crc32c);
    }
    set_prefix(&mut out[start..], |frame| frame.len() as u32);
}

/// Appends a protobuf message after its length.
pub(super) fn put_sized(message: &impl prost::Message, out: &mut impl BufMut) {
    out.put_u32(message.encoded_len() as u32);
    // Encoding fails only when a buffer is full, and these buffers grow.
    _ = message.encode(out);
}

/// Takes a length and that many bytes.
pub(super) fn take_sized<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = rest.try_get_u32().ok()?;
    rest.split_off(..length as usize)
}

/// Overwrites the placeholder at the start of `bytes` with a number that is computed from the bytes after it.
fn set_prefix(bytes: &mut [u8], compute: impl FnOnce(&[u8]) -> u32) {
    let (mut prefix, rest) = bytes.split_at_mut(size_of::<u32>());
    prefix.put_u32(compute(rest));
}

/// The bytes of the first frame's command, if that frame is whole. They are empty if it is damaged.
pub(super) fn peek_command(mut unread: &[u8]) -> Option<&[u8]> {
    take_sized(&mut unread).map(|mut frame| take_sized(&mut frame).unwrap_or_default())
}

/// Takes the first frame, if it is whole.
pub(super) fn decode(unread: &mut BytesMut) -> io::Result<Option<Message>> {
    let mut after = &unread[..];
    let Some(mut frame) = take_sized(&mut after) else { return Ok(None) };
    let damaged = || io::Error::other("it sent a damaged frame");
    let command = BaseCommand::decode(take_sized(&mut frame).ok_or_else(damaged)?).map_err(|_| damaged())?;
    let payload = if frame.is_empty() { None } else { Some(decode_entry(frame).ok_or_else(damaged)?) };
    unread.advance(unread.len() - after.len());
    Ok(Some(Message { command, payload }))
}

fn decode_entry(mut rest: &[u8]) -> Option<Payload> {
    if let Some(after_magic) = rest.strip_prefix(&CHECKSUM_MAGIC) {
        rest = after_magic;
        let checksum = rest.try_get_u32().ok()?;
        if checksum != crc32c::crc32c(rest) {
            return None;
        }
    }
    let metadata = lossy_utf8::decode_metadata(take_sized(&mut rest)?)?;
    Some(Payload { metadata, data: rest.into() })
}

#[cfg(test)]
mod tests {
    use pulsar::{message::Codec, proto::MessageMetadata};
    use tokio_util::codec::Encoder;

    use super::*;

    #[test]
    fn a_frame_is_the_one_that_the_pulsar_crate_writes_and_is_read_only_when_whole() {
        let metadata = MessageMetadata { producer_name: "p".into(), sequence_id: 7, ..Default::default() };
        for payload in [None, Some(Payload { metadata, data: b"body".into() })] {
            let command = BaseCommand::default();
            let mut ours = BytesMut::new();
            let mut theirs = BytesMut::new();
            encode(&command, payload.as_ref(), &mut ours);
            Codec.encode(Message { command, payload: payload.clone() }, &mut theirs).unwrap();
            assert_eq!(ours, theirs);
            assert!((0..ours.len()).all(|cut| decode(&mut ours[..cut].into()).unwrap().is_none()));
            let parts = |payload: Payload| (payload.metadata, payload.data);
            assert_eq!(decode(&mut ours).unwrap().unwrap().payload.map(parts), payload.map(parts));
            assert!(ours.is_empty());
        }
    }

    #[test]
    fn a_binary_producer_name_or_a_missing_checksum_loses_no_frame_and_a_wrong_checksum_is_damage() {
        let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes()[..], bytes].concat();
        let entry = [sized(&[0x0a, 2, b'a', 0xff]), b"body".into()].concat();
        let framed = |checksum: Option<u32>| {
            let checksum = checksum.map(|sum| [&CHECKSUM_MAGIC[..], &sum.to_be_bytes()].concat());
            let parts =
                [sized(&BaseCommand::default().encode_to_vec()), checksum.unwrap_or_default(), entry.clone()];
            decode(&mut sized(&parts.concat())[..].into())
        };
        for checksum in [None, Some(crc32c::crc32c(&entry))] {
            let Payload { metadata, data } = framed(checksum).unwrap().unwrap().payload.unwrap();
            assert_eq!((metadata.producer_name.as_str(), &data[..]), ("a?", &b"body"[..]));
        }
        assert!(framed(Some(0)).is_err());
    }
}
