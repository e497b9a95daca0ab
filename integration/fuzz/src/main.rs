//! Feeds each input to the header codec, the JSON form and `DmqMessage`. None may panic, and what one accepts must
//! survive being written and read again.

#![no_main]

use anymq::{DmqMessage, HeaderValue, QueueMessage};
use anymq_core::engine::Lifecycle;
use anymq_core::wire::{self, Native};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    headers(input);
    json_form(input);
    envelope(input);
});

/// The input is lines of `name=value`, as a foreign producer's headers.
fn headers(input: &[u8]) {
    let entries = input.split(|&byte| byte == b'\n').map(|line| {
        let mut parts = line.splitn(2, |&byte| byte == b'=');
        (
            String::from_utf8_lossy(parts.next().unwrap_or_default()),
            HeaderValue::from(parts.next().unwrap_or_default()),
        )
    });
    let message = wire::decode(QueueMessage::text("x"), entries);
    let mut written = Vec::new();
    let is_plain = |name: &str, value: &HeaderValue| {
        name.is_ascii() && value.as_str().is_some_and(|text| !text.is_empty())
    };
    wire::encode(&message, Native::default(), is_plain, |name, value| {
        written.push((name.to_owned(), value.clone()))
    });
    assert_eq!(wire::decode(QueueMessage::text("x"), written), message);
    publishable(message);
}

fn json_form(input: &[u8]) {
    if let Ok(message) = serde_json::from_slice::<QueueMessage>(input) {
        let line = serde_json::to_string(&message).unwrap();
        assert_eq!(serde_json::from_str::<QueueMessage>(&line).unwrap(), message);
        publishable(message);
    }
}

/// A program may publish whatever it received.
fn publishable(message: QueueMessage) {
    if let Ok(sealed) = message.seal(1_800_000_000_000, "app", "instance", || "id".into()) {
        assert!(sealed.header_bytes() > 0 && sealed.priority() <= 9);
    }
}

fn envelope(input: &[u8]) {
    if let Ok(message) = DmqMessage::decode(input.to_vec()) {
        let written = message.encode();
        assert_eq!(DmqMessage::decode(written.clone()).unwrap().encode(), written);
    }
}
