//! What one version stored, read by the other: after an upgrade, and after a rollback.
//!
//! The writer reads the same messages through the group `reference`, which shows what it filled in when it published.

use serde_json::{Value, json};

use super::fleet::{Fleet, assert_keys_in_order, numbers};
use crate::site::Version::{self, Released, Today};

/// Every property, every kind of payload, and headers that a broker cannot hold or would act on. They are sorted by id.
fn samples() -> Vec<Value> {
    let expires_at_ms = anymq_core::now_ms() + 3_600_000;
    vec![
        json!({ "message_id": "absent" }),
        json!({ "message_id": "binary", "payload_base64": "AP/+gA==", "key": "ключ" }),
        json!({ "message_id": "empty", "payload_text": "" }),
        json!({
            "message_id": "full", "payload": { "cents": 1999 }, "error_code": 7, "error_msg": "why",
            "key": "A1025", "tag": "paid", "index_keys": ["a", "b c"], "content_type": "application/ld+json",
            "correlation_id": "c-1", "reply_to": "answers", "app_id": "shop", "timestamp_ms": 1_700_000_000_123_u64,
            "expires_at_ms": expires_at_ms, "priority": 7, "persistent": false, "flag": -5, "transaction_id": "tx",
            "headers": {
                "plain": "text", "empty": "", "ünï": "çödé", "raw": { "base64": "AP8=" }, "control": "\u{1}\u{2}",
                "anymq-key": "not the key", "DELAY": "3", "CC": "nobody",
            },
        }),
        json!({ "message_id": "large", "payload_text": "0123456789".repeat(50_000) }),
        json!({ "message_id": "long".repeat(100), "payload_text": "an id too long for a native field" }),
    ]
}

fn sorted_by_id(mut messages: Vec<Value>) -> Vec<Value> {
    messages.sort_by_key(|message| message["message_id"].to_string());
    messages
}

#[track_caller]
fn consume(fleet: &Fleet, version: Version, group: &str, count: usize) -> Vec<Value> {
    sorted_by_id(fleet.json(version, &format!("exec anymq consume t --group {group} --count {count} --json")))
}

/// Each message that was found has every property of the expected one, but for those `apart_from`.
#[track_caller]
fn assert_whole(expected: &[Value], found: &[Value], apart_from: &[&str]) {
    assert_eq!(found.len(), expected.len(), "the number of messages");
    for (expected, found) in expected.iter().zip(found) {
        for (property, value) in expected.as_object().unwrap() {
            if !apart_from.contains(&property.as_str()) {
                assert_eq!(&found[property], value, "`{property}` of {}", expected["message_id"]);
            }
        }
    }
}

pub(super) fn waiting_messages_open_whole(fleet: &Fleet, writer: Version, reader: Version) {
    let sent = samples();
    fleet.site.run(writer, "anymq declare t g && anymq declare t reference");
    fleet.publish(writer, &sent);

    fleet.await_counts(reader, "g", sent.len() as u64, 0);
    let found = consume(fleet, reader, "g", sent.len());
    assert_whole(&sent, &found, &[]);
    assert_whole(&consume(fleet, writer, "reference", sent.len()), &found, &[]);
    fleet.remove(&["g", "reference"]);
}

pub(super) fn delayed_messages_open_whole_and_not_early(fleet: &Fleet, writer: Version, reader: Version) {
    let mut sent = samples();
    // Long enough to pass through several tiers, on the brokers that have them.
    for message in &mut sent[1..] {
        message["delay_ms"] = 13_000.into();
    }
    sent[0]["delay_level"] = 3.into();
    fleet.site.run(writer, "anymq declare t g && anymq declare t reference && anymq declare t timed");
    fleet.publish(writer, &sent);

    // On Kafka consumers move delayed messages on, so none of the writer's version may run before all have arrived.
    let stamp = r#"echo "$ANYMQ_MESSAGE_ID $(date +%s%3N)""#;
    let line = format!("exec anymq consume t --group timed --count {} --exec '{stamp}'", sent.len());
    let arrivals = fleet.site.run(reader, &line);
    let found = consume(fleet, reader, "g", sent.len());
    assert_whole(&sent, &found, &["delay_ms"]);
    assert_whole(&consume(fleet, writer, "reference", sent.len()), &found, &[]);
    for message in found {
        let id = format!("{} ", message["message_id"].as_str().unwrap());
        let arrived: u64 = arrivals.lines().find_map(|line| line.strip_prefix(&id)).unwrap().parse().unwrap();
        assert!(arrived >= message["deliver_at_ms"].as_u64().unwrap(), "{id}came early");
    }
    fleet.remove(&["g", "reference", "timed"]);
}

pub(super) fn dead_letters_are_listed_purged_and_redriven(fleet: &Fleet, writer: Version, reader: Version) {
    let sent = samples();
    fleet.site.run(writer, "anymq declare t g");
    fleet.publish(writer, &sent);
    let fail = "--attempts 2 --backoff 1ms --exec 'echo declined >&2; exit 3'";
    fleet.site.run(writer, &format!("exec anymq consume t --group g --count {} {fail}", sent.len()));
    // The writer removes one too, so that the letters do not start where they first did.
    assert_eq!(fleet.json(writer, "anymq dlq purge t g --id absent --json")[0]["purged"], 1);
    let reference = fleet.json(writer, "anymq dlq list t g --json");

    fleet.await_counts(reader, "g", 0, sent.len() as u64 - 1);
    let letters = fleet.json(reader, "anymq dlq list t g --json");
    assert_whole(&reference, &letters, &[]);
    for letter in &letters {
        assert!(letter["error_msg"].as_str().unwrap().contains("declined"), "{}", letter["error_msg"]);
        assert_eq!(letter["origin"]["attempts"], 2);
    }
    assert_eq!(fleet.json(reader, "anymq dlq purge t g --id binary --json")[0]["purged"], 1);
    let rest = &sent[2..];
    assert_eq!(fleet.json(reader, "anymq dlq redrive t g --json")[0]["redriven"], rest.len());
    let reset_by_failure = ["error_code", "error_msg", "expires_at_ms", "persistent"];
    assert_whole(rest, &consume(fleet, reader, "g", rest.len()), &reset_by_failure);
    fleet.await_counts(writer, "g", 0, 0);
    fleet.remove(&["g"]);
}

/// The release handles 30 of 100 messages, and today's command exactly the others. Gives them in the order handled.
fn hand_over(fleet: &Fleet, options: &str) -> Vec<u32> {
    fleet.site.run(Released, &format!("anymq declare t g {options}"));
    fleet.publish_numbers(Released, 0..100);
    let consume = |version, count| {
        fleet.site.run(version, &format!("exec anymq consume t --group g --count {count} {options}"))
    };
    let first = consume(Released, 30);
    fleet.await_counts(Today, "g", 70, 0);
    let handled = numbers(&(first + &consume(Today, 70)));
    let mut sorted = handled.clone();
    sorted.sort_unstable();
    assert_eq!(sorted, Vec::from_iter(0..100));
    fleet.await_counts(Released, "g", 0, 0);
    handled
}

#[track_caller]
fn assert_conflict(fleet: &Fleet, version: Version, line: &str) {
    let mut process = fleet.site.spawn(version, line);
    process.ends_with(1);
    assert!(process.stderr().contains("ordered"), "{}", process.stderr());
}

pub(super) fn a_group_goes_on_from_its_position(fleet: &Fleet) {
    hand_over(fleet, "");
    assert_conflict(fleet, Today, "anymq declare t g --ordered");
    fleet.remove(&["g"]);
}

pub(super) fn an_ordered_group_keeps_its_setting_position_and_order(fleet: &Fleet) {
    fleet.site.run(Released, "anymq declare t unused --ordered");
    assert_conflict(fleet, Today, "anymq declare t unused");
    assert_keys_in_order(&hand_over(fleet, "--ordered"));
    // Today's command has left the setting as the release wrote it.
    assert_conflict(fleet, Released, "anymq declare t g");
    fleet.remove(&["g", "unused"]);
}

#[test]
#[should_panic(expected = "`headers` of \"full\"")]
fn a_lost_header_is_found() {
    let sent = samples();
    let mut found = sent.clone();
    found[3]["headers"].as_object_mut().unwrap().remove("raw");
    assert_whole(&sent, &found, &[]);
}
