//! Envelopes that cannot be decoded.

use anymq_core::engine::outside_strings;
use serde::Deserialize;

/// What can still be read of an envelope that cannot be decoded: enough to fail its call, and no other.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct PartialEnvelope {
    pub(crate) message_id: String,
    pub(crate) reply_topic: String,
    pub(crate) sender_id: String,
    pub(crate) receiver_id: String,
}

impl PartialEnvelope {
    pub(crate) fn read(bytes: &[u8]) -> Self {
        serde_json::from_slice(without_non_finite(bytes).as_deref().unwrap_or(bytes)).unwrap_or_default()
    }
}

/// Python writes `NaN` and `Infinity` bare, which is not JSON. Gives the text with a number in their place, if it has any.
pub(super) fn without_non_finite(json: &[u8]) -> Option<Vec<u8>> {
    let mut replaced: Option<Vec<u8>> = None;
    for (at, _) in outside_strings(json).filter(|(_, byte)| matches!(byte, b'N' | b'I')) {
        if let Some(word) = [&b"NaN"[..], b"Infinity"].into_iter().find(|word| json[at..].starts_with(word)) {
            replaced.get_or_insert_with(|| json.to_vec())[at..at + word.len()].fill(b'1');
        }
    }
    replaced
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_bare_non_finite_numbers_are_replaced() {
        assert_eq!(without_non_finite(br#"["NaN", NaN, -Infinity]"#).unwrap(), br#"["NaN", 111, -11111111]"#);
        assert_eq!(without_non_finite(br#"{"Infinity": "\" NaN"}"#), None);
    }
}
