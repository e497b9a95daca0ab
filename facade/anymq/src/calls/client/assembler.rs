//! Puts the replies of one call in order, drops duplicates, and notices what is missing.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::{DefaultHasher, Hash, Hasher},
};

use anymq_core::{Error, ErrorKind, Result, codes};
use bytes::Bytes;

use crate::calls::{
    envelope::{DmqKind, Envelope},
    flow::CHUNK_OVERHEAD,
};

#[derive(Default)]
pub(super) struct Assembler {
    is_stream: bool,
    max_buffered: usize,
    buffered: usize,
    ready: VecDeque<Bytes>,
    /// Chunks that overtook an earlier one.
    early: BTreeMap<u64, Bytes>,
    next: u64,
    /// How the call ends, once every chunk before that number is there.
    end: Option<(u64, Result<()>)>,
    /// The runs of an idempotent handler that have been heard from, the current one last.
    runs: Vec<u32>,
    digest: DefaultHasher,
    /// While a new run repeats what the reader has got already: how many chunks, and their digest.
    repeat: Option<(u64, u64)>,
    /// Whether any server has shown a sign of life.
    pub(super) heard: bool,
    /// How many chunks have fallen into place, in all runs.
    pub(super) progress: u64,
}

impl Assembler {
    pub(super) fn new(is_stream: bool, max_buffered: usize) -> Self {
        Self { is_stream, max_buffered, ..Self::default() }
    }

    pub(super) fn add(&mut self, reply: Envelope<'_>) {
        self.heard = true;
        if self.is_complete()
            || !self.follows_run(reply.extension.as_ref().and_then(|extension| extension.run))
        {
            return;
        }
        // The last chunk of a window may be of any size, so only one that comes after the limit is too much.
        let is_full = self.buffered > self.max_buffered;
        match reply.kind {
            DmqKind::Failure => {
                let code = if reply.error_code == 0 { codes::REMOTE_HANDLER } else { reply.error_code };
                // openJiuwen numbers a failure 0 even in mid-stream.
                self.end = Some((
                    reply.seq,
                    Err(Error::new(ErrorKind::Remote, reply.error_msg.into_owned()).with_code(code)),
                ));
            }
            DmqKind::Reply if !self.is_stream => self.answer(reply.body),
            DmqKind::Reply if reply.last_chunk => self.end = Some((reply.seq, Ok(()))),
            DmqKind::Reply if self.has(reply.seq) => {}
            DmqKind::Reply if is_full => {
                let text = "the stream's server has no flow control and ran too far ahead; read faster, or raise `limits.stream_buffer`";
                self.fail(Error::new(ErrorKind::Overloaded, text));
            }
            DmqKind::Reply => self.store(reply.seq, reply.body),
            _ => {}
        }
        if self.is_stream && matches!(self.end, Some((count, Ok(()))) if count < self.known()) {
            self.fail(incomplete("the stream's end came with fewer chunks than were sent"));
        }
    }

    /// Takes the one reply of an invoke, unless that has ended.
    pub(super) fn answer(&mut self, body: Bytes) {
        self.heard = true;
        if !self.is_complete() {
            self.store(0, body);
            self.end = Some((0, Ok(())));
        }
    }

    /// Ends the call after the chunks that are in order, unless it is complete.
    pub(super) fn interrupt(&mut self, error: Error) {
        if !self.is_complete() {
            self.fail(error);
        }
    }

    /// The next chunk, or how the call ended, or nothing yet.
    pub(super) fn take(&mut self) -> Option<Result<Option<Bytes>>> {
        if let Some(chunk) = self.ready.pop_front() {
            self.buffered -= chunk.len() + CHUNK_OVERHEAD;
            return Some(Ok(Some(chunk)));
        }
        match &self.end {
            Some((_, end)) if self.is_complete() => Some(end.clone().map(|()| None)),
            _ => None,
        }
    }

    /// The error for a stream that has stalled with a chunk missing.
    pub(super) fn gap(&self) -> Option<Error> {
        let missing = !self.early.is_empty() || self.end.is_some();
        missing.then(|| incomplete(&format!("chunk {} of the stream was lost on the way", self.next)))
    }

    fn is_complete(&self) -> bool {
        self.end.as_ref().is_some_and(|(count, _)| self.next >= *count)
    }

    /// How many chunks are known to exist.
    fn known(&self) -> u64 {
        let last_early = self.early.last_key_value().map(|(seq, _)| seq.saturating_add(1));
        self.next.max(last_early.unwrap_or(0)).max(self.repeat.map_or(0, |(count, _)| count))
    }

    fn fail(&mut self, error: Error) {
        self.drop_early();
        self.end = Some((0, Err(error)));
    }

    fn drop_early(&mut self) {
        self.buffered -=
            std::mem::take(&mut self.early).values().map(|chunk| chunk.len() + CHUNK_OVERHEAD).sum::<usize>();
    }

    /// A redelivered request runs again from chunk 0. The stream goes on only if the new run repeats the old exactly.
    fn follows_run(&mut self, run: Option<u32>) -> bool {
        let Some(run) = run.filter(|run| self.runs.last() != Some(run)) else { return true };
        if self.runs.contains(&run) {
            return false;
        }
        self.runs.push(run);
        if self.next > 0 {
            self.repeat.get_or_insert((self.next, self.digest.finish()));
        }
        self.drop_early();
        self.next = 0;
        self.digest = DefaultHasher::new();
        self.end = None;
        true
    }

    fn has(&self, seq: u64) -> bool {
        seq < self.next || self.early.contains_key(&seq)
    }

    fn store(&mut self, seq: u64, chunk: Bytes) {
        self.buffered += chunk.len() + CHUNK_OVERHEAD;
        if seq > self.next {
            self.early.insert(seq, chunk);
            return;
        }
        let mut in_order = Some(chunk);
        while let Some(chunk) = in_order {
            self.next += 1;
            self.progress += 1;
            if !self.runs.is_empty() {
                chunk.hash(&mut self.digest);
            }
            match self.repeat {
                None => self.ready.push_back(chunk),
                Some((count, digest)) => {
                    self.buffered -= chunk.len() + CHUNK_OVERHEAD;
                    if self.next == count && self.digest.finish() != digest {
                        return self.fail(incomplete(
                            "the stream's server was replaced, and the new one gave other chunks",
                        ));
                    }
                    if self.next == count {
                        self.repeat = None;
                    }
                }
            }
            in_order = self.early.remove(&self.next);
        }
    }
}

fn incomplete(why: &str) -> Error {
    Error::new(ErrorKind::Incomplete, format!("{why}; call again"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calls::envelope::Extension;

    /// Feeds `<seq>=<body>` and `<seq>.` (the end), each with `<run>:` in front or not, and reads what comes out.
    fn assemble(replies: &str) -> (String, Option<ErrorKind>) {
        let mut assembler = Assembler::new(true, 10 * CHUNK_OVERHEAD);
        for reply in replies.split(' ') {
            let (run, reply) =
                reply.split_once(':').map_or((None, reply), |(run, rest)| (run.parse().ok(), rest));
            let (seq, body) = reply.split_once(['=', '.']).unwrap();
            assembler.add(Envelope {
                kind: DmqKind::Reply,
                seq: seq.parse().unwrap(),
                body: body.to_owned().into(),
                last_chunk: body.is_empty(),
                extension: Some(Extension { run, ..Extension::default() }),
                ..Envelope::default()
            });
        }
        let mut text = String::new();
        loop {
            match assembler.take() {
                Some(Ok(Some(chunk))) => text.push_str(str::from_utf8(&chunk).unwrap()),
                Some(end) => return (text, end.err().map(|error| error.kind())),
                None => {
                    return (text, Some(assembler.gap().map_or(ErrorKind::Timeout, |error| error.kind())));
                }
            }
        }
    }

    #[test]
    fn duplicates_and_reordering_are_undone() {
        for replies in
            ["0=a 1=b 2=c 3.", "0=a 1=b 1=b 2=c 3. 3.", "3. 2=c 0=a 2=c 1=b", "0=a 1=b 0=a 1=b 2=c 3."]
        {
            assert_eq!(assemble(replies), ("abc".into(), None), "{replies}");
        }
    }

    #[test]
    fn a_gap_or_an_early_end_is_never_a_success() {
        for replies in ["0=a 2=c 3.", "0=a 3.", "0=a 2=c", "0=a 2=c 1.", "0=a 0."] {
            assert_eq!(assemble(replies), ("a".into(), Some(ErrorKind::Incomplete)), "{replies}");
        }
        assert_eq!(assemble("0=a"), ("a".into(), Some(ErrorKind::Timeout)));
    }

    #[test]
    fn a_second_run_continues_the_stream_only_if_it_repeats_the_first() {
        assert_eq!(assemble("7:0=a 7:1=b 8:0=a 7:2=x 9:0=a 9:1=b 9:2=c 9:3."), ("abc".into(), None));
        assert_eq!(
            assemble("7:0=a 7:1=b 8:0=x 8:1=b 8:2=c 8:3."),
            ("ab".into(), Some(ErrorKind::Incomplete))
        );
        assert_eq!(assemble("7:0=a 7:1=b 8:0=a 8:1."), ("ab".into(), Some(ErrorKind::Incomplete)));
    }

    #[test]
    fn a_server_that_runs_too_far_ahead_fails_the_stream_after_what_was_kept() {
        let flood: Vec<_> = (0..50).map(|seq| format!("{seq}=x")).collect();
        assert_eq!(assemble(&flood.join(" ")), ("x".repeat(10), Some(ErrorKind::Overloaded)));
    }
}
