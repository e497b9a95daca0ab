//! What a user may be allowed to do on a broker.

use std::fmt;

use super::spec::GroupSpec;
use crate::{
    error::{Error, ErrorKind},
    names::Topic,
};

/// One use of a topic, for [`MessageQueue::check_access`](crate::MessageQueue::check_access).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Access {
    /// Publishing to it.
    Publish(Topic),
    /// Reading it as a member of a group, or by broadcast.
    Consume(GroupSpec),
}

impl Access {
    /// The error for a use that the backend cannot try without a trace on the broker.
    pub fn cannot_be_tried(&self) -> Error {
        Error::new(ErrorKind::Unsupported, "this backend cannot try that without creating something")
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Publish(topic) => write!(f, "publish to topic '{topic}'"),
            Self::Consume(spec) => write!(f, "read {spec}"),
        }
    }
}
