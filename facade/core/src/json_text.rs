//! Writing JSON text, and looking at it without parsing it.

use bytes::Bytes;
use serde::Serialize;

use crate::error::{Error, ErrorKind};

/// The deepest nesting that `serde_json` reads into a value.
const MAX_DEPTH: usize = 127;

/// Each byte with its position, except the insides and closing quotes of strings.
pub fn outside_strings(json: &[u8]) -> impl Iterator<Item = (usize, u8)> {
    let mut in_string = false;
    let mut escaped = false;
    json.iter().copied().enumerate().filter(move |&(_, byte)| {
        let outside = !in_string;
        match byte {
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            _ => {}
        }
        outside
    })
}

/// Writes a value that a receiver can decode. `what` names it in an error, as "request" or "value" does.
pub fn to_json(what: &str, value: &(impl Serialize + ?Sized)) -> Result<Bytes, Error> {
    let refuse = |why: String| Error::new(ErrorKind::InvalidMessage, format!("the {what} {why}"));
    let json =
        serde_json::to_vec(value).map_err(|error| refuse(format!("cannot be written as JSON: {error}")))?;
    check_depth(&json).map_err(refuse)?;
    Ok(json.into())
}

/// A property of a message as JSON. Only strings and numbers come here, and those always serialize.
pub(crate) fn property_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Refuses what a receiver could not decode. The error is the end of a sentence about the text.
pub(crate) fn check_depth(json: &[u8]) -> Result<(), String> {
    if memchr::memchr2_iter(b'[', b'{', json).nth(MAX_DEPTH).is_none() {
        return Ok(());
    }
    let mut depth = 0_usize;
    for (_, byte) in outside_strings(json) {
        match byte {
            b'[' | b'{' if depth == MAX_DEPTH => {
                return Err(format!("is nested more than {MAX_DEPTH} deep; flatten it, or send it as text"));
            }
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_what_a_receiver_can_decode() {
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let wide = format!("[{}1]", "[],".repeat(500));
        let quoted = format!("{:?}", nested(500));
        for json in [nested(127), nested(128), nested(100_000), wide, quoted] {
            let decodes = serde_json::from_str::<serde_json::Value>(&json).is_ok();
            assert_eq!(check_depth(json.as_bytes()).is_ok(), decodes, "{json:.200}");
        }
    }
}
