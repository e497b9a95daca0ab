//! Commands and entries as bytes on the socket.
//!
//! The `pulsar` crate's codec copies an entry three times and sums it byte by byte. It also refuses an entry without a
//! checksum, which the broker takes.

use std::io;

use bytes::{Buf, BufMut, BytesMut};
use prost::Message as _;
use pulsar::{Payload, message::Message, proto::BaseCommand};

use crate::salvage::{self, sized};

/// It stands before the checksum of an entry that has one.
const CHECKSUM_MAGIC: [u8; 2] = [0x0e, 0x01];

pub(crate) fn encode(command: &BaseCommand, payload: Option<&Payload>, out: &mut BytesMut) {
    let start = out.len();
    out.put_u32(0);
    put_sized(command, out);
    if let Some(Payload { metadata, data }) = payload {
        out.put_slice(&CHECKSUM_MAGIC);
        let checksum_at = out.len();
        out.put_u32(0);
        put_sized(metadata, out);
        out.put_slice(data);
        fill_in(&mut out[checksum_at..], crc32c::crc32c);
    }
    fill_in(&mut out[start..], |frame| frame.len() as u32);
}

pub(crate) fn put_sized(message: &impl prost::Message, out: &mut impl BufMut) {
    out.put_u32(message.encoded_len() as u32);
    // Encoding fails only for want of room, and our buffers grow.
    _ = message.encode(out);
}

/// Sets the number at the start of `bytes` from what follows it.
fn fill_in(bytes: &mut [u8], number: impl FnOnce(&[u8]) -> u32) {
    let (mut head, rest) = bytes.split_at_mut(size_of::<u32>());
    head.put_u32(number(rest));
}

/// Takes the first frame, if it is whole.
pub(crate) fn decode(unread: &mut BytesMut) -> io::Result<Option<Message>> {
    let mut after = &unread[..];
    let Some(mut rest) = sized(&mut after) else { return Ok(None) };
    let damaged = || io::Error::other("it sent a damaged frame");
    let command = BaseCommand::decode(sized(&mut rest).ok_or_else(damaged)?).map_err(|_| damaged())?;
    let payload = if rest.is_empty() { None } else { Some(entry(rest).ok_or_else(damaged)?) };
    unread.advance(unread.len() - after.len());
    Ok(Some(Message { command, payload }))
}

fn entry(mut rest: &[u8]) -> Option<Payload> {
    if let Some(summed) = rest.strip_prefix(&CHECKSUM_MAGIC) {
        rest = summed;
        rest.try_get_u32().ok().filter(|&checksum| checksum == crc32c::crc32c(rest))?;
    }
    Some(Payload { metadata: salvage::metadata(sized(&mut rest)?)?, data: rest.into() })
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
            let (command, mut ours, mut theirs) = (BaseCommand::default(), BytesMut::new(), BytesMut::new());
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
