//! What a message's properties weigh.

use compact_str::CompactString;

use super::queue_message::QueueMessage;
use crate::json_text::property_json;

/// What an entry costs beside its name and value, at most, in any broker's encoding.
const ENTRY_OVERHEAD: usize = 16;

impl QueueMessage {
    /// The bytes of all headers and text properties, as they count against `limits.headers`.
    pub fn header_bytes(&self) -> usize {
        let f = &*self.0;
        let length = |text: &Option<CompactString>| text.as_ref().map_or(0, CompactString::len);
        let usual = length(&f.key) + length(&f.content_type) + length(&f.app_id) + length(&f.producer);
        let rare = f.rare.written().map_or(0, |rare| {
            let texts = [&rare.tag, &rare.correlation_id, &rare.reply_to, &rare.transaction_id];
            // The origin and the index keys travel as JSON, where a control character takes six bytes.
            let origin = rare.origin.as_ref().map_or(0, |origin| property_json(origin).len());
            let index_keys =
                if rare.index_keys.is_empty() { 0 } else { property_json(&rare.index_keys).len() };
            texts.into_iter().map(length).sum::<usize>() + rare.error_msg.len() + origin + index_keys
        });
        let headers =
            f.headers.iter().map(|(name, value)| name.len() + value.as_bytes().len() + ENTRY_OVERHEAD);
        f.message_id.len() + usual + rare + headers.sum::<usize>()
    }
}
