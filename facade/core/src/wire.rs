//! The one codec for what a broker has no native field for. Its output is a stored format.
//!
//! To send, a backend puts what it can into native fields, names those [`Property`] values to [`encode`], and writes
//! the entries it gets back as headers. To receive, it builds a message from the native fields and passes it with all
//! headers to [`decode`], where anymq's entries win over the native fields.
//!
//! A property travels as `anymq-<name>`, and only when it is not the default. An entry that the broker cannot hold,
//! and a user's header whose name starts with `anymq-`, travels as `anymq-esc-<n>` with the value
//! `<h or p>.<name>.<value>`: `h` for a header and `p` for a property, the other two parts in unpadded URL-safe base64.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use bytes::Bytes;
use compact_str::{ToCompactString, format_compact};

use crate::{
    json_text::property_json,
    message::{Fields, HeaderValue, QueueMessage},
};

const RESERVED: &str = "anymq-";
const ESCAPED: &str = "anymq-esc-";
const ID: &str = "anymq-id";
const PRODUCER: &str = "anymq-producer";

/// A property that some broker has a native field for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "named after the getters of `QueueMessage`")]
pub enum Property {
    MessageId,
    /// The broker tells an absent payload from an empty one.
    AbsentPayload,
    /// The broker takes an empty body. Where it does not, send any placeholder; [`decode`] removes it.
    EmptyPayload,
    Key,
    Tag,
    IndexKeys,
    ContentType,
    CorrelationId,
    ReplyTo,
    AppId,
    Timestamp,
    DeliverAt,
    Priority,
    Persistent,
    Flag,
}

/// The properties of one message that its native fields carry exactly.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native(u32);

impl Native {
    /// These properties.
    pub fn of(properties: &[Property]) -> Self {
        properties.iter().fold(Self::default(), |native, &property| native.with(property, true))
    }

    /// Adds a property if `carried`.
    #[must_use]
    pub fn with(self, property: Property, carried: bool) -> Self {
        Self(self.0 | u32::from(carried) << property as u32)
    }

    /// Whether the property is in the set.
    pub fn has(self, property: Property) -> bool {
        self.0 >> property as u32 & 1 == 1
    }
}

/// Gives `put` every header that the broker must carry for this message, each name once.
///
/// `holds` says whether the broker returns a name and value unchanged, and without acting on it. It must accept
/// short ASCII names that start with `anymq-` when the value is printable ASCII and not empty.
pub fn encode(
    message: &QueueMessage,
    native: Native,
    holds: impl Fn(&str, &HeaderValue) -> bool,
    mut put: impl FnMut(&str, &HeaderValue),
) {
    let mut escapes = 0;
    let mut entry = |class: char, name: &str, value: &HeaderValue| {
        if (class == 'p' || !name.starts_with(RESERVED)) && holds(name, value) {
            return put(name, value);
        }
        let escaped = format!("{class}.{}.{}", BASE64.encode(name), BASE64.encode(value.as_bytes()));
        put(&format_compact!("{ESCAPED}{escapes}"), &escaped.into());
        escapes += 1;
    };
    properties(&message.0, native, |name, value| entry('p', name, &value.into()));
    for (name, value) in message.headers().iter() {
        entry('h', name, value);
    }
}

fn properties(f: &Fields, native: Native, mut put: impl FnMut(&str, &str)) {
    use Property as P;
    let lacks = |property| !native.has(property);
    let payload = match &f.payload {
        None if lacks(P::AbsentPayload) => Some("absent"),
        Some(bytes) if bytes.is_empty() && lacks(P::EmptyPayload) => Some("empty"),
        _ => None,
    };
    let texts = [
        (ID, Some(f.message_id.as_str()).filter(|id| !id.is_empty() && lacks(P::MessageId))),
        ("anymq-stand-in-id", f.id_is_stand_in.0.then_some("true")),
        ("anymq-payload", payload),
        ("anymq-error-msg", Some(f.rare.error_msg.as_str()).filter(|text| !text.is_empty())),
        ("anymq-key", f.key.as_deref().filter(|_| lacks(P::Key))),
        ("anymq-tag", f.rare.tag.as_deref().filter(|_| lacks(P::Tag))),
        ("anymq-content-type", f.content_type.as_deref().filter(|_| lacks(P::ContentType))),
        ("anymq-correlation-id", f.rare.correlation_id.as_deref().filter(|_| lacks(P::CorrelationId))),
        ("anymq-reply-to", f.rare.reply_to.as_deref().filter(|_| lacks(P::ReplyTo))),
        ("anymq-app-id", f.app_id.as_deref().filter(|_| lacks(P::AppId))),
        (PRODUCER, f.producer.as_deref()),
        ("anymq-persistent", (f.transient && lacks(P::Persistent)).then_some("false")),
        ("anymq-transaction-id", f.rare.transaction_id.as_deref()),
        ("anymq-only-group", f.rare.only_group.as_deref()),
        ("anymq-retry", f.rare.retry.as_deref()),
        ("anymq-signal", f.rare.signal.as_deref()),
    ];
    let unless_zero = |number: i128| (number != 0).then_some(number);
    let numbers = [
        ("anymq-error-code", unless_zero(f.rare.error_code.into())),
        ("anymq-timestamp", f.timestamp_ms.filter(|_| lacks(P::Timestamp)).map(Into::into)),
        ("anymq-expires-at", f.expires_at_ms.map(Into::into)),
        ("anymq-deliver-at", f.deliver_at_ms.filter(|_| lacks(P::DeliverAt)).map(Into::into)),
        ("anymq-delay-level", f.delay_level.map(Into::into)),
        ("anymq-priority", unless_zero(f.priority.into()).filter(|_| lacks(P::Priority))),
        ("anymq-flag", unless_zero(f.flag.into()).filter(|_| lacks(P::Flag))),
    ];
    for (name, text) in texts {
        if let Some(text) = text {
            put(name, text);
        }
    }
    for (name, number) in numbers {
        if let Some(number) = number {
            put(name, &number.to_compact_string());
        }
    }
    if !f.rare.index_keys.is_empty() && lacks(P::IndexKeys) {
        put("anymq-index-keys", &property_json(&f.rare.index_keys));
    }
    if let Some(origin) = &f.rare.origin {
        put("anymq-origin", &property_json(origin));
    }
}

/// Adds a broker's headers to the message that was read from its native fields.
///
/// Leave out what the broker adds for itself. This never fails: an `anymq-` entry that makes no sense stays a plain
/// header. Of a repeated name the last value wins.
pub fn decode<N: AsRef<str>>(
    from_native: QueueMessage,
    headers: impl IntoIterator<Item = (N, HeaderValue)>,
) -> QueueMessage {
    from_native.edit(|fields| {
        for (name, value) in headers {
            let name = name.as_ref();
            let understood = match value.as_str().filter(|_| name.starts_with(RESERVED)) {
                // Most messages have these two, and they are long. So they are moved, and not copied.
                Some(text) if name == ID && !text.is_empty() => {
                    fields.message_id = value.into_text().unwrap_or_default();
                    continue;
                }
                Some(_) if name == PRODUCER => {
                    fields.producer = value.into_text();
                    continue;
                }
                Some(text) => read_reserved(fields, name.as_bytes(), text),
                None => None,
            };
            if understood.is_none() {
                fields.headers.insert(name, value);
            }
        }
    })
}

/// [`decode`] for headers that are borrowed bytes, of which it copies only what the message keeps. Bytes of a name that are not
/// UTF-8 become U+FFFD.
pub fn decode_bytes<'a>(
    from_native: QueueMessage,
    headers: impl IntoIterator<Item = (&'a [u8], &'a [u8])>,
) -> QueueMessage {
    from_native.edit(|fields| {
        // An adapter's iterator may be an `Either` or a chain, and those are quicker under `for_each` than in a loop.
        headers.into_iter().for_each(|(name, value)| {
            if name.starts_with(RESERVED.as_bytes())
                && let Ok(text) = str::from_utf8(value)
                && read_reserved(fields, name, text).is_some()
            {
                return;
            }
            fields.headers.insert(&String::from_utf8_lossy(name), value.into());
        });
    })
}

/// Reads an `anymq-` entry into the fields. None means that it makes no sense.
fn read_reserved(fields: &mut Fields, name: &[u8], text: &str) -> Option<()> {
    if name.starts_with(ESCAPED.as_bytes()) {
        unescape(fields, text)
    } else {
        set_property(fields, name, text)
    }
}

fn unescape(fields: &mut Fields, text: &str) -> Option<()> {
    let (class, rest) = text.split_once('.')?;
    let (name, value) = rest.split_once('.')?;
    let name = String::from_utf8(BASE64.decode(name).ok()?).ok()?;
    let value = BASE64.decode(value).ok()?;
    match class {
        "h" => fields.headers.insert(&name, value.into()),
        "p" => set_property(fields, name.as_bytes(), str::from_utf8(&value).ok()?)?,
        _ => return None,
    }
    Some(())
}

fn set_property(f: &mut Fields, name: &[u8], text: &str) -> Option<()> {
    match name.strip_prefix(RESERVED.as_bytes())? {
        b"id" if !text.is_empty() => f.message_id = text.into(),
        b"stand-in-id" => f.id_is_stand_in.0 = text.parse().ok()?,
        b"payload" if text == "absent" => f.payload = None,
        b"payload" if text == "empty" => f.payload = Some(Bytes::new()),
        b"error-code" => f.rare.error_code = text.parse().ok()?,
        b"error-msg" => f.rare.error_msg = text.into(),
        b"key" => f.key = Some(text.into()),
        b"tag" => f.rare.tag = Some(text.into()),
        b"index-keys" => f.rare.index_keys = serde_json::from_str(text).ok()?,
        b"content-type" => f.content_type = Some(text.into()),
        b"correlation-id" => f.rare.correlation_id = Some(text.into()),
        b"reply-to" => f.rare.reply_to = Some(text.into()),
        b"app-id" => f.app_id = Some(text.into()),
        b"producer" => f.producer = Some(text.into()),
        b"timestamp" => f.timestamp_ms = Some(text.parse().ok()?),
        b"expires-at" => f.expires_at_ms = Some(text.parse().ok()?),
        b"deliver-at" => f.deliver_at_ms = Some(text.parse().ok()?),
        b"delay-level" => f.delay_level = Some(text.parse().ok().filter(|level| (1..=18).contains(level))?),
        b"priority" => f.priority = text.parse().ok().filter(|&priority| priority <= 9)?,
        b"persistent" => f.transient = !text.parse::<bool>().ok()?,
        b"flag" => f.flag = text.parse().ok()?,
        b"transaction-id" => f.rare.transaction_id = Some(text.into()),
        b"origin" => f.rare.origin = Some(serde_json::from_str(text).ok()?),
        b"only-group" => f.rare.only_group = Some(text.into()),
        b"retry" if text.starts_with('{') => f.rare.retry = Some(text.into()),
        b"signal" if text.starts_with('{') => f.rare.signal = Some(text.into()),
        _ => return None,
    }
    Some(())
}

/// Gives a decoded message that has no id a [stand-in](QueueMessage::has_stand_in_id), such as its place on the broker.
pub fn or_stand_in_id(message: QueueMessage, id: impl FnOnce() -> String) -> QueueMessage {
    if !message.message_id().is_empty() {
        return message;
    }
    message.with_message_id(id()).edit(|fields| fields.id_is_stand_in.0 = true)
}

/// Sets the read-only [`QueueMessage::transaction_id`] from a broker's native field.
pub fn with_transaction_id(message: QueueMessage, id: &str) -> QueueMessage {
    message.edit(|fields| fields.rare.transaction_id = Some(id.into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{
        arbitrary,
        engine::{Lifecycle, origin},
    };

    fn entries(
        message: &QueueMessage,
        holds: impl Fn(&str, &HeaderValue) -> bool,
    ) -> Vec<(String, HeaderValue)> {
        let mut entries = Vec::new();
        encode(message, Native::default(), holds, |name, value| {
            entries.push((name.to_owned(), value.clone()))
        });
        entries
    }

    fn printable(name: &str, value: &HeaderValue) -> bool {
        [name.as_bytes(), value.as_bytes()]
            .iter()
            .all(|part| !part.is_empty() && part.iter().all(u8::is_ascii_graphic))
    }

    #[test]
    fn defaults_and_native_properties_cost_no_header() {
        let message = QueueMessage::text("x").with_key("k").with_header("trace_id", "t-1");
        let mut names = Vec::new();
        encode(&message, Native::of(&[Property::Key]), printable, |name, _| names.push(name.to_owned()));
        assert_eq!(names, ["trace_id"]);
    }

    #[test]
    fn the_entries_are_frozen() {
        let line = r#"{"message_id":"m","error_code":0,"error_msg":"","key":"k","tag":"t","index_keys":["a","b"],
            "content_type":"c","correlation_id":"i","reply_to":"r","app_id":"a","producer":"p","timestamp_ms":1,
            "expires_at_ms":3,"deliver_at_ms":2,"delay_level":4,"priority":5,"persistent":false,"flag":-6,
            "transaction_id":"x","headers":{"anymq-key":"mine"}}"#;
        let message: QueueMessage = serde_json::from_str(line).unwrap();
        let show = |message: &QueueMessage| -> Vec<String> {
            entries(message, printable)
                .iter()
                .map(|(name, value)| format!("{name}={}", value.as_str().unwrap()))
                .collect()
        };
        let want = r#"anymq-id=m anymq-payload=absent anymq-key=k anymq-tag=t anymq-content-type=c
            anymq-correlation-id=i anymq-reply-to=r anymq-app-id=a anymq-producer=p anymq-persistent=false
            anymq-transaction-id=x anymq-only-group=g anymq-timestamp=1 anymq-expires-at=3 anymq-deliver-at=2
            anymq-delay-level=4 anymq-priority=5 anymq-flag=-6 anymq-index-keys=["a","b"]
            anymq-esc-0=h.YW55bXEta2V5.bWluZQ"#;
        assert_eq!(show(&message.with_only_group(Some("g"))), want.split_whitespace().collect::<Vec<_>>());

        let letter = QueueMessage::text("").with_expires_at_ms(3).into_dead_letter(
            origin("t", "g", "c", 7, 2),
            5,
            "no",
        );
        let origin = r#"anymq-origin={"topic":"t","group":"g","consumer":"c","failed_at_ms":7,"attempts":2,"expires_at_ms":3}"#;
        assert_eq!(
            show(&letter),
            ["anymq-payload=empty", "anymq-error-msg=no", "anymq-error-code=5", origin]
        );
    }

    #[test]
    fn a_senseless_reserved_entry_stays_a_header() {
        let foreign =
            [("anymq-priority", "12"), ("anymq-esc-0", "h.!.!"), ("anymq-new", "1"), ("anymq-origin", "1")];
        let message = decode(QueueMessage::text("x"), foreign.map(|(name, value)| (name, value.into())));
        let borrowed = foreign.map(|(name, value)| (name.as_bytes(), value.as_bytes()));
        assert_eq!(decode_bytes(QueueMessage::text("x"), borrowed), message);
        assert_eq!(message.priority(), 0);
        for (name, value) in foreign {
            assert_eq!(message.header(name), Some(value));
        }
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_message_survives_a_broker_that_holds_only_printable_ascii(message in arbitrary::message()) {
            let entries = entries(&message, printable);
            prop_assert!(entries.iter().all(|(name, value)| printable(name, value)));
            let body = if message.body().is_empty() { b"-" } else { message.body() };
            let borrowed = entries.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()));
            prop_assert_eq!(&decode_bytes(QueueMessage::new(body.to_vec()), borrowed), &message);
            prop_assert_eq!(decode(QueueMessage::new(body.to_vec()), entries), message);
        }
    }
}
