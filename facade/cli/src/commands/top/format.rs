//! Figures in few columns.

use std::time::Duration;

use anymq::{GroupInfo, now_ms};

/// At most five characters: `99999`, `100k`, `2.5M`.
pub(super) fn number(number: u64) -> String {
    match number {
        ..100_000 => number.to_string(),
        100_000..1_000_000 => format!("{}k", number / 1000),
        1_000_000..100_000_000 => format!("{:.1}M", (number / 100_000) as f64 / 10.0),
        100_000_000..10_000_000_000 => format!("{}M", number / 1_000_000),
        _ => format!("{}G", number / 1_000_000_000),
    }
}

pub(super) fn rate(per_second: f64) -> String {
    if per_second > 0.0 && per_second < 10.0 {
        format!("{per_second:.1}")
    } else {
        number(per_second.round() as u64)
    }
}

pub(super) fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ 120..7200 => format!("{}m", seconds / 60),
        seconds @ 7200..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// How long ago a time in milliseconds since 1970 was.
pub(super) fn ago(time_ms: u64) -> String {
    age(Duration::from_millis(now_ms().saturating_sub(time_ms)))
}

/// The age of the oldest message, or a dash if there is none.
pub(super) fn age_of(group: &GroupInfo) -> Option<String> {
    let is_empty = group.backlog() == Some(0) && group.unacked() == Some(0);
    group.oldest_age().map(age).or_else(|| is_empty.then(|| "-".into()))
}

pub(super) fn or_unknown(figure: Option<String>) -> String {
    figure.unwrap_or_else(|| "?".into())
}

/// A bar for each of the last values, as a share of the highest of them. Only zero gets the lowest bar.
pub(super) fn graph(values: &[u64], width: usize) -> String {
    const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let shown = &values[values.len().saturating_sub(width)..];
    let highest = u128::from(shown.iter().copied().max().unwrap_or(0).max(1));
    shown.iter().map(|&value| BARS[(7 * u128::from(value)).div_ceil(highest) as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_fit_their_columns() {
        let numbers = [0, 99_999, 100_000, 2_599_999, 99_999_999, 100_000_000, 20_000_000_000].map(number);
        assert_eq!(numbers, ["0", "99999", "100k", "2.5M", "99.9M", "100M", "20G"]);
        assert_eq!([0.0, 0.24, 12.6].map(rate), ["0", "0.2", "13"]);
        assert_eq!([119, 120, 7200, 172_800].map(Duration::from_secs).map(age), ["119s", "2m", "2h", "2d"]);
        assert_eq!(graph(&[9000, 0, 1, 400, 700], 4), "▁▂▅█");
    }
}
