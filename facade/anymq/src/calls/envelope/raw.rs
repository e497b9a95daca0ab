//! The fields of an envelope's JSON, before they are understood.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    fields::Extension,
    write::{REQUEST_CLASS, needs_escapes},
};

/// Every key that some writer of envelopes uses.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct RawEnvelope<'a> {
    #[serde(rename = "__class__", borrow)]
    pub(super) python_class: Option<Text<'a>>,
    pub(super) class: Option<Text<'a>>,
    pub(super) message_id: Option<Text<'a>>,
    pub(super) payload: Option<&'a RawValue>,
    pub(super) body: Option<&'a RawValue>,
    pub(super) error_code: Option<i32>,
    pub(super) error_msg: Option<Text<'a>>,
    #[serde(rename = "type")]
    pub(super) kind: Option<Text<'a>>,
    pub(super) result_type: Option<Text<'a>>,
    pub(super) reply_topic: Option<Text<'a>>,
    pub(super) request_id: Option<Text<'a>>,
    pub(super) sender_id: Option<Text<'a>>,
    pub(super) receiver_id: Option<Text<'a>>,
    pub(super) enable_stream: Option<bool>,
    pub(super) expire_at: Option<f64>,
    pub(super) seq: Option<u64>,
    pub(super) last_chunk: Option<bool>,
    pub(super) anymq: Option<Extension>,
}

/// Borrowed unless it has escapes.
#[derive(Debug, Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

impl<'a> RawEnvelope<'a> {
    pub(super) fn parse(json: &'a str) -> serde_json::Result<Self> {
        match Self::in_own_layout(json) {
            Some(raw) => Ok(raw),
            None => serde_json::from_str(json),
        }
    }

    /// Reads an envelope that is laid out as anymq writes it. Knowing which key comes next makes that several times as quick as serde.
    fn in_own_layout(json: &'a str) -> Option<Self> {
        let mut object = ObjectReader(json.strip_prefix("{\"__class__\":")?);
        let class = object.text()?;
        let is_request = class.0 == REQUEST_CLASS;
        let mut raw = Self { python_class: Some(class), ..Self::default() };
        raw.message_id = Some(object.name("message_id")?.text()?);
        raw.payload = object.name("payload")?.value()?;
        raw.error_code = object.name("error_code")?.value_or_default("0")?;
        raw.error_msg = Some(object.name("error_msg")?.text()?);
        raw.kind = Some(object.name("type")?.text()?);
        if is_request {
            raw.reply_topic = Some(object.name("reply_topic")?.text()?);
        } else {
            raw.result_type = Some(object.name("result_type")?.text()?);
        }
        raw.request_id = Some(object.name("request_id")?.text()?);
        raw.sender_id = Some(object.name("sender_id")?.text()?);
        raw.receiver_id = Some(object.name("receiver_id")?.text()?);
        if is_request {
            raw.enable_stream = object.name("enable_stream")?.value_or_default("false")?;
        } else {
            raw.seq = object.name("seq")?.value()?;
            raw.last_chunk = object.name("last_chunk")?.value()?;
        }
        raw.expire_at = object.name("expire_at")?.value()?;
        if let Some(extension) = object.name("anymq") {
            raw.anymq = extension.value_or_default("{}")?;
        }
        (object.0 == "}").then_some(raw)
    }
}

/// What is left of an object. Each method takes a part from its front, or gives `None` if something else is there.
struct ObjectReader<'a>(&'a str);

impl<'a> ObjectReader<'a> {
    /// It is inlined, so that the name is compared as a constant.
    #[inline(always)]
    fn name(&mut self, name: &str) -> Option<&mut Self> {
        self.0 = self.0.strip_prefix(",\"")?.strip_prefix(name)?.strip_prefix("\":")?;
        Some(self)
    }

    fn text(&mut self) -> Option<Text<'a>> {
        let inside = self.0.strip_prefix('"')?;
        let text = &inside[..memchr::memchr(b'"', inside.as_bytes())?];
        if needs_escapes(text) {
            return self.value();
        }
        self.0 = &inside[text.len() + 1..];
        Some(Text(text.into()))
    }

    /// Spares serde a value that is most often the default, whose JSON is given.
    #[inline(always)]
    fn value_or_default<T: Deserialize<'a> + Default>(&mut self, json: &str) -> Option<Option<T>> {
        let Some(rest) = self.0.strip_prefix(json) else { return self.value() };
        self.0 = rest;
        Some(Some(T::default()))
    }

    fn value<T: Deserialize<'a>>(&mut self) -> Option<T> {
        let mut values = serde_json::Deserializer::from_str(self.0).into_iter();
        let value = values.next()?.ok()?;
        self.0 = &self.0[values.byte_offset()..];
        Some(value)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{option, prelude::*, sample::select};

    use super::{
        super::fields::{DmqKind::*, Envelope},
        *,
    };

    fn written() -> impl Strategy<Value = String> {
        let kind = select(&[Request, Stop, Credit, Reply, Failure, Accepted][..]);
        let texts = proptest::array::uniform6("[a\"\\\\\n上]{0,3}");
        let body = select(&["", "0", "-1.5e400", "true", r#""a\"""#, r#"{"error_code": [1, {}]}"#][..]);
        let numbers = (any::<(i32, u64, bool)>(), option::of(0.0..2e9), option::of(any::<Option<u32>>()));
        (kind, texts, body, numbers).prop_map(|(kind, texts, body, numbers)| {
            let [message_id, error_msg, reply_topic, request_id, sender_id, receiver_id] =
                texts.map(Cow::Owned);
            let ((error_code, seq, flag), expire_at, run) = numbers;
            let envelope = Envelope {
                kind,
                message_id,
                body: body.into(),
                error_code,
                error_msg,
                reply_topic,
                request_id,
                sender_id,
                receiver_id,
                enable_stream: flag,
                expire_at,
                seq,
                last_chunk: flag,
                extension: run.map(|run| Extension { run, ..Extension::default() }),
            };
            String::from_utf8(envelope.write()).unwrap()
        })
    }

    /// What the short cut reads, and what serde does.
    fn read_both_ways(json: &str) -> (Option<String>, Option<String>) {
        let show = |raw: RawEnvelope<'_>| format!("{raw:?}");
        (RawEnvelope::in_own_layout(json).map(show), serde_json::from_str(json).ok().map(show))
    }

    proptest! {
        #![proptest_config(anymq_core::arbitrary::config())]

        #[test]
        fn all_that_anymq_writes_takes_the_short_cut(json in written()) {
            let (quick, by_serde) = read_both_ways(&json);
            prop_assert!(quick.is_some());
            prop_assert_eq!(quick, by_serde);
        }

        #[test]
        fn the_short_cut_reads_a_damaged_envelope_as_serde_does_or_not_at_all(
            json in written(),
            damage in "[ \"\\\\\n,:{}0.e-]?",
            cut in 0..2_usize,
        ) {
            for (at, first) in json.char_indices() {
                let damaged = [&json[..at], &damage, &json[at + cut * first.len_utf8()..]].concat();
                let (quick, by_serde) = read_both_ways(&damaged);
                prop_assert!(quick.is_none() || quick == by_serde, "{damaged}");
            }
        }
    }
}
