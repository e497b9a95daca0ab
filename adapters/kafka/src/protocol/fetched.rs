//! Reading a record where it lies in the broker's answer to a fetch.
//!
//! librdkafka's header parser allocates for each header, and costs more than all else that it takes to hand a record out. Its API
//! does not expose the bytes that it parses. So they are taken from its private struct, in the versions whose layout is known. Any
//! other version parses them itself.

#![allow(
    unsafe_code,
    reason = "rdkafka has no access to the encoded headers, and panics on a name that is not UTF-8"
)]

use std::{
    borrow::Cow,
    ffi::{CStr, c_int, c_void},
    iter,
    marker::PhantomData,
    ptr::{null, null_mut},
    slice,
};

use either::Either;
use integer_encoding::VarInt;
use rdkafka::{bindings, message::BorrowedMessage, types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_NO_ERROR as OK};

/// A record that the client has fetched.
#[derive(Clone, Copy)]
pub(crate) struct Fetched<'a> {
    /// It is the first field of a larger struct, which a reference would not reach.
    native: *const bindings::rd_kafka_message_t,
    owner: PhantomData<&'a [u8]>,
}

impl<'a> From<&'a BorrowedMessage<'_>> for Fetched<'a> {
    fn from(record: &'a BorrowedMessage<'_>) -> Self {
        // SAFETY: rdkafka gives no message that is null or an error, and this one is borrowed for 'a.
        unsafe { Self::new(record.ptr()) }
    }
}

impl<'a> Fetched<'a> {
    /// # Safety
    ///
    /// It must be a message of librdkafka's that is no error, and that lives for 'a.
    pub(super) unsafe fn new(native: *const bindings::rd_kafka_message_t) -> Self {
        Self { native, owner: PhantomData }
    }

    fn public(self) -> &'a bindings::rd_kafka_message_t {
        // SAFETY: the record is alive.
        unsafe { &*self.native }
    }

    pub(crate) fn topic(self) -> Cow<'a, str> {
        // SAFETY: the record holds its topic, whose name is a C string.
        unsafe { CStr::from_ptr(bindings::rd_kafka_topic_name(self.public().rkt)) }.to_string_lossy()
    }

    pub(crate) fn partition(self) -> i32 {
        self.public().partition
    }

    pub(crate) fn offset(self) -> u64 {
        self.public().offset as u64
    }

    /// The epoch of the leader that stored it, or -1.
    pub(crate) fn leader_epoch(self) -> i32 {
        // SAFETY: the record is alive.
        unsafe { bindings::rd_kafka_message_leader_epoch(self.native) }
    }

    pub(crate) fn timestamp_ms(self) -> Option<u64> {
        // SAFETY: the record is alive, and the place for the kind of time may be null.
        unsafe { bindings::rd_kafka_message_timestamp(self.native, null_mut()) }.try_into().ok()
    }

    pub(crate) fn key(self) -> Option<&'a [u8]> {
        // SAFETY: the key belongs to the record, and has this length.
        unsafe { bytes_or_null(self.public().key, self.public().key_len) }
    }

    pub(crate) fn payload(self) -> Option<&'a [u8]> {
        // SAFETY: the payload belongs to the record, and has this length.
        unsafe { bytes_or_null(self.public().payload, self.public().len) }
    }

    pub(crate) fn headers(self) -> impl Iterator<Item = Header<'a>> + Clone {
        match encoded(self) {
            Some(bytes) => Either::Left(decode(bytes)),
            None => Either::Right(parsed_by_client(self)),
        }
    }
}

/// # Safety
///
/// Unless it is null, `start` must point to so many bytes, which stay as they are for 'a.
unsafe fn bytes_or_null<'a>(start: *const c_void, length: usize) -> Option<&'a [u8]> {
    // SAFETY: as above.
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), length) })
}

/// A name, and a value that may be null.
pub(crate) type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// The versions of librdkafka that [`PrivateRecord`] was compared with, as `rd_kafka_version` gives them.
const KNOWN_VERSIONS: [c_int; 1] = [0x02_10_00_ff];

/// The start of `rd_kafka_msg_t` in `rdkafka_msg.h`, as it is for a fetched record.
#[repr(C)]
struct PrivateRecord {
    public: bindings::rd_kafka_message_t,
    links: [*const c_void; 2],
    flags: c_int,
    timestamp_type: bindings::rd_kafka_timestamp_type_t,
    timestamp: i64,
    parsed_headers: *const c_void,
    status: bindings::rd_kafka_msg_status_t,
    broker_id: i32,
    headers: PrivateBytes,
}

/// The start of `rd_kafkap_bytes_t` in `rdkafka_proto.h`.
#[repr(C)]
struct PrivateBytes {
    /// It lies in a union with 64-bit numbers.
    alignment: [i64; 0],
    length: i32,
    data: *const u8,
}

/// The flag of a record in a delivery report, which has other fields in place of the headers.
const IS_PRODUCED: c_int = 0x40000;

/// A record with more is read without any, as librdkafka reads it. Sorting them in would take quadratic time.
const MAX_HEADERS: usize = 100_000;

/// How much of the fetch is loaded ahead.
#[cfg(target_arch = "x86_64")]
const PREFETCH_BYTES: usize = 1536;

/// Has the CPU load what lies behind a payload: the record's headers, and the next record. Another thread has received the fetch,
/// so none of it is in this one's cache.
#[cfg(target_arch = "x86_64")]
pub(crate) fn prefetch_behind(payload: &[u8]) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    for distance in (0..PREFETCH_BYTES).step_by(64) {
        // SAFETY: it is only a hint, which takes any address.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(payload.as_ptr_range().end.wrapping_add(distance).cast()) }
    }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn prefetch_behind(_: &[u8]) {}

/// The headers as the broker sent them. `None` if it is not known where they are.
fn encoded(record: Fetched<'_>) -> Option<&[u8]> {
    // SAFETY: it returns a constant.
    if !KNOWN_VERSIONS.contains(&unsafe { bindings::rd_kafka_version() }) {
        return None;
    }
    let private = record.native.cast::<PrivateRecord>();
    // SAFETY: in these versions every record is the first field of such a struct. The bytes belong to the fetch, which the
    // record keeps alive and nothing changes. A record of a format without headers has a length of zero.
    unsafe {
        if (*private).flags & IS_PRODUCED != 0 {
            return None;
        }
        let PrivateBytes { length, data, .. } = (*private).headers;
        Some(if length > 0 { slice::from_raw_parts(data, length as usize) } else { &[] })
    }
}

/// Kafka's format: a count, then each name and value. It stops at anything malformed, which a broker does not store.
fn decode(mut bytes: &[u8]) -> impl Iterator<Item = Header<'_>> + Clone {
    let count = take_number(&mut bytes).and_then(|count| usize::try_from(count).ok());
    let headers = iter::from_fn(move || Some((take_bytes(&mut bytes)??, take_bytes(&mut bytes)?)));
    headers.take(count.filter(|&count| count <= MAX_HEADERS).unwrap_or(0))
}

#[inline(always)]
fn take_number(bytes: &mut &[u8]) -> Option<i64> {
    // Most lengths take one byte, which holds twice the number.
    if let [short @ ..0x80, rest @ ..] = *bytes
        && short % 2 == 0
    {
        *bytes = rest;
        return Some(i64::from(short / 2));
    }
    let (number, size) = i64::decode_var(bytes)?;
    bytes.split_off(..size)?;
    Some(number)
}

/// A length and so many bytes. A length of -1 is a null.
#[inline(always)]
fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match take_number(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..length.try_into().ok()?).map(Some),
    }
}

/// It cuts a name off at a NUL.
fn parsed_by_client(record: Fetched<'_>) -> impl Iterator<Item = Header<'_>> + Clone {
    let mut list = null_mut();
    // SAFETY: the record is alive, and owns the list that is written to `list`.
    let has_headers = unsafe { bindings::rd_kafka_message_headers(record.native, &mut list) } == OK;
    (0..).map_while(move |index| {
        let mut name = null();
        let mut value = null();
        let mut size = 0;
        // SAFETY: `list` is read only if it was set. On success `name` is a C string, and `value` is null or has
        // `size` bytes. Both belong to the record.
        unsafe {
            let found = has_headers
                && bindings::rd_kafka_header_get_all(list, index, &mut name, &mut value, &mut size) == OK;
            found.then(|| (CStr::from_ptr(name).to_bytes(), bytes_or_null(value, size)))
        }
    })
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anymq_core::arbitrary;
    use proptest::{collection::vec, prelude::*};
    use rdkafka::{
        ClientConfig, Offset, TopicPartitionList,
        consumer::{BaseConsumer, Consumer},
        message::{self, OwnedHeaders},
        mocking::MockCluster,
        producer::{BaseProducer, BaseRecord, Producer},
    };

    use super::*;

    const WAIT: Duration = Duration::from_secs(30);

    /// After an update of rdkafka-sys, compare the private structs with its source, and add its version to the known ones.
    #[test]
    fn the_locked_client_has_its_headers_where_they_are_expected() {
        let long = [7; 300];
        let all: [(&str, Option<&[u8]>); 5] = [
            ("a", Some(b"1")),
            ("a", None),
            ("", Some(b"")),
            ("long", Some(&long)),
            ("zählen", Some(b"\xff")),
        ];
        let broker = MockCluster::new(1).unwrap();
        broker.create_topic("t", 1, 1).unwrap();
        let mut settings = ClientConfig::new();
        settings.set("bootstrap.servers", broker.bootstrap_servers());

        let mut written = Vec::new();
        for compression in ["none", "zstd"] {
            let producer: BaseProducer =
                settings.clone().set("compression.type", compression).create().unwrap();
            for (headers, payload) in [(&all[..], Some(&long[..])), (&all[..1], None), (&[], Some(&[]))] {
                let mut list = OwnedHeaders::new();
                for &(key, value) in headers {
                    list = list.insert(message::Header { key, value });
                }
                producer.send(BaseRecord { payload, ..BaseRecord::<(), _>::to("t") }.headers(list)).unwrap();
                written
                    .push(headers.iter().map(|&(name, value)| (name.as_bytes(), value)).collect::<Vec<_>>());
            }
            producer.flush(WAIT).unwrap();
        }

        let consumer: BaseConsumer = settings.set("group.id", "g").create().unwrap();
        let mut start = TopicPartitionList::new();
        start.add_partition_offset("t", 0, Offset::Beginning).unwrap();
        consumer.assign(&start).unwrap();
        for headers in written {
            let record = consumer.poll(WAIT).unwrap().unwrap();
            let bytes = encoded(Fetched::from(&record))
                .expect("this version of librdkafka is not among the known ones");
            assert_eq!(decode(bytes).collect::<Vec<_>>(), headers);
            assert_eq!(parsed_by_client(Fetched::from(&record)).collect::<Vec<_>>(), headers);
        }
    }

    #[test]
    fn decoding_stops_at_the_count_and_at_a_length_that_makes_no_sense() {
        let first: Header<'_> = (b"a", Some(b"1"));
        for bytes in [b"\x02\x02a\x021\x02b\x00", b"\x04\x02a\x021\x02b\x08", b"\x04\x02a\x021\x02b\x03"] {
            assert_eq!(decode(bytes).collect::<Vec<_>>(), [first]);
        }
        assert_eq!(decode(b"\x01\x02a\x021").count(), 0);
    }

    #[test]
    fn a_name_keeps_its_nul() {
        assert_eq!(decode(b"\x02\x06a\0b\x01").collect::<Vec<_>>(), [(&b"a\0b"[..], None)]);
    }

    #[test]
    fn more_headers_than_the_client_parses_are_read_as_none() {
        let empty_headers = |count| [(count as i64).encode_var_vec(), vec![0; 2 * count]].concat();
        assert_eq!(decode(&empty_headers(MAX_HEADERS)).count(), MAX_HEADERS);
        assert_eq!(decode(&empty_headers(MAX_HEADERS + 1)).count(), 0);
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_bytes_decode_to_no_more_than_they_hold(bytes in vec(prop_oneof![0..8u8, any::<u8>()], 0..40)) {
            let sizes = decode(&bytes).map(|(name, value)| 2 + name.len() + value.map_or(0, <[u8]>::len));
            prop_assert!(sizes.sum::<usize>() <= bytes.len());
        }
    }
}
