//! A message as a row of `messages`: its payload, and all else as headers in one JSON object.

use std::collections::BTreeMap;

use anymq_core::{
    Bytes, HeaderValue, QueueMessage,
    wire::{self, Native, Property},
};

type Headers = BTreeMap<String, String>;

pub(crate) struct Record {
    pub(crate) headers: String,
    pub(crate) payload: Option<Bytes>,
}

impl Record {
    pub(crate) fn encode(message: &QueueMessage) -> Self {
        let native = Native::of(&[Property::AbsentPayload, Property::EmptyPayload]);
        let is_text = |_: &str, value: &HeaderValue| value.as_str().is_some();
        let mut headers = Headers::new();
        wire::encode(message, native, is_text, |name, value| {
            headers.insert(name.into(), value.as_str().unwrap_or_default().into());
        });
        let headers = serde_json::to_string(&headers).expect("text can always be written as JSON");
        Self { headers, payload: message.payload().cloned() }
    }

    /// Headers that are not such an object arrive as one header, so that the message holds up no other.
    pub(crate) fn decode(self) -> QueueMessage {
        let message = self.payload.map_or_else(QueueMessage::default, QueueMessage::new);
        match serde_json::from_str::<Headers>(&self.headers) {
            Ok(headers) => {
                wire::decode(message, headers.into_iter().map(|(name, value)| (name, value.into())))
            }
            Err(_) => message.with_header("sqlite-undecoded", self.headers),
        }
    }

    pub(crate) fn size(&self) -> usize {
        self.headers.len() + self.payload.as_ref().map_or(0, Bytes::len)
    }
}

/// The time as the tables have it.
pub(crate) fn now() -> i64 {
    anymq_core::now_ms() as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_comes_back_as_it_was() {
        for message in anymq_core::arbitrary::sample(200) {
            assert_eq!(Record::encode(&message).decode(), message);
        }
    }

    #[test]
    fn a_row_with_spoilt_headers_is_still_a_message() {
        let message = Record { headers: "{oops".into(), payload: Some("body".into()) }.decode();
        assert_eq!((message.body(), message.header("sqlite-undecoded")), (&b"body"[..], Some("{oops")));
    }
}
