//! `DmqMessage` against messages that openJiuwen 0.1.19.post2 wrote.

use std::collections::BTreeMap;

use anymq::{DmqKind, DmqMessage, ErrorKind, QueueMessage};
use proptest::{collection::vec, prelude::*, sample::Index};
use serde_json::value::RawValue;

#[derive(serde::Deserialize)]
struct Vector {
    name: String,
    wire: String,
}

fn vectors() -> Vec<Vector> {
    include_str!("../openjiuwen-vectors.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn decode(name: &str) -> anymq::Result<DmqMessage> {
    DmqMessage::decode(vectors().into_iter().find(|vector| vector.name == name).unwrap().wire)
}

/// Each field's JSON text, in the order written.
fn fields(wire: &str) -> Vec<(String, String)> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(wire).unwrap();
    let mut fields: Vec<_> = fields.into_iter().collect();
    fields.sort_by_key(|(_, value)| value.get().as_ptr());
    fields.into_iter().map(|(name, value)| (name, value.get().into())).collect()
}

#[test]
fn every_request_and_reply_is_written_back_field_for_field() {
    let mut checked = 0;
    for Vector { name, wire } in vectors()
        .into_iter()
        .filter(|vector| !vector.name.starts_with("plain_") && vector.name != "nan_infinity")
    {
        let written = String::from_utf8(DmqMessage::decode(wire.clone()).unwrap().encode()).unwrap();
        assert_eq!(fields(&written), fields(&wire), "{name}");
        checked += 1;
    }
    assert_eq!(checked, 23);
}

#[test]
fn any_character_in_a_name_is_written_as_serde_writes_it() {
    for character in ('\0'..='\u{80}').chain(['é', '上']) {
        let id = serde_json::to_string(&format!("a{character}b")).unwrap();
        let wire = format!(r#"{{"__class__":"DmqRequestMessage","message_id":{id}}}"#);
        let written = String::from_utf8(DmqMessage::decode(wire).unwrap().encode()).unwrap();
        assert_eq!(fields(&written)[1], ("message_id".into(), id));
    }
}

#[test]
fn plain_messages_are_read_as_queue_messages() {
    let plain: Vec<_> = vectors().into_iter().filter(|vector| vector.name.starts_with("plain_")).collect();
    for vector in &plain {
        assert!(
            DmqMessage::decode(vector.wire.clone())
                .unwrap_err()
                .message()
                .contains("JSON form of QueueMessage")
        );
    }
    let read: Vec<QueueMessage> =
        plain.iter().map(|vector| serde_json::from_str(&vector.wire).unwrap()).collect();
    assert_eq!(
        (read[0].message_id(), read[0].body(), read[1].body()),
        ("m1", &br#"{"task": "codegen"}"#[..], &b"null"[..])
    );
    assert_eq!((read[2].error_code(), read[2].error_msg()), (110_212, "boom"));
}

#[test]
fn the_kinds_and_fields_are_understood() {
    let kinds = ["invoke_request", "stop", "chunk_1", "error_reply"].map(|name| decode(name).unwrap().kind());
    assert_eq!(kinds, [DmqKind::Request, DmqKind::Stop, DmqKind::Reply, DmqKind::Failure]);
    let (request, end) = (decode("stream_request").unwrap(), decode("final_marker").unwrap());
    assert_eq!(
        (request.enable_stream(), request.receiver_id(), request.payload()),
        (true, "echo", r#"{"count": 2}"#)
    );
    assert_eq!((end.message_id(), end.seq(), end.last_chunk()), (request.message_id(), 2, true));
    assert_eq!(
        decode("non_ascii").unwrap().decode_payload::<BTreeMap<String, String>>().unwrap()["键"],
        "上海温度多少 é 😀"
    );
}

#[test]
fn what_json_or_rust_cannot_hold_gets_a_clear_error() {
    let error = decode("nan_infinity").unwrap_err();
    assert!(error.kind() == ErrorKind::Decode && error.message().contains("NaN or Infinity"), "{error}");
    let surrogate = decode("lone_surrogate").unwrap();
    assert_eq!(
        (surrogate.payload(), surrogate.decode_payload::<String>().unwrap_err().kind()),
        (r#""\ud83d""#, ErrorKind::Decode)
    );
    assert!(decode("big_ints").unwrap().payload().ends_with(", -10000000000000000000000000000000000000000]"));
}

#[test]
fn javas_own_dialect_is_read() {
    let request = r#"{"class":"DmqRequestMessage","message_id":"m","body":{"q":1},"type":"INPUT","reply_topic":"r","error_msg":null}"#;
    let request = DmqMessage::decode(request).unwrap();
    assert_eq!(
        (request.kind(), request.payload(), request.reply_topic()),
        (DmqKind::Request, r#"{"q":1}"#, "r")
    );
    let reply = DmqMessage::decode(r#"{"class":"DmqResponseMessage","body":[],"seq":3,"more":1}"#).unwrap();
    assert_eq!((reply.kind(), reply.payload(), reply.seq()), (DmqKind::Reply, "[]", 3));
}

#[test]
fn a_very_deep_payload_does_not_overflow_the_stack() {
    let wire = format!(
        r#"{{"__class__":"DmqRequestMessage","payload":{}{}}}"#,
        "[".repeat(200_000),
        "]".repeat(200_000)
    );
    let error = DmqMessage::decode(wire).unwrap().decode_payload::<serde_json::Value>().unwrap_err();
    assert!(error.message().contains("recursion limit"), "{error}");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_vector_is_refused_or_survives_a_round_trip(which: Index, damage in vec(any::<(Index, u8)>(), 1..4)) {
        static WIRES: std::sync::LazyLock<Vec<Vector>> = std::sync::LazyLock::new(vectors);
        let mut wire = which.get(&WIRES).wire.clone().into_bytes();
        damage.into_iter().for_each(|(at, byte)| *at.get_mut(&mut wire) = byte);
        match DmqMessage::decode(wire) {
            Ok(message) => prop_assert_eq!(DmqMessage::decode(message.encode()).unwrap().encode(), message.encode()),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::Decode),
        }
    }
}
