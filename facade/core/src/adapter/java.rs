//! What it takes to choose the same partition as a broker's Java client.

/// Java's `String.hashCode`. Each broker's client has its own rule for a negative result.
pub fn java_string_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_hashes_as_in_java() {
        let hashes = ["", "hello", "😀", "polygenelubricants"].map(java_string_hash);
        assert_eq!(hashes, [0, 99_162_322, 1_772_899, i32::MIN]);
    }
}
