//! Parsers for the values of options.

use std::{num::NonZeroU32, time::Duration};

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
    fn durations_need_a_unit_and_forgive_spaces_and_capitals() {
        for (text, seconds) in [("30s", 30), (" 30 s ", 30), ("5M", 300), ("1h 1m", 3660), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert!(duration("30").is_err() && duration("-1s").is_err() && positive_duration("0s").is_err());
    }
}
