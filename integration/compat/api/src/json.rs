//! Short forms for reading the JSON of cargo and rustdoc.

use serde_json::Value;

/// The elements of an array. Any other value has none.
pub(crate) fn elements(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// The text of a string. Any other value has none.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
