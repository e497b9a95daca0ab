//! Parsers for the values of options.

use std::{num::NonZeroU32, time::Duration};

use anymq::{Position, now_ms};

/// A duration as `mq.toml` writes it, or zero.
pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 366 * 86_400);
    // To humantime a capital M is a month, which nobody means here.
    let parsed = humantime::parse_duration(&text.trim().to_lowercase());
    parsed
        .map(|duration| duration.min(CENTURY))
        .map_err(|_| "give a number with its unit, such as 500ms, 30s, 5m or 2h".into())
}

pub(crate) fn positive_duration(text: &str) -> Result<Duration, String> {
    let duration = duration(text)?;
    if duration.is_zero() { Err("it must be above zero".into()) } else { Ok(duration) }
}

/// A time that has passed, in milliseconds since 1970: RFC 3339, or a duration for that long ago.
pub(crate) fn past_time(text: &str) -> Result<u64, String> {
    let now = Duration::from_millis(now_ms());
    if let Ok(ago) = duration(text) {
        return Ok(now.saturating_sub(ago).as_millis() as u64);
    }
    let time = chrono::DateTime::parse_from_rfc3339(text.trim()).map_err(
        |_| "give how long ago, such as 2h, or a time with its zone, such as 2026-05-04T09:30:00Z",
    )?;
    match u64::try_from(time.timestamp_millis()).unwrap_or(0) {
        ms if ms > now.as_millis() as u64 => Err("that time lies ahead; check its date and its zone".into()),
        ms => Ok(ms),
    }
}

pub(crate) fn position(text: &str) -> Result<Position, String> {
    match text.trim().to_lowercase().as_str() {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        _ => past_time(text).map(Position::At).map_err(|why| format!("{why}; or give earliest or latest")),
    }
}

/// A number of attempts in a period: `50/s`, `100/m`, or `5/10s`.
pub(crate) fn rate(text: &str) -> Result<(u32, Duration), String> {
    let hint = || String::from("give a number above zero and a period, such as 50/s, 100/m or 5/10s");
    let (attempts, period) = text.split_once('/').ok_or_else(hint)?;
    let attempts: NonZeroU32 = attempts.trim().parse().map_err(|_| hint())?;
    let period = period.trim();
    let one = if period.starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok((attempts.get(), positive_duration(&format!("{one}{period}")).map_err(|_| hint())?))
}

/// A shell command. An empty one, as from an unset variable, would succeed for every message.
pub(crate) fn shell_command(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Err("the command is empty".into()) } else { Ok(text.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_a_number_in_a_unit_or_a_duration() {
        for (text, attempts, seconds) in
            [("50/s", 50, 1), (" 100 / Min ", 100, 60), ("5/10s", 5, 10), ("1/hour", 1, 3600)]
        {
            assert_eq!(rate(text), Ok((attempts, Duration::from_secs(seconds))), "{text}");
        }
        for text in ["50", "0/s", "-1/s", "1.5/s", "5/", "5/10", "5/0s", "/s", "5/s/s"] {
            assert!(rate(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_time_needs_a_zone_and_must_have_passed() {
        for text in ["2020-01-02T03:04:05Z", "2020-01-02T11:04:05+08:00", " 2020-01-02 03:04:05.000z "] {
            assert_eq!(position(text), Ok(Position::At(1_577_934_245_000)), "{text}");
        }
        assert!(past_time("2h").unwrap() < past_time("1h").unwrap());
        assert!(past_time("2020-01-02T03:04:05").unwrap_err().contains("zone"));
        assert!(past_time("9020-01-02T03:04:05Z").unwrap_err().contains("ahead"));
        assert_eq!(position("Latest"), Ok(Position::Latest));
    }

    #[test]
    fn durations_need_a_unit_and_forgive_spaces_and_capitals() {
        for (text, seconds) in [("30s", 30), (" 30 s ", 30), ("5M", 300), ("1h 1m", 3660), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert!(duration("30").is_err() && duration("-1s").is_err() && positive_duration("0s").is_err());
    }
}
