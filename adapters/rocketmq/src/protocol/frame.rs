//! A message as the broker stores it, and sends it to a reader.
//!
//! The client crate's decoder copies the properties into a hash map, which costs a consumer much of its time. This one leaves
//! them where they are.

use std::{
    borrow::Cow,
    net::{IpAddr, SocketAddr},
};

use anymq_core::{Bytes, Result};
use rocketmq_model::common::sys_flag::message_sys_flag::MessageSysFlag;
use rocketmq_protocol::protocol::body::message_codec::{MESSAGE_MAGIC_CODE, MESSAGE_MAGIC_CODE_V2};

use crate::error;

/// The fields have the broker's names. Times are in milliseconds since 1970.
pub(crate) struct Frame {
    pub(crate) flag: i32,
    pub(crate) queue_offset: i64,
    pub(crate) commit_log_offset: i64,
    pub(crate) sys_flag: i32,
    pub(crate) born_timestamp: i64,
    pub(crate) store_timestamp: i64,
    pub(crate) store_host: SocketAddr,
    pub(crate) body: Bytes,
    pub(crate) topic: Bytes,
    pub(crate) properties: Bytes,
}

/// Entries as [`put_property`](super::send::put_property) writes them.
pub(crate) struct Properties<'a>(Cow<'a, str>);

impl Frame {
    pub(crate) fn properties(&self) -> Properties<'_> {
        Properties(String::from_utf8_lossy(&self.properties))
    }
}

impl Properties<'_> {
    /// The names and values. Like the broker, it passes over an entry that lacks either.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        let entries = self.0.split('\u{2}').filter_map(|entry| entry.split_once('\u{1}'));
        entries.filter(|(name, value)| !name.is_empty() && !value.is_empty())
    }
}

pub(super) fn decode_frames(bytes: &Bytes) -> Result<Vec<Frame>> {
    let mut reader = Reader { whole: bytes, rest: bytes };
    let mut frames = Vec::new();
    while !reader.rest.is_empty() {
        frames.push(reader.frame().ok_or_else(|| error::unreadable("a message"))?);
    }
    Ok(frames)
}

/// Each method gives `None` for bytes that are cut short or make no sense.
struct Reader<'a> {
    whole: &'a Bytes,
    rest: &'a [u8],
}

impl Reader<'_> {
    fn frame(&mut self) -> Option<Frame> {
        // The fields say where the frame ends.
        let _size = self.i32()?;
        let magic_code = self.i32()?;
        let _body_crc = self.i32()?;
        let _queue_id = self.i32()?;
        let flag = self.i32()?;
        let queue_offset = self.i64()?;
        let commit_log_offset = self.i64()?;
        let sys_flag = self.i32()?;
        let born_timestamp = self.i64()?;
        let _born_host = self.host(MessageSysFlag::check(sys_flag, MessageSysFlag::BORNHOST_V6_FLAG))?;
        let store_timestamp = self.i64()?;
        let store_host =
            self.host(MessageSysFlag::check(sys_flag, MessageSysFlag::STOREHOSTADDRESS_V6_FLAG))?;
        let _reconsume_times = self.i32()?;
        let _prepared_transaction_offset = self.i64()?;
        let body_length = self.i32()?;
        let body = self.bytes(body_length)?;
        let topic_length = match magic_code {
            MESSAGE_MAGIC_CODE => u8::from_be_bytes(self.array()?).into(),
            MESSAGE_MAGIC_CODE_V2 => self.i16()?,
            _ => return None,
        };
        let topic = self.bytes(topic_length.into())?;
        let properties_length = self.i16()?;
        let properties = self.bytes(properties_length.into())?;
        Some(Frame {
            flag,
            queue_offset,
            commit_log_offset,
            sys_flag,
            born_timestamp,
            store_timestamp,
            store_host,
            body,
            topic,
            properties,
        })
    }

    fn host(&mut self, is_v6: bool) -> Option<SocketAddr> {
        let address =
            if is_v6 { IpAddr::from(self.array::<16>()?) } else { IpAddr::from(self.array::<4>()?) };
        Some(SocketAddr::new(address, self.i32()? as u16))
    }

    fn i16(&mut self) -> Option<i16> {
        self.array().map(i16::from_be_bytes)
    }

    fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.rest.split_off(..N)?.try_into().ok()
    }

    fn bytes(&mut self, length: i32) -> Option<Bytes> {
        Some(self.whole.slice_ref(self.rest.split_off(..length.try_into().ok()?)?))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use anymq_core::arbitrary;
    use bytes::BufMut;
    use proptest::{collection::vec, prelude::*};
    use rocketmq_protocol::protocol::body::message_codec::decode_message_frame;

    use super::*;

    /// All bytes of the numbers and hosts differ, so a field that is read from the wrong place shows.
    fn stored(is_v2: bool, sys_flag: i32, body: &[u8], properties: &[u8]) -> Bytes {
        let host_bytes = |flag| if sys_flag & flag == 0 { 8 } else { 20 };
        let hosts = host_bytes(MessageSysFlag::BORNHOST_V6_FLAG)
            + host_bytes(MessageSysFlag::STOREHOSTADDRESS_V6_FLAG);
        let mut frame = Vec::new();
        frame.put_i32(if is_v2 { MESSAGE_MAGIC_CODE_V2 } else { MESSAGE_MAGIC_CODE });
        frame.extend(1..=28);
        frame.put_i32(sys_flag);
        frame.extend(100..128 + hosts);
        frame.put_i32(body.len() as i32);
        frame.put_slice(body);
        frame.put_slice(if is_v2 { b"\0\x05topic" } else { b"\x05topic" });
        frame.put_i16(properties.len() as i16);
        frame.put_slice(properties);
        [&(frame.len() as i32 + 4).to_be_bytes(), &frame[..]].concat().into()
    }

    #[test]
    fn a_frame_that_is_cut_short_or_of_an_unknown_format_is_an_error() {
        let frame = stored(false, 0, b"body", b"a\x01b\x02");
        let two = Bytes::from(frame.repeat(2));
        for length in 0..=two.len() {
            let count = decode_frames(&two.slice(..length)).ok().map(|frames| frames.len());
            assert_eq!(count, (length % frame.len() == 0).then_some(length / frame.len()), "{length}");
        }
        let mut unknown = frame.to_vec();
        unknown[4] ^= 1;
        assert!(decode_frames(&unknown.into()).is_err());
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn a_frame_reads_as_it_does_in_the_client_crate(
            is_v2: bool,
            sys_flag in 0..64,
            body in vec(any::<u8>(), 0..8),
            properties in vec(prop_oneof![1..=2u8, b'a'..=b'b', any::<u8>()], 0..40),
        ) {
            let bytes = stored(is_v2, sys_flag, &body, &properties);
            let theirs = decode_message_frame(&mut bytes.clone()).unwrap();
            let [ours] = &decode_frames(&bytes).unwrap()[..] else { panic!("not one frame") };
            prop_assert_eq!(
                (ours.flag, ours.sys_flag, ours.queue_offset, ours.commit_log_offset),
                (theirs.flag, theirs.sys_flag, theirs.queue_offset, theirs.commit_log_offset)
            );
            prop_assert_eq!(
                (ours.born_timestamp, ours.store_timestamp, ours.store_host),
                (theirs.born_timestamp, theirs.store_timestamp, theirs.store_host)
            );
            prop_assert_eq!((&ours.body, &ours.topic[..]), (&theirs.body, theirs.topic.as_bytes()));
            let properties = ours.properties();
            let expected = theirs.properties.iter().map(|(name, value)| (name.as_str(), value.as_str()));
            prop_assert_eq!(properties.iter().collect::<HashMap<_, _>>(), expected.collect::<HashMap<_, _>>());
        }

        #[test]
        fn a_frame_with_any_byte_changed_never_panics_or_gives_more_than_it_holds(place: prop::sample::Index, byte: u8) {
            let mut bytes = stored(true, 0, b"body", b"a\x01b\x02").to_vec();
            let size = bytes.len();
            bytes[place.index(size)] = byte;
            let frames = decode_frames(&bytes.into()).unwrap_or_default();
            prop_assert!(frames.iter().map(|frame| frame.body.len() + frame.properties.len()).sum::<usize>() < size);
        }
    }
}
