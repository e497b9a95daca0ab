//! How deep JSON text is nested, as openJiuwen counts it.

use anymq_core::engine::outside_strings;

/// The most containers around any value, as openJiuwen counts them: a datetime object is a plain value.
pub(super) fn nesting(json: &[u8]) -> usize {
    // For each open container: where it starts, and the deepest value in it so far.
    let mut open: Vec<(usize, usize)> = Vec::new();
    let mut deepest = 0;
    for (at, byte) in outside_strings(json) {
        let depth = match byte {
            b'{' | b'[' => {
                open.push((at, open.len()));
                continue;
            }
            b'}' | b']' => match open.pop() {
                Some((start, inner)) if inner == open.len() + 1 && is_datetime(&json[start..=at]) => {
                    open.len()
                }
                Some((_, inner)) => inner,
                None => continue,
            },
            b' ' | b'\t' | b'\r' | b'\n' => continue,
            _ => open.len(),
        };
        let slot = open.last_mut().map_or(&mut deepest, |(_, inner)| inner);
        *slot = depth.max(*slot);
    }
    deepest
}

fn is_datetime(object: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Marked<'a> {
        #[serde(rename = "__type__")]
        kind: &'a str,
    }
    object.starts_with(b"{")
        && serde_json::from_slice::<Marked<'_>>(object).is_ok_and(|marked| marked.kind == "datetime")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nesting_counts_containers_around_values() {
        for (json, depth) in [
            ("1", 0),
            ("[]", 0),
            ("[[ ]]", 1),
            (r#"{"a": [1], "b": "[[[\"[["}"#, 2),
            (r#"[{"__type__": "datetime", "value": "2025-01-02T03:04:05"}]"#, 1),
            (r#"[{"__type__": "other", "value": "x"}]"#, 2),
        ] {
            assert_eq!(nesting(json.as_bytes()), depth, "{json}");
        }
    }
}
