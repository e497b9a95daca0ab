//! The versions of brokers.

use std::fmt;

/// A broker's major and minor version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// The first version in a text, such as "Pulsar Server3.0.7" or "2.8-IV1".
    pub fn find(text: &str) -> Option<Self> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|number| {
            let mut parts = number.split('.');
            Some(Self(parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
        })
    }

    /// The [risk](crate::MessageQueue::cluster_risks) of a broker of this version, if that is below the oldest that is tested.
    pub fn risk(self, broker: &str, oldest_tested: Self) -> Option<String> {
        (self < oldest_tested).then(|| {
            format!("{broker} {self} is older than any version that anymq is tested on; upgrade it to {oldest_tested} or later")
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_version_below_the_oldest_tested_is_a_risk() {
        let risk = |text| Version::find(text)?.risk("Broker", Version(3, 10));
        assert!(risk("Server3.9.27").unwrap().starts_with("Broker 3.9 is older"));
        assert!(risk("2.8-IV1").unwrap().ends_with("to 3.10 or later"));
        assert_eq!(["3.10.8", "4.0", "Server 2", ""].map(risk), [None, None, None, None]);
    }
}
