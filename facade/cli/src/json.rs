//! JSON that passes through as text, so that no number loses a digit.

use serde::Serialize;
use serde_json::value::RawValue;

use crate::{
    failure::{Failure, Outcome},
    output,
};

pub(crate) type Json = Box<RawValue>;

/// The same JSON without its line breaks. Those can only stand between tokens.
pub(crate) fn one_line(json: &RawValue) -> String {
    json.get().split(['\n', '\r']).map(|line| line.trim_matches([' ', '\t'])).collect()
}

/// The text itself if it is JSON, else a JSON string of it.
pub(crate) fn or_string(text: &str) -> serde_json::Result<Json> {
    serde_json::from_str(text).or_else(|_| serde_json::value::to_raw_value(text))
}

/// Adds a value to the buffer as one line.
pub(crate) fn push_line(buffer: &mut Vec<u8>, value: &impl Serialize) -> Outcome {
    serde_json::to_writer(&mut *buffer, value).map_err(Failure::failed)?;
    buffer.push(b'\n');
    Ok(())
}

pub(crate) async fn print(value: &impl Serialize) -> Outcome {
    let mut line = Vec::new();
    push_line(&mut line, value)?;
    output::data(line).await
}

/// A line for each.
pub(crate) async fn print_all(values: impl IntoIterator<Item = impl Serialize>) -> Outcome {
    let mut lines = Vec::new();
    for value in values {
        push_line(&mut lines, &value)?;
    }
    output::data(lines).await
}

/// Reports how many things a command has changed: under `key` in JSON, or else as "3 dead letters purged".
pub(crate) async fn report_count(number: u64, noun: &str, key: &str, done: &str, as_json: bool) -> Outcome {
    if as_json {
        return print(&serde_json::json!({ key: number })).await;
    }
    output::note(format!("{} {done}", output::count(number, noun)));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_line_keeps_every_token_as_it_was() {
        let pretty =
            or_string("{\r\n  \"a b\": [\n\t123456789012345678901234567890,\n 1.10 ],\"c\":\" \\n \"\n}\n");
        assert_eq!(
            one_line(&pretty.unwrap()),
            r#"{"a b": [123456789012345678901234567890,1.10 ],"c":" \n "}"#
        );
    }

    #[test]
    fn other_text_becomes_a_string() {
        for (text, json) in [("hi", r#""hi""#), ("", r#""""#), ("1\n2", r#""1\n2""#), ("007", r#""007""#)] {
            assert_eq!(or_string(text).unwrap().get(), json);
        }
    }
}
