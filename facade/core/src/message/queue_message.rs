//! The message, with a getter and a setter for each property.

use std::{fmt, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
// It has no weak references, so a setter finds out without an atomic write that the fields are not shared.
use triomphe::Arc;

use super::{
    fields::Fields,
    headers::{HeaderValue, Headers},
    origin::Origin,
};
use crate::{
    error::{Error, ErrorKind, Result},
    excerpt::excerpt,
    json_text::to_json,
};

pub(crate) const JSON: &str = "application/json";

/// Bytes plus properties. Every property survives a trip through every backend.
///
/// The payload goes on the wire as it is. Cloning is cheap. With serde a message reads and writes its JSON form:
///
/// ```
/// use anymq_core::QueueMessage;
///
/// let line = r#"{"message_id":"msg-001","payload":{"task":"codegen"},"error_code":0,"error_msg":""}"#;
/// let message: QueueMessage = serde_json::from_str(line)?;
/// assert_eq!(message.content_type(), Some("application/json"));
/// assert_eq!(serde_json::to_string(&message)?, line);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct QueueMessage(pub(crate) Arc<Fields>);

macro_rules! text_properties {
    ($($(#[doc = $doc:literal])+ $name:ident $(in $part:ident)?, $with:ident;)*) => {$(
        $(#[doc = $doc])+
        #[inline]
        pub fn $name(&self) -> Option<&str> {
            self.0$(.$part)?.$name.as_deref()
        }

        #[doc = concat!("Sets [`", stringify!($name), "`](Self::", stringify!($name), ").")]
        #[must_use]
        pub fn $with(self, $name: impl AsRef<str>) -> Self {
            self.edit(|fields| fields$(.$part)?.$name = Some($name.as_ref().into()))
        }
    )*};
}

impl QueueMessage {
    /// A message with these bytes. [`QueueMessage::default`] has no payload at all, which differs from an empty one.
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self(Arc::new(Fields { payload: Some(payload.into()), ..Fields::default() }))
    }

    /// A message with this text as its payload, and no content type.
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(text.into())
    }

    /// A message with this value as JSON, and the content type `application/json`.
    pub fn json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(Self::new(to_json("value", value)?).with_content_type(JSON))
    }

    /// Reads the payload as JSON, whatever the content type says. In a handler this failure is permanent.
    pub fn decode_json<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        serde_json::from_slice(self.present_payload()?).map_err(|error| {
            self.undecodable(format_args!("its payload is not the expected JSON: {}", excerpt(error)))
        })
    }

    /// Reads the payload as UTF-8 text. In a handler this failure is permanent.
    pub fn decode_text(&self) -> Result<&str> {
        str::from_utf8(self.present_payload()?)
            .map_err(|error| self.undecodable(format_args!("its payload is not UTF-8: {error}")))
    }

    /// The payload, unless it is absent.
    #[inline]
    pub fn payload(&self) -> Option<&Bytes> {
        self.0.payload.as_ref()
    }

    /// The bytes of the payload; none if it is absent.
    #[inline]
    pub fn body(&self) -> &[u8] {
        self.0.payload.as_deref().unwrap_or_default()
    }

    /// Replaces the payload.
    #[must_use]
    pub fn with_payload(self, payload: impl Into<Bytes>) -> Self {
        self.edit(|fields| fields.payload = Some(payload.into()))
    }

    /// The id. Publishing fills an empty one with a UUID.
    #[inline]
    pub fn message_id(&self) -> &str {
        &self.0.message_id
    }

    /// Sets [`message_id`](Self::message_id).
    #[must_use]
    pub fn with_message_id(self, id: impl AsRef<str>) -> Self {
        self.edit(|fields| {
            fields.message_id = id.as_ref().into();
            fields.id_is_stand_in.0 = false;
        })
    }

    /// Whether the producer gave the message no id, so that the backend made one up on receiving it. Two copies of the message
    /// may then have different ids, and an id may come again once its topic is made anew.
    pub fn has_stand_in_id(&self) -> bool {
        self.0.id_is_stand_in.0
    }

    /// 0, or why handling failed.
    pub fn error_code(&self) -> i32 {
        self.0.rare.error_code
    }

    /// Empty, or why handling failed.
    pub fn error_msg(&self) -> &str {
        &self.0.rare.error_msg
    }

    /// Sets [`error_code`](Self::error_code) and [`error_msg`](Self::error_msg).
    #[must_use]
    pub fn with_error(self, code: i32, text: impl AsRef<str>) -> Self {
        self.edit(|fields| {
            fields.rare.error_code = code;
            fields.rare.error_msg = text.as_ref().into();
        })
    }

    text_properties! {
        /// The ordering key. An ordered group handles the messages of one key in publish order.
        key, with_key;
        /// The one tag that subscriptions can filter by.
        tag in rare, with_tag;
        /// The media type of the payload.
        content_type, with_content_type;
        /// The id of the message that this one answers.
        correlation_id in rare, with_correlation_id;
        /// Where an answer should go. anymq carries it and does not act on it.
        reply_to in rare, with_reply_to;
        /// The application that produced the message. Publishing fills it from the configuration.
        app_id, with_app_id;
        /// The instance that produced the message. Publishing fills it with the `Mq`'s instance name.
        producer, with_producer;
    }

    /// Business keys to look the message up by, which RocketMQ indexes.
    pub fn index_keys(&self) -> &[String] {
        &self.0.rare.index_keys
    }

    /// Replaces [`index_keys`](Self::index_keys).
    #[must_use]
    pub fn with_index_keys(self, keys: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.edit(|fields| fields.rare.index_keys = keys.into_iter().map(Into::into).collect())
    }

    /// When the message was produced, in milliseconds since 1970. Publishing fills it.
    pub fn timestamp_ms(&self) -> Option<u64> {
        self.0.timestamp_ms
    }

    /// Sets [`timestamp_ms`](Self::timestamp_ms).
    #[must_use]
    pub fn with_timestamp_ms(self, at: u64) -> Self {
        self.edit(|fields| fields.timestamp_ms = Some(at))
    }

    /// From when on no handler gets the message, in milliseconds since 1970.
    pub fn expires_at_ms(&self) -> Option<u64> {
        self.0.expires_at_ms
    }

    /// Sets [`expires_at_ms`](Self::expires_at_ms), in place of any TTL.
    #[must_use]
    pub fn with_expires_at_ms(self, at: u64) -> Self {
        self.edit(|fields| {
            fields.expires_at_ms = Some(at);
            if let Some(rare) = fields.rare.written_mut() {
                rare.ttl_ms = None;
            }
        })
    }

    /// Makes the message expire this long after it is published. It must be longer than any delay.
    #[must_use]
    pub fn with_ttl(self, ttl: Duration) -> Self {
        self.edit(|fields| {
            fields.expires_at_ms = None;
            fields.rare.ttl_ms = Some(whole_millis(ttl));
        })
    }

    /// Before when no handler gets the message, in milliseconds since 1970.
    pub fn deliver_at_ms(&self) -> Option<u64> {
        self.0.deliver_at_ms
    }

    /// Sets [`deliver_at_ms`](Self::deliver_at_ms), in place of any delay.
    #[must_use]
    pub fn with_deliver_at_ms(self, at: u64) -> Self {
        self.schedule(Some(at), None, None)
    }

    /// Has the broker hold the message this long after it is published, at most [`MAX_DELAY`](crate::MAX_DELAY).
    #[must_use]
    pub fn with_delay(self, delay: Duration) -> Self {
        self.schedule(None, Some(whole_millis(delay)), None)
    }

    /// The RocketMQ level that the delay was given as.
    pub fn delay_level(&self) -> Option<u8> {
        self.0.delay_level
    }

    /// Delays the message by a RocketMQ level, from 1 (a second) to 18 (two hours), on any backend. 0 is no delay.
    #[must_use]
    pub fn with_delay_level(self, level: u8) -> Self {
        self.schedule(None, None, (level > 0).then_some(level))
    }

    /// From 0, the default, to 9, the most urgent. It reorders only on a backend that has priorities.
    pub fn priority(&self) -> u8 {
        self.0.priority
    }

    /// Sets [`priority`](Self::priority). Publishing refuses one above 9.
    #[must_use]
    pub fn with_priority(self, priority: u8) -> Self {
        self.edit(|fields| fields.priority = priority)
    }

    /// Whether the message must survive a restart of the broker. True by default.
    pub fn persistent(&self) -> bool {
        !self.0.transient
    }

    /// Sets [`persistent`](Self::persistent).
    #[must_use]
    pub fn with_persistent(self, persistent: bool) -> Self {
        self.edit(|fields| fields.transient = !persistent)
    }

    /// A number for the application's own use, as in RocketMQ.
    pub fn flag(&self) -> i32 {
        self.0.flag
    }

    /// Sets [`flag`](Self::flag).
    #[must_use]
    pub fn with_flag(self, flag: i32) -> Self {
        self.edit(|fields| fields.flag = flag)
    }

    /// The transaction of a RocketMQ transactional message.
    pub fn transaction_id(&self) -> Option<&str> {
        self.0.rare.transaction_id.as_deref()
    }

    /// Where and when a dead letter failed.
    pub fn origin(&self) -> Option<&Origin> {
        self.0.rare.origin.as_deref()
    }

    /// For backends: the one group that a redriven or migrated message is for. The engine has other groups skip it.
    #[inline]
    pub fn only_group(&self) -> Option<&str> {
        self.0.rare.only_group.as_deref()
    }

    /// The application's own headers.
    pub fn headers(&self) -> &Headers {
        &self.0.headers
    }

    /// One header, if it is there and is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.0.headers.get(name)?.as_str()
    }

    /// Sets one header. Any name and any bytes will do, on every backend.
    #[must_use]
    pub fn with_header(self, name: impl AsRef<str>, value: impl Into<HeaderValue>) -> Self {
        self.edit(|fields| fields.headers.insert(name.as_ref(), value.into()))
    }

    /// Removes one header.
    #[must_use]
    pub fn without_header(self, name: &str) -> Self {
        self.edit(|fields| fields.headers.remove(name))
    }

    #[inline]
    pub(crate) fn edit(mut self, change: impl FnOnce(&mut Fields)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    fn schedule(self, at_ms: Option<u64>, delay_ms: Option<u64>, level: Option<u8>) -> Self {
        self.edit(|fields| {
            fields.deliver_at_ms = at_ms;
            fields.rare.delay_ms = delay_ms;
            fields.delay_level = level;
        })
    }

    fn present_payload(&self) -> Result<&[u8]> {
        self.0.payload.as_deref().ok_or_else(|| self.undecodable(format_args!("it has no payload")))
    }

    fn undecodable(&self, why: fmt::Arguments<'_>) -> Error {
        Error::new(ErrorKind::Decode, format!("cannot decode message {:?}: {why}", self.message_id()))
    }
}

/// Rounds up, so that a delay is never short.
fn whole_millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

macro_rules! from_payload {
    ($($source:ty => |$value:ident| $bytes:expr;)*) => {$(
        impl From<$source> for QueueMessage {
            fn from($value: $source) -> Self {
                Self::new($bytes)
            }
        }
    )*};
}
from_payload! {
    Bytes => |bytes| bytes;
    Vec<u8> => |bytes| bytes;
    String => |text| text;
    &str => |text| text.to_owned();
}
