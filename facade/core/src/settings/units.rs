//! Durations and sizes, which always carry a unit.

use std::{fmt, time::Duration};

use serde::{Deserialize, Deserializer, de};

/// A duration above zero, such as `"30s"` or `"1h 30m"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(alias = "Duration")]
pub struct Span(Duration);

impl Span {
    /// The duration.
    pub fn get(self) -> Duration {
        self.0
    }
}

/// For a default.
impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

/// A number of bytes above zero, such as `"900KB"` or `"1MiB"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(usize);

impl Size {
    /// The bytes.
    pub fn get(self) -> usize {
        self.0
    }
}

/// For a default.
impl From<usize> for Size {
    fn from(bytes: usize) -> Self {
        Self(bytes)
    }
}

struct WithUnit<T>(&'static str, fn(&str) -> Option<T>);

impl<T> de::Visitor<'_> for WithUnit<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        let has_unit = text.contains(|c: char| c.is_alphabetic());
        let value = self.1(text.trim()).filter(|_| has_unit);
        value.ok_or_else(|| E::custom(format_args!("is {text:?} and must be {}", self.0)))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const YEAR: Duration = Duration::from_secs(366 * 86_400);
        deserializer.deserialize_str(WithUnit(
            "a duration above zero with its unit, such as \"30s\"",
            |text| {
                // To humantime a capital M is a month, which nobody means here.
                let duration = humantime::parse_duration(&text.to_lowercase()).ok()?;
                (!duration.is_zero()).then_some(Self(duration.min(YEAR)))
            },
        ))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(WithUnit("a size above zero with its unit, such as \"1MiB\"", |text| {
            let bytes = text.parse::<bytesize::ByteSize>().ok()?.as_u64();
            (bytes > 0).then_some(Self(bytes.try_into().ok()?))
        }))
    }
}
