//! Reading a message from a line, as `consume --json` prints it.

use anymq::{MessageQueueConfig, QueueMessage};

use crate::output;

/// JSON spells a control character in six bytes.
pub(crate) fn longest_line(config: &MessageQueueConfig) -> usize {
    config.max_payload().saturating_add(config.max_headers()).saturating_mul(6)
}

/// None for a blank line. `mend` ends the error for a line that is no message.
pub(crate) fn read(line: &[u8], mend: &str) -> Result<Option<QueueMessage>, String> {
    let text = str::from_utf8(line).ok().filter(|text| !text.contains('\0'));
    // Files that were joined have a byte-order mark where each began.
    let text = text.ok_or("it is not UTF-8; save the file as UTF-8")?.trim_start_matches('\u{feff}');
    if text.trim().is_empty() {
        return Ok(None);
    }
    serde_json::from_str(text).map(Some).map_err(|error| {
        let mut why = output::abbreviate(&error.to_string().replace(" at line 1 column ", " at column "));
        if let Some(field) = faulty_field(text) {
            why = format!("in `{}`, {why}", output::abbreviate(&field));
        }
        format!("it is not a message: {why}; {mend}")
    })
}

/// Where in a line that is no message the reading stops, if that is inside a field.
fn faulty_field(line: &str) -> Option<String> {
    let error =
        serde_path_to_error::deserialize::<_, QueueMessage>(&mut serde_json::Deserializer::from_str(line))
            .err()?;
    let path = error.path().to_string();
    (error.inner().is_data() && path != "." && !error.inner().to_string().starts_with("unknown field"))
        .then_some(path)
}
