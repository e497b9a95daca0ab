//! A message in RocketMQ's fields, and back.

use anymq_core::{
    Bytes, Error, ErrorKind, HeaderValue, MAX_DELAY, QueueMessage, Result,
    adapter::delay_of_level,
    wire::{self, Native, Property},
};
use rocketmq_model::common::{
    message::{STRING_HASH_SET, message_client_id_setter::MessageClientIDSetter},
    sys_flag::message_sys_flag::MessageSysFlag,
};

use crate::protocol::{
    ALL_TAGS, Frame, compression,
    send::{Record, is_property_text, put_property},
};

/// Of the 32,767 bytes that properties may take, the broker needs some for its own.
const MAX_PROPERTIES: usize = 32_767 - 1024;

/// Room for most messages' headers, anymq's included.
const USUAL_HEADERS: usize = 16;

/// Names that the broker acts on, and that the client's list of reserved names lacks.
const ALSO_RESERVED: [&str; 10] = [
    "INNER_NUM",
    "INNER_BASE",
    "INNER_MULTI_DISPATCH",
    "CHECK_IMMUNITY_TIME_IN_SECONDS",
    "TRANSACTION_CHECK_TIMES",
    "__transactionId__",
    "__SHARDINGKEY",
    "PROPERTY_FORWARD_QUEUE_ID",
    "REDIRECT",
    "TRACE_CONTEXT",
];

/// The property that marks an inbox's heartbeat. A user's header of this name travels escaped.
const HEARTBEAT: &str = "anymq-heartbeat";

/// The header that says why a compressed body is delivered as it is stored.
const UNDECODED: &str = "rocketmq-undecoded";

/// The broker refuses an empty body.
const PLACEHOLDER_BODY: Bytes = Bytes::from_static(b"-");

/// A level is sent as `DELAY` only if the time left is within this of the level's length.
const LEVEL_TOLERANCE_MS: u64 = 500;

/// The broker treats any higher level as this one.
const MAX_LEVEL: u32 = 18;

/// The broker refuses a timer beyond three days by its own clock. The engine waits out the last minute.
const MAX_TIMER_MS: u64 = MAX_DELAY.as_secs() * 1000 - 60_000;

/// How the broker can hold a message back.
#[derive(Clone, Copy)]
pub(crate) enum Delays {
    Timers,
    LevelsOnly,
}

pub(crate) fn to_native(message: &QueueMessage, now_ms: u64, delays: Delays) -> Result<Record> {
    let mut properties = String::with_capacity(256);
    put_property(&mut properties, "UNIQ_KEY", &MessageClientIDSetter::create_uniq_id());
    put_property(&mut properties, "WAIT", if message.persistent() { "true" } else { "false" });
    let native_tag = message.tag().filter(|tag| is_property_text(tag));
    if let Some(tag) = native_tag {
        put_property(&mut properties, "TAGS", tag);
    }
    let keys = message.index_keys();
    let has_native_keys =
        !keys.is_empty() && keys.iter().all(|key| is_property_text(key) && !key.contains(' '));
    if has_native_keys {
        put_property(&mut properties, "KEYS", &keys.join(" "));
    }
    let delay_ms = message.deliver_at_ms().map_or(0, |at| at.saturating_sub(now_ms));
    match delays {
        _ if delay_ms == 0 => {}
        Delays::Timers => put_delay(&mut properties, message.delay_level(), delay_ms, now_ms),
        Delays::LevelsOnly => put_property(&mut properties, "DELAY", &covering_level(delay_ms)?.to_string()),
    }
    let native = Native::of(&[Property::Flag])
        .with(Property::Tag, native_tag.is_some())
        .with(Property::IndexKeys, has_native_keys);
    wire::encode(message, native, fits_user_property, |name, value| {
        put_property(&mut properties, name, value.as_str().unwrap_or_default())
    });
    if properties.len() > MAX_PROPERTIES {
        let text = format!(
            "the message's headers take {} bytes on RocketMQ, which carries {MAX_PROPERTIES}; move some into the payload",
            properties.len()
        );
        return Err(Error::new(ErrorKind::TooLarge, text));
    }
    let body = message.payload().filter(|payload| !payload.is_empty()).cloned().unwrap_or(PLACEHOLDER_BODY);
    Ok(Record { body, flag: message.flag(), properties, waits: message.persistent(), delayed: delay_ms > 0 })
}

pub(crate) fn from_native(frame: &Frame, now_ms: u64) -> QueueMessage {
    let mut message = from_body(frame)
        .with_flag(frame.flag)
        .with_timestamp_ms(frame.born_timestamp.try_into().unwrap_or(0));
    let mut marked_transactional = false;
    let mut id = None;
    let mut delay_level = None;
    let mut timer_ms = None;
    let properties = frame.properties();
    let mut headers = Vec::with_capacity(USUAL_HEADERS);
    for (name, value) in properties.iter() {
        match name {
            "UNIQ_KEY" => id = Some(value),
            "TAGS" => message = message.with_tag(value),
            "KEYS" => message = message.with_index_keys(value.split(' ').filter(|key| !key.is_empty())),
            "__SHARDINGKEY" => message = message.with_key(value),
            "TRAN_MSG" => marked_transactional = value == "true",
            "DELAY" => delay_level = value.parse::<u32>().ok().filter(|&level| level > 0),
            "TIMER_DELIVER_MS" => timer_ms = value.parse::<u64>().ok(),
            _ if is_reserved(name) => {}
            _ => headers.push((name.as_bytes(), value.as_bytes())),
        }
    }
    let transactional = marked_transactional || MessageSysFlag::get_transaction_value(frame.sys_flag) != 0;
    message = match id {
        Some(id) if transactional => wire::with_transaction_id(message.with_message_id(id), id),
        Some(id) => message.with_message_id(id),
        None => message,
    };
    // A message with a level is stored in its queue when it falls due.
    let due_ms = match delay_level {
        Some(_) => Some(frame.store_timestamp.try_into().unwrap_or(0)),
        None => timer_ms,
    };
    if let Some(due_ms) = due_ms {
        // The broker has held the message already, so it is due whatever the clocks say.
        message = message.with_deliver_at_ms(due_ms.min(now_ms));
    }
    let level = delay_level.map(|level| level.min(MAX_LEVEL).to_string());
    let level_header = level.as_ref().map(|level| (&b"anymq-delay-level"[..], level.as_bytes()));
    let message = wire::decode_bytes(message, level_header.into_iter().chain(headers));
    wire::or_stand_in_id(message, || format!("{}-{}", frame.store_host, frame.commit_log_offset))
}

/// A half message of this producer group, and the message with the id of its new transaction.
pub(crate) fn to_half(
    message: &QueueMessage,
    producer_group: &str,
    now_ms: u64,
) -> Result<(Record, QueueMessage)> {
    let id = MessageClientIDSetter::create_uniq_id();
    let message = wire::with_transaction_id(message.clone(), &id);
    let mut record = to_native(&message, now_ms, Delays::Timers)?;
    // The broker would keep a timer's topic in place of the message's own.
    if record.delayed {
        let text = "RocketMQ cannot delay a transactional message; leave the delay out, or use the outbox of `anymq-sql`";
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    record.set_unique_key(&id);
    put_property(&mut record.properties, "TRAN_MSG", "true");
    put_property(&mut record.properties, "PGROUP", producer_group);
    Ok((record, message))
}

/// What the owner of an inbox writes into it to show that it is alive.
pub(crate) fn heartbeat() -> Record {
    let mut properties = String::new();
    put_property(&mut properties, HEARTBEAT, "1");
    // Waiting for a slave that is down would keep the inbox from opening.
    put_property(&mut properties, "WAIT", "false");
    Record { body: PLACEHOLDER_BODY, flag: 0, properties, waits: false, delayed: false }
}

pub(crate) fn is_heartbeat(frame: &Frame) -> bool {
    frame.body == PLACEHOLDER_BODY && frame.properties().iter().any(|(name, _)| name == HEARTBEAT)
}

/// The broker's filter for these tags. It lets every tag pass if one of them cannot be written in a filter.
pub(crate) fn tag_filter(tags: &[String]) -> String {
    let fits_filter = |tag: &String| {
        is_property_text(tag)
            && tag != ALL_TAGS
            && !tag.contains('|')
            && tag.trim_matches(|c| c <= ' ') == tag
    };
    if !tags.is_empty() && tags.iter().all(fits_filter) { tags.join("||") } else { ALL_TAGS.into() }
}

/// Writes the message's level if about its whole length is still to be waited, and otherwise a timer.
fn put_delay(properties: &mut String, level: Option<u8>, delay_ms: u64, now_ms: u64) {
    if let Some(level) = level
        && let Some(length) = delay_of_level(level)
        && delay_ms.abs_diff(length.as_millis() as u64) <= LEVEL_TOLERANCE_MS
    {
        put_property(properties, "DELAY", &level.to_string());
    } else {
        put_property(properties, "TIMER_DELIVER_MS", &(now_ms + delay_ms.min(MAX_TIMER_MS)).to_string());
    }
}

/// The shortest level that lasts about this long, or longer. A message that was held up on its way then comes late.
fn covering_level(delay_ms: u64) -> Result<u8> {
    let covers = |level: &u8| {
        delay_of_level(*level)
            .is_some_and(|length| length.as_millis() as u64 + LEVEL_TOLERANCE_MS >= delay_ms)
    };
    (1..=MAX_LEVEL as u8).find(covers).ok_or_else(|| {
        Error::new(
            ErrorKind::Unsupported,
            "RocketMQ 4 delays a message by 2h at most; use RocketMQ 5 for longer",
        )
    })
}

/// A body that cannot be decompressed is delivered as it is, with a header that says so.
fn from_body(frame: &Frame) -> QueueMessage {
    match compression::original_body(frame.sys_flag, &frame.body) {
        Ok(body) => QueueMessage::new(body),
        Err(why) => QueueMessage::new(frame.body.clone()).with_header(UNDECODED, why.to_string()),
    }
}

/// Whether a header can be a user property as it is. Any other header travels escaped.
fn fits_user_property(name: &str, value: &HeaderValue) -> bool {
    is_property_text(name) && !is_reserved(name) && value.as_str().is_some_and(is_property_text)
}

/// Whether the broker acts on a property of this name, or sets it. `BUYER_ID` is on its list, but is for users to set.
fn is_reserved(name: &str) -> bool {
    !name.starts_with("anymq-")
        && name != "BUYER_ID"
        && (STRING_HASH_SET.contains(name)
            || ALSO_RESERVED.contains(&name)
            || name.starts_with("__RMQ.TRANSIENT."))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anymq_core::arbitrary;
    use proptest::prelude::*;

    use super::*;

    const NOW: u64 = 1_800_000_000_000;

    /// What a consumer is handed for this body and these properties.
    fn stored(body: Bytes, flag: i32, properties: &str) -> Frame {
        let properties = format!("{properties}CLUSTER\u{1}c\u{2}MSG_REGION\u{1}r\u{2}TRACE_ON\u{1}true\u{2}");
        Frame {
            flag,
            queue_offset: 0,
            commit_log_offset: 77,
            sys_flag: 0,
            born_timestamp: 5,
            store_timestamp: NOW as i64 + 9000,
            store_host: ([127, 0, 0, 1], 10911).into(),
            body,
            topic: "t".into(),
            properties: properties.into(),
        }
    }

    /// The entries other than `UNIQ_KEY`, as `name=value;`.
    fn sent(message: &QueueMessage, now_ms: u64) -> String {
        let properties = to_native(message, now_ms, Delays::Timers).unwrap().properties;
        properties.split_once('\u{2}').unwrap().1.replace('\u{1}', "=").replace('\u{2}', ";")
    }

    fn sealed(message: QueueMessage) -> QueueMessage {
        arbitrary::sealed(message, NOW).unwrap()
    }

    proptest! {
        #![proptest_config(arbitrary::config())]
        #[test]
        fn every_message_comes_back_unchanged(message in arbitrary::message()) {
            let record = to_native(&message, NOW, Delays::Timers).unwrap();
            prop_assert!(!record.body.is_empty() && !record.delayed);
            prop_assert_eq!(from_native(&stored(record.body, record.flag, &record.properties), NOW), message);
        }
    }

    #[test]
    fn the_properties_are_frozen() {
        let message = QueueMessage::text("x")
            .with_message_id("m")
            .with_key("k")
            .with_tag("t")
            .with_index_keys(["a", "b"])
            .with_persistent(false)
            .with_header("BUYER_ID", "7")
            .with_header("DELAY", "3");
        let expected = "WAIT=false;TAGS=t;KEYS=a b;anymq-id=m;anymq-key=k;anymq-persistent=false;BUYER_ID=7;\
                        anymq-esc-0=h.REVMQVk.Mw;";
        assert_eq!(sent(&message, NOW), expected);
    }

    #[test]
    fn a_level_is_sent_as_a_level_only_while_its_whole_length_lies_ahead() {
        let message = sealed(QueueMessage::text("x").with_delay_level(3));
        assert!(sent(&message, NOW + 20).contains(";DELAY=3;"));
        let late = sent(&message, NOW + 4000);
        assert!(late.contains(&format!(";TIMER_DELIVER_MS={};", NOW + 10_001)) && !late.contains(";DELAY="));
        assert!(!to_native(&message, NOW + 10_001, Delays::Timers).unwrap().delayed);
    }

    #[test]
    fn without_timers_a_level_covers_what_is_left_of_a_delay() {
        let levels =
            [1, 1400, 9000, 10_001, 7_200_001, 7_300_000].map(|left_ms| covering_level(left_ms).ok());
        assert_eq!(levels, [Some(1), Some(1), Some(3), Some(3), Some(18), None]);
    }

    #[test]
    fn the_longest_delay_stays_under_the_brokers_limit() {
        let message = sealed(QueueMessage::text("x").with_delay(MAX_DELAY));
        let timer = NOW + (MAX_DELAY - Duration::from_secs(60)).as_millis() as u64;
        assert!(sent(&message, NOW).contains(&format!(";TIMER_DELIVER_MS={timer};")));
    }

    #[test]
    fn a_foreign_level_is_due_even_when_the_brokers_clock_is_ahead() {
        let message = from_native(&stored("x".into(), 0, "DELAY\u{1}99\u{2}"), NOW);
        assert_eq!((message.delay_level(), message.deliver_at_ms()), (Some(18), Some(NOW)));
        assert_eq!((message.message_id(), message.headers().len()), ("127.0.0.1:10911-77", 0));
    }

    #[test]
    fn a_body_that_cannot_be_decompressed_is_still_delivered() {
        let frame = Frame { sys_flag: 1 | 3 << 8, ..stored("not zlib".into(), 0, "") };
        let message = from_native(&frame, NOW);
        assert!(message.body() == b"not zlib" && message.header(UNDECODED).is_some(), "{message:?}");
    }

    #[test]
    fn headers_beyond_the_brokers_limit_are_too_large() {
        let message = QueueMessage::text("x").with_header("h", "v".repeat(32_000));
        assert_eq!(to_native(&message, NOW, Delays::Timers).err().unwrap().kind(), ErrorKind::TooLarge);
    }

    #[test]
    fn the_broker_filters_only_tags_that_a_filter_can_name() {
        let filter = |tags: &[&str]| tag_filter(&tags.iter().map(|&tag| tag.into()).collect::<Vec<_>>());
        assert_eq!((filter(&["a", "b c"]).as_str(), filter(&[]).as_str()), ("a||b c", "*"));
        for awkward in ["", "*", "a||b", "a|", " a", "a\n", "a\u{2}b"] {
            assert_eq!(filter(&["ok", awkward]), "*", "{awkward:?}");
        }
    }
}
