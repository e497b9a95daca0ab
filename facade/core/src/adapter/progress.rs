//! How far a group has got in one partition, in a form that can be stored for the partition's next owner.

use std::ops::Range;

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

/// A partition's position, and the offsets beyond it that are finished already.
///
/// One message in backoff holds the position, however many are handled behind it. With this the next owner skips those.
/// [`OffsetTracker::progress`](super::OffsetTracker::progress) gives it, and
/// [`OffsetTracker::resume`](super::OffsetTracker::resume) takes it.
///
/// The encoding is a stored format: LEB128 numbers. The first is the position. Then come pairs, each of how many offsets are
/// unfinished and how many after those are finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    position: u64,
    /// In rising order. None is empty, and none touches the position or another.
    finished: Vec<Range<u64>>,
}

impl Progress {
    /// A position with nothing finished beyond it.
    pub fn at(position: u64) -> Self {
        Self { position, finished: Vec::new() }
    }

    /// The lowest offset that is not finished.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// One past the last finished offset.
    pub fn end(&self) -> u64 {
        self.finished.last().map_or(self.position, |range| range.end)
    }

    /// How many offsets beyond the position are finished.
    pub fn finished_count(&self) -> u64 {
        self.finished.iter().map(|range| range.end - range.start).sum()
    }

    /// Whether an offset lies before the position, or is finished beyond it.
    pub fn is_finished(&self, offset: u64) -> bool {
        offset < self.position || self.finished.iter().any(|range| range.contains(&offset))
    }

    /// Whether a stored progress still holds, given the group's committed position and the offset after the log's last
    /// message. It does not once someone else has moved the position, or the log has lost its tail.
    pub fn is_valid(&self, committed: u64, log_end: u64) -> bool {
        self.position == committed && self.end() <= log_end
    }

    /// As many of the finished offsets as fit into `max_bytes`, lowest first. The position is written in any case.
    pub fn to_bytes(&self, max_bytes: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        write_number(&mut bytes, self.position);
        let mut end = self.position;
        for range in &self.finished {
            let fitted = bytes.len();
            write_number(&mut bytes, range.start - end);
            write_number(&mut bytes, range.end - range.start);
            if bytes.len() > max_bytes {
                bytes.truncate(fitted);
                break;
            }
            end = range.end;
        }
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and gives `None` for anything malformed.
    pub fn from_bytes(mut bytes: &[u8]) -> Option<Self> {
        let mut progress = Self::at(read_number(&mut bytes)?);
        while !bytes.is_empty() {
            let unfinished = read_number(&mut bytes).filter(|&count| count > 0)?;
            let finished = read_number(&mut bytes).filter(|&count| count > 0)?;
            let start = progress.end().checked_add(unfinished)?;
            progress.finished.push(start..start.checked_add(finished)?);
        }
        Some(progress)
    }

    /// The same as [`to_bytes`](Self::to_bytes), in Base64 without padding.
    pub fn to_text(&self, max_chars: usize) -> String {
        STANDARD_NO_PAD.encode(self.to_bytes(max_chars / 4 * 3))
    }

    /// Reads what [`to_text`](Self::to_text) wrote, and gives `None` for anything malformed.
    pub fn from_text(text: &str) -> Option<Self> {
        Self::from_bytes(&STANDARD_NO_PAD.decode(text).ok()?)
    }

    pub(super) fn finished(&self) -> &[Range<u64>] {
        &self.finished
    }

    /// Marks offsets as finished. Ranges must be added in rising order, and may overlap.
    pub(super) fn add_finished(&mut self, range: Range<u64>) {
        let end = self.end();
        if range.is_empty() || range.end <= end {
            return;
        }
        match self.finished.last_mut() {
            _ if range.start > end => self.finished.push(range),
            Some(last) => last.end = range.end,
            None => self.position = range.end,
        }
    }
}

fn write_number(bytes: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        bytes.push(number as u8 | 0x80);
        number >>= 7;
    }
    bytes.push(number as u8);
}

/// Offsets have 63 bits on every broker, so a longer number is malformed.
fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..63).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    /// `runs` are the lengths of the unfinished and the finished stretches, in turn.
    fn progress(position: u64, runs: &[(u64, u64)]) -> Progress {
        let mut progress = Progress::at(position);
        for (unfinished, finished) in runs {
            let start = progress.end() + unfinished;
            progress.add_finished(start..start + finished);
        }
        progress
    }

    #[test]
    fn the_encoding_is_frozen() {
        let progress = progress(300, &[(1, 20_000), (2, 3)]);
        assert_eq!(progress.to_bytes(100), [0xac, 0x02, 1, 0xa0, 0x9c, 0x01, 2, 3]);
        assert_eq!(progress.to_text(100), "rAIBoJwBAgM");
        assert_eq!((progress.finished_count(), progress.end()), (20_003, 20_306));
    }

    #[test]
    fn it_holds_only_for_its_position_and_a_log_that_reaches_its_end() {
        let progress = progress(5, &[(1, 4)]);
        assert!(progress.is_valid(5, 10));
        assert!(!progress.is_valid(5, 9) && !progress.is_valid(4, 10) && !progress.is_valid(6, 10));
    }

    #[test]
    fn malformed_bytes_are_refused() {
        let largest = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f];
        for bytes in
            [&[][..], &[5, 1], &[5, 0, 1], &[5, 1, 0], &[5, 1, 0x80], &[0xff; 11], &largest.repeat(3)]
        {
            assert_eq!(Progress::from_bytes(bytes), None, "{bytes:?}");
        }
        assert_eq!(Progress::from_text("not base64"), None);
    }

    proptest! {
        #![proptest_config(crate::arbitrary::config())]

        #[test]
        fn what_does_not_fit_is_cut_off_and_the_rest_is_unchanged(
            position in 0..1u64 << 62,
            runs in vec((1..300u64, 1..100_000u64), 0..60),
            max_chars in 12..400usize,
        ) {
            let whole = progress(position, &runs);
            prop_assert_eq!(&Progress::from_bytes(&whole.to_bytes(usize::MAX)).unwrap(), &whole);
            let text = whole.to_text(max_chars);
            let cut = Progress::from_text(&text).unwrap();
            prop_assert!(text.len() <= max_chars);
            prop_assert!(cut.position == position && whole.finished.starts_with(&cut.finished));
            prop_assert!(cut == whole || text.len() + 12 > max_chars);
        }

        #[test]
        fn any_bytes_are_read_without_a_panic(bytes in vec(any::<u8>(), 0..40)) {
            if let Some(progress) = Progress::from_bytes(&bytes) {
                prop_assert!(progress.finished_count() <= progress.end() - progress.position());
            }
        }
    }
}
