//! What a listing tells of one group.

use std::{fmt, time::Duration};

use anymq_core::{Figures, Group, GroupSpec};

use crate::config::MessageQueueConfig;

/// A group and its topic, by the names that a program gives them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct GroupId {
    topic: String,
    group: String,
}

impl GroupId {
    pub(super) fn of(config: &MessageQueueConfig, spec: &GroupSpec) -> Self {
        Self {
            topic: config.unprefixed(spec.topic()).into(),
            group: spec.group().map_or("", Group::as_str).into(),
        }
    }

    /// The topic, without the prefix.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The group.
    pub fn group(&self) -> &str {
        &self.group
    }
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group '{}' of topic '{}'", self.group, self.topic)
    }
}

/// The messages that a group has put aside.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Failures {
    pub(super) dead_letters: Option<u64>,
    pub(super) waiting_retries: Option<u64>,
}

/// The figures of one group. `None` is unknown: the broker does not tell it, or only to a look that would disturb.
#[derive(Clone, Debug)]
pub struct GroupInfo {
    pub(super) id: GroupId,
    pub(super) figures: Figures,
    pub(super) failures: Failures,
    pub(super) age: Option<Duration>,
}

impl GroupInfo {
    /// Its names.
    pub fn id(&self) -> &GroupId {
        &self.id
    }

    /// As [`GroupStatus::backlog`](crate::GroupStatus::backlog).
    pub fn backlog(&self) -> Option<u64> {
        self.figures.backlog
    }

    /// As [`GroupStatus::unacked`](crate::GroupStatus::unacked).
    pub fn unacked(&self) -> Option<u64> {
        self.figures.unacked
    }

    /// How many members it has.
    pub fn members(&self) -> Option<u64> {
        self.figures.members
    }

    /// Its dead letters.
    pub fn dead_letters(&self) -> Option<u64> {
        self.failures.dead_letters
    }

    /// As [`GroupStatus::waiting_retries`](crate::GroupStatus::waiting_retries).
    pub fn waiting_retries(&self) -> Option<u64> {
        self.failures.waiting_retries
    }

    /// How long ago the oldest message of its backlog was published. Only a [watch](crate::GroupWatch) asks for that.
    pub fn oldest_age(&self) -> Option<Duration> {
        self.age
    }

    /// The messages that it gets in a second, from a watch's second reading on.
    pub fn rate_in(&self) -> Option<f64> {
        self.figures.rates.map(|(rate_in, _)| rate_in)
    }

    /// The messages that leave its backlog in a second, from a watch's second reading on.
    pub fn rate_out(&self) -> Option<f64> {
        self.figures.rates.map(|(_, rate_out)| rate_out)
    }
}
