//! What a backend with [`Feature::Operations`](crate::Feature::Operations) must do.

use async_trait::async_trait;

use super::spec::GroupSpec;
use crate::{error::Result, message::QueueMessage, names::Topic};

/// Listing, looking at and moving groups. None of it creates anything, and the `ordered` setting of a spec means nothing here.
///
/// Looking must not disturb: it joins no group that has members, moves no keys, and spends no delivery count. Where the broker
/// leaves no such way, leave the figure unknown or refuse, and say why in [`side_effect`](Self::side_effect).
#[async_trait]
pub trait Operations: Send + Sync {
    /// What the broker has, by anymq's names. What lies outside the scope may be left out.
    async fn list(&self, scope: &Scope) -> Result<Listing>;

    /// The figures of each group, in order; none for one that does not exist. There may be thousands.
    async fn inspect(&self, groups: &[GroupSpec], purpose: Purpose) -> Result<Vec<Option<Figures>>>;

    /// Up to `count` of the oldest messages that a group has not acked. A missing group is `NotFound`.
    async fn peek(&self, group: &GroupSpec, count: usize) -> Result<Vec<QueueMessage>>;

    /// Moves a group, and keeps its settings. One that has members is [`GroupSpec::busy`], and a missing one `NotFound`.
    ///
    /// A backend without [`Feature::Replay`](crate::Feature::Replay) is asked only for [`Position::Latest`].
    async fn seek(&self, group: &GroupSpec, to: Position) -> Result<()>;

    /// Deletes a topic that has no groups, and its history, if [`MessageQueue::remove`](crate::MessageQueue::remove) has not. It
    /// is called after that.
    async fn finish_removal(&self, topic: &Topic) -> Result<()> {
        _ = topic;
        Ok(())
    }

    /// What this look disturbs with the present configuration, and how to avoid that. It is shown before the look.
    fn side_effect(&self, look: Look) -> Option<&'static str> {
        _ = look;
        None
    }
}

/// The topics that a listing is about, with those derived from them.
#[derive(Clone, Debug)]
pub enum Scope {
    /// All whose names start with this text, which may be empty.
    Prefix(String),
    /// One user's topic.
    Topic(Topic),
}

impl Scope {
    /// The topic, if it is just one.
    pub fn topic(&self) -> Option<&Topic> {
        match self {
            Self::Prefix(_) => None,
            Self::Topic(topic) => Some(topic),
        }
    }

    /// What every name in it starts with.
    pub fn prefix(&self) -> &str {
        match self {
            Self::Prefix(prefix) => prefix,
            Self::Topic(topic) => topic.as_str(),
        }
    }

    /// Whether a topic is in it.
    pub fn contains(&self, topic: &Topic) -> bool {
        match self {
            Self::Prefix(prefix) => topic.as_str().starts_with(prefix),
            Self::Topic(only) => topic.base() == only.as_str(),
        }
    }
}

/// The names on a broker.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// Users' topics and derived ones.
    pub topics: Vec<Topic>,
    /// The groups of users' topics. It may name one twice, or one that is gone.
    pub groups: Vec<GroupSpec>,
    /// If the scope is one topic: its groups that have no name in anymq, by their names on the broker.
    pub foreign_groups: Vec<String>,
    /// Why some of anymq's groups may be missing, and the mend.
    pub gap: Option<String>,
}

/// What a broker tells of one group. None is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// As [`MessageQueue::backlog`](crate::MessageQueue::backlog) counts it.
    pub backlog: Option<u64>,
    /// The messages that members hold.
    pub unacked: Option<u64>,
    /// How many members it has.
    pub members: Option<u64>,
    /// A count that rises with each message for the group. It may start anywhere. The engine works the rates out from this and the
    /// backlog, so both must be of the same moment.
    pub published: Option<u64>,
    /// Messages a second, in and out, from a broker that measures them itself. They take the place of `published`.
    pub rates: Option<(f64, f64)>,
    /// When its oldest message was published, in milliseconds since 1970.
    pub oldest_ms: Option<u64>,
}

/// Why groups are inspected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Purpose {
    /// Once. `published`, `rates` and `oldest_ms` are not needed.
    Count,
    /// As for a count, but of one group and its retries, and perhaps in a loop. A backlog that is left unknown is then asked for by
    /// [`MessageQueue::backlog`](crate::MessageQueue::backlog).
    Status,
    /// Every few seconds. All figures are wanted, and one that is costly may be an estimate.
    Watch,
}

/// A way of looking at a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Look {
    /// Counting a backlog after [`Operations::inspect`] has failed, or has left it unknown.
    Count,
    /// [`Operations::peek`].
    Peek,
}

/// Where a group goes on from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// The oldest message that the broker keeps.
    Earliest,
    /// The next message to be published, which empties the backlog.
    Latest,
    /// The first message from this time on, in milliseconds since 1970.
    At(u64),
}
