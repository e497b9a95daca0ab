//! Keeping an error short and on one line, whatever input it quotes.

/// The most characters that are kept from each end. A parser says what it expected at the end.
const KEPT_CHARS: usize = 150;

/// The text without its middle, if it is long, and with control characters as escapes.
pub fn excerpt(text: impl ToString) -> String {
    let text = text.to_string();
    let head_end = text.char_indices().nth(KEPT_CHARS).map_or(text.len(), |(at, _)| at);
    let tail_start = text.char_indices().nth_back(KEPT_CHARS).map_or(0, |(at, _)| at);
    let short =
        if head_end < tail_start { format!("{}...{}", &text[..head_end], &text[tail_start..]) } else { text };
    let mut line = String::with_capacity(short.len());
    for c in short.chars() {
        if c.is_control() { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends_and_no_line_break() {
        assert_eq!(excerpt("a\nb\u{1b}"), r"a\nb\u{1b}");
        let short = excerpt(format!("found {}, expected a number", "上".repeat(1_000_000)));
        assert!(short.starts_with("found 上") && short.ends_with("上, expected a number"));
        assert!(short.chars().count() < 310);
    }
}
