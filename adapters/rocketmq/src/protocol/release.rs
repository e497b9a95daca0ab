//! What the releases of RocketMQ differ in.

use anymq_core::{Error, ErrorKind, Result};
use rocketmq_model::version::RocketMqVersion::{self, V4_9_4, V5_0_0, V5_1_1};

/// A broker's release, as the number that each of its responses carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Release(u32);

impl Release {
    pub(crate) const LATEST: Self = Self(u32::MAX);

    /// A broker that is embedded in another program may give no number.
    pub(super) fn new(number: i32) -> Self {
        number.try_into().ok().filter(|&number| number > 0).map_or(Self::LATEST, Self)
    }

    /// Earlier ones do not know a client that is written in Rust, and leave some unknown requests unanswered.
    pub(crate) fn check_supported(self, address: &str) -> Result<()> {
        if self.0 >= V4_9_4.ordinal() {
            return Ok(());
        }
        let name = RocketMqVersion::from_ordinal(self.0).name().trim_start_matches('V').replace('_', ".");
        let text =
            format!("the broker at {address} is RocketMQ {name}, and anymq needs 4.9.4 or later; upgrade it");
        Err(Error::new(ErrorKind::Unsupported, text))
    }

    /// RocketMQ 4 delays only by level, cannot be asked about a single topic or group, and gives 0 for an offset that it lacks.
    pub(crate) fn is_version_4(self) -> bool {
        self.0 < V5_0_0.ordinal()
    }

    /// Whether a group's settings can list its topic.
    pub(crate) fn lists_topics(self) -> bool {
        self.0 >= V5_1_1.ordinal()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_release_before_4_9_4_is_refused_by_its_name() {
        let check = |version: RocketMqVersion| Release::new(version as i32).check_supported("b:1");
        assert!(check(RocketMqVersion::V4_8_0).unwrap_err().message().contains("is RocketMQ 4.8.0, and"));
        assert!(check(V4_9_4).is_ok() && Release::new(0).check_supported("b:1").is_ok());
    }
}
