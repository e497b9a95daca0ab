//! Seeded generators of awkward messages, for property tests of a mapping.

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::{
    error::Result,
    message::{
        HeaderValue, QueueMessage,
        lifecycle::{Lifecycle, origin},
    },
    wire,
};

/// Names that some broker, or anymq itself, gives a meaning.
const LOADED_NAMES: &[&str] = &[
    "DELAY",
    "TAGS",
    "KEYS",
    "WAIT",
    "UNIQ_KEY",
    "BUYER_ID",
    "TIMER_DELIVER_MS",
    "__SHARDINGKEY",
    "REAL_TOPIC",
    "x-death",
    "x-delivery-count",
    "x-match",
    "CC",
    "BCC",
    "anymq-key",
    "anymq-esc-0",
    "anymq-payload",
];

/// A configuration for `proptest!` with a fixed seed, so that every run tries the same cases.
pub fn config() -> Config {
    Config {
        cases: 512,
        rng_seed: RngSeed::Fixed(0x616e_796d),
        failure_persistence: None,
        ..Config::default()
    }
}

/// The first `count` values of [`message`], the same on every run.
pub fn sample(count: usize) -> Vec<QueueMessage> {
    let mut runner = TestRunner::new(config());
    let strategy = message();
    (0..count).filter_map(|_| strategy.new_tree(&mut runner).ok()).map(|tree| tree.current()).collect()
}

/// A message as the engine would hand it to a backend at `now_ms`: with an id, a timestamp and absolute times.
pub fn sealed(message: QueueMessage, now_ms: u64) -> Result<QueueMessage> {
    message.seal(now_ms, "app", "host", || "id".into())
}

fn text() -> impl Strategy<Value = String> {
    let awkward = ['\0', '\u{1}', '\u{2}', ' ', '\n', '|', '*', '"', '\\', '%', '.', 'a', 'é', '上', '😀'];
    prop_oneof![
        5 => "[a-zA-Z0-9_.-]{1,12}",
        3 => vec(select(awkward.to_vec()), 0..6).prop_map(String::from_iter),
        1 => vec(any::<char>(), 0..8).prop_map(String::from_iter),
        1 => prop_oneof![(254..258usize).prop_map(|length| "x".repeat(length)), Just("上".repeat(86))],
    ]
}

fn header() -> impl Strategy<Value = (String, HeaderValue)> {
    let name = prop_oneof![3 => text(), 1 => select(LOADED_NAMES).prop_map(String::from)];
    (
        name,
        prop_oneof![3 => text().prop_map(HeaderValue::from), 1 => vec(any::<u8>(), 0..9).prop_map(HeaderValue::from)],
    )
}

fn body() -> impl Strategy<Value = QueueMessage> {
    prop_oneof![
        Just(QueueMessage::default()),
        Just(QueueMessage::text("")),
        text().prop_map(QueueMessage::text),
        vec(any::<u8>(), 1..64).prop_map(QueueMessage::new),
        text().prop_filter_map("text is always JSON", |text| QueueMessage::json(&[text]).ok()),
    ]
}

/// Any message as a backend may be given it: sealed, due already, and far from expiring.
pub fn message() -> impl Strategy<Value = QueueMessage> {
    let past = || prop_oneof![Just(0), 1..1_700_000_000_000u64];
    let times = (past(), option::of(past()), option::of(4_000_000_000_000..5_000_000_000_000u64), 0..=18u8);
    let numbers =
        (prop_oneof![Just(0), any::<i32>()], 0..=9u8, any::<bool>(), option::of((any::<i32>(), text())));
    let lists = (vec(option::of(text()), 7), vec(text(), 0..3), vec(header(), 0..5));
    (body(), text(), times, numbers, lists, 0..8).prop_map(|(body, id, times, numbers, lists, stage)| {
        let (timestamp, deliver_at, expires_at, level) = times;
        let (flag, priority, persistent, error) = numbers;
        let (texts, index_keys, headers) = lists;
        let setters: [fn(QueueMessage, String) -> QueueMessage; 7] = [
            QueueMessage::with_key,
            QueueMessage::with_tag,
            QueueMessage::with_content_type,
            QueueMessage::with_correlation_id,
            QueueMessage::with_reply_to,
            QueueMessage::with_app_id,
            |message, id| wire::with_transaction_id(message, &id),
        ];
        let mut message = body
            .with_message_id(if id.is_empty() { "id" } else { &id })
            .with_app_id("app")
            .with_producer("host-1")
            .with_timestamp_ms(timestamp)
            .with_index_keys(index_keys)
            .with_flag(flag)
            .with_priority(priority)
            .with_persistent(persistent)
            .edit(|fields| {
                (fields.deliver_at_ms, fields.expires_at_ms) = (deliver_at, expires_at);
                fields.delay_level = deliver_at.map(|_| level).filter(|level| level % 3 == 1);
            });
        for (set, text) in setters.into_iter().zip(texts) {
            if let Some(text) = text {
                message = set(message, text);
            }
        }
        for (name, value) in headers {
            message = message.with_header(name, value);
        }
        if let Some((code, text)) = error {
            message = message.with_error(code, text);
        }
        match stage {
            0 => message.into_dead_letter(
                origin("a.b", "g", "host-2", timestamp, 3),
                110_212,
                "it \"failed\"\n",
            ),
            1 => message.with_only_group(Some("g")),
            _ => message,
        }
    })
}
