//! Writing to stdout and stderr. A terminal never gets a control character from a message.

use std::{
    borrow::Cow,
    fmt::{Display, Write as _},
    io::{self, IsTerminal, Write},
    sync::LazyLock,
    time::{Duration, UNIX_EPOCH},
};

use anstyle::{AnsiColor, Style};

use crate::{
    failure::{Failure, Outcome},
    progress,
};

/// How much of each end of a long text an error quotes.
const KEPT_BYTES: usize = 80;

static STDOUT_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
static STDERR_IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stderr().is_terminal());

/// Writes data to stdout, and returns once it has left the process.
pub(crate) async fn data(bytes: Vec<u8>) -> Outcome {
    // A slow reader must not block the threads that keep the connection alive.
    tokio::task::spawn_blocking(move || data_blocking(&bytes)).await.map_err(Failure::failed)?
}

/// [`data`] with a line break after it.
pub(crate) async fn line(text: impl Into<Vec<u8>>) -> Outcome {
    let mut bytes = text.into();
    bytes.push(b'\n');
    data(bytes).await
}

/// [`data`] for callers that cannot wait asynchronously.
pub(crate) fn data_blocking(bytes: &[u8]) -> Outcome {
    let write = |bytes: &[u8]| {
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes).and_then(|()| stdout.flush())
    };
    let written = if *STDOUT_IS_TERMINAL {
        progress::suspended(|| write(escape(bytes, is_layout).as_bytes()))
    } else {
        write(bytes)
    };
    written.map_err(stdout_failure)
}

/// Writes the command's own text to stdout, with its colours if they are wanted.
pub(crate) fn styled(text: impl Display) -> Outcome {
    progress::suspended(|| write!(anstream::stdout(), "{text}")).map_err(stdout_failure)
}

fn stdout_failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::PipeClosed,
        _ => Failure::failed(format!("cannot write to stdout: {error}")),
    }
}

/// Writes to stderr. A failed write is ignored, since there is nowhere to report it.
pub(crate) fn stderr(bytes: &[u8]) {
    let shown: Cow<'_, [u8]> =
        if *STDERR_IS_TERMINAL { escape(bytes, is_layout).into_bytes().into() } else { bytes.into() };
    _ = progress::suspended(|| io::stderr().write_all(&shown));
}

pub(crate) fn note(text: impl Display) {
    stderr(format!("{text}\n").as_bytes());
}

pub(crate) fn warning(text: impl Display) {
    labelled("warning", AnsiColor::Yellow.on_default().bold(), text);
}

pub(crate) fn error(text: impl Display) {
    labelled("error", AnsiColor::Red.on_default().bold(), text);
}

pub(crate) fn labelled(label: &str, style: Style, text: impl Display) {
    let line = format!("{style}{label}:{style:#} {}\n", escape(text.to_string().as_bytes(), is_layout));
    _ = progress::suspended(|| anstream::stderr().write_all(line.as_bytes()));
}

/// `1 message`, `2 messages`
pub(crate) fn count(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('x') => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// A time in milliseconds since 1970, as RFC 3339.
pub(crate) fn time(ms: u64) -> impl Display {
    /// The end of the year 9999, after which a time cannot be printed.
    const LATEST_MS: u64 = 253_402_300_799_999;
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(ms.min(LATEST_MS)))
}

/// The start of a text that may be long, on one line and fit for a terminal.
pub(crate) fn excerpt(text: &[u8], chars: usize) -> String {
    // No character has more than four bytes.
    let text = String::from_utf8_lossy(&text[..text.len().min(4 * chars + 1)]);
    let start: String = text.chars().take(chars).collect();
    let more = if start.len() < text.len() { "..." } else { "" };
    escape((start.replace(['\n', '\r', '\t'], " ") + more).as_bytes(), |_| false)
}

/// Text that quotes input, on one line and without its middle if it is long.
pub(crate) fn abbreviate(text: &str) -> String {
    let (head, tail) = (
        text.floor_char_boundary(KEPT_BYTES),
        text.ceil_char_boundary(text.len().saturating_sub(KEPT_BYTES)),
    );
    let short = if head < tail { format!("{}...{}", &text[..head], &text[tail..]) } else { text.into() };
    escape(short.as_bytes(), |_| false)
}

fn is_layout(c: char) -> bool {
    matches!(c, '\n' | '\t')
}

/// Escapes invalid UTF-8, control characters and those that change the direction of text, except what `keep` accepts.
/// Escaped JSON has the same value.
pub(crate) fn escape(bytes: &[u8], keep: impl Fn(char) -> bool) -> String {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if is_unsafe(c) && !keep(c) {
                _ = write!(text, "\\u{:04x}", u32::from(c));
            } else {
                text.push(c);
            }
        }
        for byte in chunk.invalid() {
            _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_and_stray_bytes_are_spelled_out() {
        let bytes = ["a\x1b[2J\r\u{9b}\u{202e}\t订单\n".as_bytes(), b"\xff"].concat();
        assert_eq!(escape(&bytes, is_layout), "a\\u001b[2J\\u000d\\u009b\\u202e\t订单\n\\xff");
    }

    #[test]
    fn escaped_json_has_the_same_value() {
        let value = serde_json::json!({ "text": "\u{7f}\u{9b}\x1b" });
        let shown = escape(value.to_string().as_bytes(), is_layout);
        assert_eq!(serde_json::from_str::<serde_json::Value>(&shown).unwrap(), value);
    }
}
