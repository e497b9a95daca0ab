//! How the harness names its messages and its groups.

use serde::{Deserialize, Serialize};

/// Names a message, and is its payload. The numbers of one key rise in publish order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id {
    /// The ordering key.
    pub key: u32,
    /// Unique in a run.
    pub number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Group {
    Ordered,
    Unordered,
}

impl Group {
    pub(super) const BOTH: [Self; 2] = [Self::Ordered, Self::Unordered];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Ordered => "ordered",
            Self::Unordered => "unordered",
        }
    }
}
