//! The JSON form of a message, which serde and the CLI use.

use std::{collections::BTreeMap, fmt};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error as _};
use serde_json::value::RawValue;

use super::{
    fields::{Fields, Rare, Remark},
    headers::{HeaderValue, Headers},
    origin::Origin,
    queue_message::{JSON, QueueMessage},
};
use crate::json_text::check_depth;

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Form {
    /// openJiuwen marks its own plain messages.
    #[serde(rename = "__class__", skip_serializing)]
    _class: Option<PlainClass>,
    message_id: String,
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "even_null")]
    payload: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_text: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
    error_code: i32,
    error_msg: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tag: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    index_keys: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_type: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    correlation_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reply_to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    app_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    producer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliver_at_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_level: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    persistent: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    flag: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    transaction_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Box<Origin>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    headers: BTreeMap<String, HeaderForm>,
}

#[derive(Deserialize)]
enum PlainClass {
    QueueMessage,
}

#[derive(Serialize, Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a header's value must be a string or {\"base64\": \"...\"}"
)]
enum HeaderForm {
    Text(String),
    Binary { base64: String },
}

/// `"payload": null` is the four bytes `null`, not an absent payload.
fn even_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<RawValue>>, D::Error> {
    Box::deserialize(deserializer).map(Some)
}

fn is_json(content_type: &str) -> bool {
    let essence = content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase();
    essence == JSON || essence.ends_with("+json")
}

/// The text as JSON that can sit in a line and be read back byte for byte.
fn inline_json(text: &str) -> Option<Box<RawValue>> {
    let value: &RawValue = serde_json::from_str(text).ok()?;
    let fits_a_line = value.get().len() == text.len() && !text.contains(['\n', '\r']);
    (fits_a_line && check_depth(text.as_bytes()).is_ok()).then(|| value.to_owned())
}

fn unbase64(what: &str, text: &str) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(text).map_err(|error| format!("{what} is not base64: {error}"))
}

impl Serialize for QueueMessage {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let f = &*self.0;
        let text = f.payload.as_deref().and_then(|bytes| str::from_utf8(bytes).ok());
        let payload = text.filter(|_| self.content_type().is_some_and(is_json)).and_then(inline_json);
        let header = |value: &HeaderValue| match value.as_str() {
            Some(text) => HeaderForm::Text(text.into()),
            None => HeaderForm::Binary { base64: BASE64_STANDARD.encode(value.as_bytes()) },
        };
        Form {
            _class: None,
            message_id: self.message_id().into(),
            payload_text: text.filter(|_| payload.is_none()).map(Into::into),
            payload_base64: f
                .payload
                .as_ref()
                .filter(|_| text.is_none())
                .map(|bytes| BASE64_STANDARD.encode(bytes)),
            content_type: self
                .content_type()
                .filter(|&given| payload.is_none() || given != JSON)
                .map(Into::into),
            payload,
            error_code: f.rare.error_code,
            error_msg: self.error_msg().into(),
            key: self.key().map(Into::into),
            tag: self.tag().map(Into::into),
            index_keys: f.rare.index_keys.clone(),
            correlation_id: self.correlation_id().map(Into::into),
            reply_to: self.reply_to().map(Into::into),
            app_id: self.app_id().map(Into::into),
            producer: self.producer().map(Into::into),
            timestamp_ms: f.timestamp_ms,
            expires_at_ms: f.expires_at_ms,
            ttl_ms: f.rare.ttl_ms,
            deliver_at_ms: f.deliver_at_ms,
            delay_ms: f.rare.delay_ms,
            delay_level: f.delay_level,
            priority: (f.priority != 0).then_some(f.priority),
            persistent: f.transient.then_some(false),
            flag: (f.flag != 0).then_some(f.flag),
            transaction_id: self.transaction_id().map(Into::into),
            origin: f.rare.origin.clone(),
            headers: f.headers.iter().map(|(name, value)| (name.into(), header(value))).collect(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for QueueMessage {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Object(form) = Object::deserialize(deserializer)?;
        form.into_fields().map(|fields| Self(fields.into())).map_err(D::Error::custom)
    }
}

/// A derived struct would also accept an array, and read `["a", "b"]` as an id and a payload.
struct Object(Form);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> serde::de::Visitor<'de> for Visitor {
            type Value = Object;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a JSON object such as {\"payload\": ...}")
            }

            fn visit_map<A: serde::de::MapAccess<'de>>(self, map: A) -> Result<Object, A::Error> {
                Form::deserialize(serde::de::value::MapAccessDeserializer::new(map)).map(Object)
            }
        }
        deserializer.deserialize_map(Visitor)
    }
}

impl Form {
    fn into_fields(self) -> Result<Fields, String> {
        let implied_type = self.payload.is_some().then(|| JSON.into());
        let payload: Option<Bytes> = match (self.payload, self.payload_text, self.payload_base64) {
            (None, None, None) => None,
            (Some(json), None, None) => {
                check_depth(json.get().as_bytes()).map_err(|why| format!("`payload` {why}"))?;
                Some(String::from(Box::<str>::from(json)).into())
            }
            (None, Some(text), None) => Some(text.into()),
            (None, None, Some(encoded)) => Some(unbase64("`payload_base64`", &encoded)?.into()),
            _ => return Err("give only one of `payload`, `payload_text` and `payload_base64`".into()),
        };
        if self.ttl_ms.is_some() && self.expires_at_ms.is_some() {
            return Err("give only one of `ttl_ms` and `expires_at_ms`".into());
        }
        if self.delay_ms.is_some() && (self.deliver_at_ms.is_some() || self.delay_level.is_some()) {
            return Err("give `delay_ms` without `deliver_at_ms` and `delay_level`".into());
        }
        let mut headers = Headers::default();
        for (name, value) in self.headers {
            let value = match value {
                HeaderForm::Text(text) => text.into(),
                HeaderForm::Binary { base64 } => unbase64(&format!("header {name:?}"), &base64)?.into(),
            };
            headers.insert(&name, value);
        }
        let rare = Rare {
            error_code: self.error_code,
            error_msg: self.error_msg.into(),
            tag: self.tag.map(Into::into),
            index_keys: self.index_keys,
            correlation_id: self.correlation_id.map(Into::into),
            reply_to: self.reply_to.map(Into::into),
            ttl_ms: self.ttl_ms,
            delay_ms: self.delay_ms,
            transaction_id: self.transaction_id.map(Into::into),
            origin: self.origin,
            only_group: None,
            retry: None,
            signal: None,
        };
        Ok(Fields {
            message_id: self.message_id.into(),
            id_is_stand_in: Remark(false),
            payload,
            key: self.key.map(Into::into),
            content_type: self.content_type.map(Into::into).or(implied_type),
            app_id: self.app_id.map(Into::into),
            producer: self.producer.map(Into::into),
            timestamp_ms: self.timestamp_ms,
            expires_at_ms: self.expires_at_ms,
            deliver_at_ms: self.deliver_at_ms,
            delay_level: self.delay_level.filter(|&level| level > 0),
            priority: self.priority.unwrap_or_default(),
            transient: self.persistent == Some(false),
            flag: self.flag.unwrap_or_default(),
            headers,
            rare: rare.into(),
        })
    }
}

impl fmt::Debug for QueueMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QueueMessage{}", serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{arbitrary, engine::Lifecycle};

    fn payload_field(message: &QueueMessage) -> Vec<String> {
        let form: BTreeMap<String, Box<RawValue>> =
            serde_json::from_str(&serde_json::to_string(message).unwrap()).unwrap();
        form.into_keys().filter(|key| key.starts_with("payload")).collect()
    }

    #[test]
    fn the_payload_takes_the_most_readable_form_that_keeps_its_bytes() {
        let json = |text: &str| QueueMessage::text(text).with_content_type("application/json; charset=utf-8");
        assert_eq!(payload_field(&json(r#"{"a": 1e400}"#)), ["payload"]);
        assert_eq!(payload_field(&json("null")), ["payload"]);
        for text in [" 1", "1\n", "{\n}", "{", ""] {
            assert_eq!(payload_field(&json(text)), ["payload_text"], "{text:?}");
        }
        assert_eq!(payload_field(&QueueMessage::text("1")), ["payload_text"]);
        assert_eq!(payload_field(&QueueMessage::new(vec![0xff])), ["payload_base64"]);
        assert!(payload_field(&QueueMessage::default()).is_empty());
    }

    #[test]
    fn reading_payload_keeps_its_exact_bytes() {
        let message: QueueMessage =
            serde_json::from_str(r#"{"payload": { "b":1.50, "a":  null } }"#).unwrap();
        assert_eq!(message.body(), br#"{ "b":1.50, "a":  null }"#);
        let null: QueueMessage =
            serde_json::from_str(r#"{"__class__": "QueueMessage", "payload": null}"#).unwrap();
        assert_eq!(null.body(), b"null");
    }

    #[test]
    fn a_bad_form_says_what_is_wrong() {
        for (line, why) in [
            (r#"{"paylod": 1}"#, "unknown field `paylod`"),
            (r#"{"payload": 1, "payload_text": ""}"#, "only one of"),
            (r#"{"payload_base64": "*"}"#, "not base64"),
            (r#"{"headers": {"a": 1}}"#, "must be a string"),
            (r#"{"ttl_ms": 1, "expires_at_ms": 2}"#, "only one of"),
            ("[]", "a JSON object"),
        ] {
            let error = serde_json::from_str::<QueueMessage>(line).unwrap_err().to_string();
            assert!(error.contains(why), "{error}");
        }
    }

    proptest! {
        #![proptest_config(arbitrary::config())]

        #[test]
        fn any_message_survives_its_json_form(message in arbitrary::message()) {
            let message = message.with_only_group(None);
            let line = serde_json::to_string(&message).unwrap();
            prop_assert!(!line.contains('\n'));
            prop_assert_eq!(serde_json::from_str::<QueueMessage>(&line).unwrap(), message);
        }
    }
}
