//! Parsers for the values of options.

use std::time::Duration;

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

/// A shell command. An empty one, as from an unset variable, would succeed for every message.
pub(crate) fn shell_command(text: &str) -> Result<String, String> {
    if text.trim().is_empty() { Err("the command is empty".into()) } else { Ok(text.into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_need_a_unit_and_forgive_spaces_and_capitals() {
        for (text, seconds) in [("30s", 30), (" 30 s ", 30), ("5M", 300), ("1h 1m", 3660), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
        assert!(duration("30").is_err() && duration("-1s").is_err() && positive_duration("0s").is_err());
    }
}
