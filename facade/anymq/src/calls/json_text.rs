//! Two questions about JSON text that serde cannot answer.

use anymq_core::engine::outside_strings;

/// The most containers around any value, as openJiuwen counts them: a datetime object is a plain value.
pub(super) fn nesting(json: &[u8]) -> usize {
    // For each open container: where it starts, and the deepest value in it so far.
    let (mut open, mut deepest): (Vec<(usize, usize)>, _) = (Vec::new(), 0);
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

/// Python writes `NaN` and `Infinity` bare, which is not JSON. Gives the text with a number in their place, if it has any.
pub(super) fn without_non_finite(json: &[u8]) -> Option<Vec<u8>> {
    let mut mended: Option<Vec<u8>> = None;
    for (at, _) in outside_strings(json).filter(|(_, byte)| matches!(byte, b'N' | b'I')) {
        if let Some(word) = [&b"NaN"[..], b"Infinity"].into_iter().find(|word| json[at..].starts_with(word)) {
            mended.get_or_insert_with(|| json.to_vec())[at..at + word.len()].fill(b'1');
        }
    }
    mended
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

    #[test]
    fn only_bare_non_finite_numbers_are_replaced() {
        assert_eq!(without_non_finite(br#"["NaN", NaN, -Infinity]"#).unwrap(), br#"["NaN", 111, -11111111]"#);
        assert_eq!(without_non_finite(br#"{"Infinity": "\" NaN"}"#), None);
    }
}
