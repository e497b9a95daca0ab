//! Reading stdin with bounded memory: whole, or line by line.

use std::{
    io::{self, BufRead, BufReader, IsTerminal, Read},
    sync::Arc,
};

use encoding_rs_io::DecodeReaderBytesBuilder;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::{
    failure::{Failure, Outcome},
    output,
};

/// The most lines, and the most bytes, that are read before they can be published.
const READ_AHEAD_LINES: usize = 1000;
const READ_AHEAD_BYTES: usize = 16 << 20;

#[derive(Clone, Copy)]
pub(crate) enum Encoding {
    /// Every byte as it is.
    Bytes,
    /// UTF-8 without a byte-order mark, also from UTF-16 that has one.
    Text,
}

/// All of stdin. Reading stops as soon as it is over the limit.
pub(crate) async fn read_all(encoding: Encoding, limit: usize) -> Outcome<Vec<u8>> {
    let (done, read) = oneshot::channel();
    on_own_thread(move || {
        let mut bytes = Vec::new();
        let reader = open(io::stdin().lock(), encoding);
        let outcome =
            reader.and_then(|reader| reader.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes));
        _ = done.send(outcome.map(|_| bytes));
    });
    match read.await.map_err(Failure::failed)? {
        Ok(bytes) if bytes.len() > limit => Err(Failure::failed(format!("stdin {}", over_the_limit(limit)))),
        Ok(bytes) => Ok(bytes),
        Err(error) => Err(Failure::failed(unreadable(error))),
    }
}

pub(crate) struct Line {
    /// Counted from 1.
    pub(crate) number: u64,
    /// The line without its ending, or why reading ends here.
    pub(crate) content: Result<Vec<u8>, String>,
    /// The line's share of the bytes that may be read ahead.
    _permit: Option<OwnedSemaphorePermit>,
}

/// The lines of stdin as they come. One that is longer than `limit` is the last, and is not read to its end.
pub(crate) fn lines(limit: usize) -> mpsc::Receiver<Line> {
    let (sender, receiver) = mpsc::channel(READ_AHEAD_LINES);
    on_own_thread(move || {
        let budget = Arc::new(Semaphore::new(READ_AHEAD_BYTES));
        let mut reader = open(io::stdin().lock(), Encoding::Text);
        for number in 1.. {
            let next = reader.as_mut().map_err(unreadable).and_then(|reader| next_line(reader, limit));
            let Some(content) = next.transpose() else { return };
            let is_last = content.is_err();
            let size = content.as_ref().map_or(0, Vec::len).min(READ_AHEAD_BYTES);
            let permit = futures::executor::block_on(budget.clone().acquire_many_owned(size as u32)).ok();
            if sender.blocking_send(Line { number, content, _permit: permit }).is_err() || is_last {
                return;
            }
        }
    });
    receiver
}

pub(crate) fn is_terminal() -> bool {
    io::stdin().is_terminal()
}

/// A read of stdin cannot be cancelled. On one of the runtime's threads, it would hold up the runtime's shutdown.
fn on_own_thread(read: impl FnOnce() + Send + 'static) {
    if is_terminal() {
        output::note("reading from the terminal; end with Ctrl-D");
    }
    std::thread::spawn(read);
}

fn open<'a>(mut source: impl BufRead + 'a, encoding: Encoding) -> io::Result<Box<dyn BufRead + 'a>> {
    // Only input that may start with a byte-order mark is decoded. The decoder waits for three bytes, which would hold
    // back a slow producer's short first line.
    Ok(match (encoding, source.fill_buf()?.first()) {
        (_, None) => Box::new(io::empty()),
        (Encoding::Text, Some(0xEF | 0xFE | 0xFF)) => Box::new(BufReader::new(
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source),
        )),
        _ => Box::new(source),
    })
}

fn next_line(reader: &mut impl BufRead, limit: usize) -> Result<Option<Vec<u8>>, String> {
    let mut line = Vec::new();
    if reader.take((limit as u64).saturating_add(2)).read_until(b'\n', &mut line).map_err(unreadable)? == 0 {
        return Ok(None);
    }
    line.truncate(without_ending(&line).len());
    if line.len() > limit { Err(format!("it {}", over_the_limit(limit))) } else { Ok(Some(line)) }
}

/// The line without its LF or CRLF.
pub(crate) fn without_ending(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line)
}

pub(crate) fn over_the_limit(limit: usize) -> String {
    format!(
        "is over the limit of {limit} bytes; store the data elsewhere and send a reference, or raise `limits.payload`"
    )
}

fn unreadable(error: impl std::fmt::Display) -> String {
    format!("cannot read stdin: {error}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(source: impl BufRead, limit: usize) -> Result<Vec<Vec<u8>>, String> {
        let mut reader = open(source, Encoding::Text).unwrap();
        std::iter::from_fn(|| next_line(&mut reader, limit).transpose()).collect()
    }

    #[test]
    fn every_way_to_save_a_file_gives_the_same_lines() {
        let marked = "\u{feff}订单\r\n\r\n b \r\n";
        let utf16 = |order: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(order).collect::<Vec<_>>();
        for file in ["订单\n\n b ".into(), marked.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            assert_eq!(read(&file[..], 10).unwrap(), ["订单".as_bytes(), b"", b" b "]);
        }
    }

    #[test]
    fn invalid_utf8_passes_through() {
        assert_eq!(read(&b"\xff\x00a\nb\r\xe9"[..], 10).unwrap(), [b"\xff\x00a", b"b\r\xe9"]);
        assert_eq!(read(&b"\xef\xbb\xbf\xe9\n"[..], 10).unwrap(), [b"\xe9"]);
    }

    #[test]
    fn the_limit_does_not_count_the_ending_and_stops_an_endless_line() {
        assert_eq!(read(&b"abc\r\n"[..], 3).unwrap(), [b"abc"]);
        assert!(read(&b"abcd\n"[..], 3).is_err());
        assert!(read(BufReader::new(io::repeat(b'x')), 3).unwrap_err().contains("limit of 3 bytes"));
    }
}
