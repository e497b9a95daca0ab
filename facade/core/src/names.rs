//! Topic and group names, and the names that anymq derives from them.
//!
//! A derived name holds `..`, which no user's name can. Derived names are a stored format.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, de::Error as _};

use crate::error::{Error, ErrorKind, Result};

const MAX_TOPIC: usize = 200;
const MAX_GROUP: usize = 32;
const MAX_NATIVE_ADDRESS: usize = 255;
const INBOX: &str = "anymq..inbox.";
const DEAD_LETTERS: &str = "dlq";
const RETRIES: &str = "retry";
const CRASHES: &str = "crashes";
const CONTROL: &str = "ctl";

/// What a topic is for. A backend lays each kind out differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TopicKind {
    /// A user's topic, or one group's scheduled retries, which need all that it has. [`Topic::is_retries`] tells them apart.
    Plain,
    /// One group's dead letters, or its crash log: one partition, kept without a time limit.
    DeadLetters,
    /// Signals for a topic's servers or a group's members: one partition, read by broadcast, short-lived.
    Control,
    /// One caller's replies: one partition and one reader. Only subscribing creates it; publishing never does.
    Inbox,
}

/// A valid topic name: segments of `A-Z a-z 0-9 _ -` joined by single dots, at most 200 bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Topic {
    name: Arc<str>,
    kind: TopicKind,
}

impl Topic {
    /// Checks a user's topic name. One trailing dot is allowed, as openJiuwen's names have one.
    pub fn new(name: &str) -> Result<Self> {
        match topic_fault(name) {
            None => Ok(Self { name: name.into(), kind: TopicKind::Plain }),
            Some(fault) => Err(invalid(
                "topic",
                name,
                &fault,
                "use letters, digits, `_` and `-`, in segments joined by single dots, such as `order.created`",
            )),
        }
    }

    /// The topic that has this whole name: a user's, one that anymq derives from it, or an inbox.
    pub fn parse(name: &str) -> Option<Self> {
        if inbox_id(name).is_some() {
            return Self::reply_to(name).ok();
        }
        let Some((base, suffix)) = name.rsplit_once("..") else { return Self::new(name).ok() };
        let base = Self::new(base).ok()?;
        let Some((group, kind)) = suffix.split_once('.') else {
            return (suffix == CONTROL).then(|| base.control());
        };
        let group = Group::new(group).ok()?;
        match kind {
            DEAD_LETTERS => Some(base.dead_letters(&group)),
            RETRIES => Some(base.retries(&group)),
            CRASHES => Some(base.crash_log(&group)),
            CONTROL => Some(base.group_control(&group)),
            _ => None,
        }
    }

    /// The inbox of one `Mq`: `[<prefix>.]anymq..inbox.<id>`.
    pub fn inbox(prefix: Option<&str>, id: &str) -> Result<Self> {
        Self::reply_to(
            &prefix.map_or_else(|| format!("{INBOX}{id}"), |prefix| format!("{prefix}.{INBOX}{id}")),
        )
    }

    /// Checks the reply address of a request: one of anymq's inboxes, or any valid topic name.
    pub fn reply_to(name: &str) -> Result<Self> {
        match inbox_id(name) {
            Some(_) => Self::new(&name.replacen(INBOX, "anymq.inbox.", 1))?,
            None => Self::new(name)?,
        };
        Ok(Self { name: name.into(), kind: TopicKind::Inbox })
    }

    /// A reply address in a broker's own terms, for a backend that [takes those](crate::Capabilities::native_reply_addresses).
    pub fn native_reply_to(address: &str) -> Result<Self> {
        if address.is_empty() || address.len() > MAX_NATIVE_ADDRESS || address.contains('\0') {
            return Err(invalid(
                "reply",
                address,
                "it is empty, too long or holds a NUL",
                "correct the caller",
            ));
        }
        Ok(Self { name: address.into(), kind: TopicKind::Inbox })
    }

    /// Whether this is the name of an inbox made by anymq.
    pub fn is_anymq_inbox(&self) -> bool {
        self.inbox_id().is_some()
    }

    /// The id that was given to [`inbox`](Self::inbox), if this is such a name.
    pub fn inbox_id(&self) -> Option<&str> {
        if self.kind == TopicKind::Inbox { inbox_id(&self.name) } else { None }
    }

    /// The error for publishing to an inbox that no longer exists.
    pub fn gone(&self) -> Error {
        Error::new(ErrorKind::NotFound, format!("the inbox '{self}' is gone, as is its owner"))
    }

    /// Where the dead letters of one group go: `<topic>..<group>.dlq`.
    pub fn dead_letters(&self, group: &Group) -> Self {
        self.of_group(group, DEAD_LETTERS, TopicKind::DeadLetters)
    }

    /// Where the scheduled retries of one group wait: `<topic>..<group>.retry`.
    pub fn retries(&self, group: &Group) -> Self {
        self.of_group(group, RETRIES, TopicKind::Plain)
    }

    /// Where the members of one group note what they are handling, in case they crash: `<topic>..<group>.crashes`.
    pub fn crash_log(&self, group: &Group) -> Self {
        self.of_group(group, CRASHES, TopicKind::DeadLetters)
    }

    /// Where the busy members of one group reach its idle ones: `<topic>..<group>.ctl`.
    pub fn group_control(&self, group: &Group) -> Self {
        self.of_group(group, CONTROL, TopicKind::Control)
    }

    fn of_group(&self, group: &Group, suffix: &str, kind: TopicKind) -> Self {
        Self { name: format!("{self}..{group}.{suffix}").into(), kind }
    }

    /// Where callers reach every server of this topic: `<topic>..ctl`.
    pub fn control(&self) -> Self {
        Self { name: format!("{self}..{CONTROL}").into(), kind: TopicKind::Control }
    }

    /// The name of a group on a broker whose groups are not scoped to a topic: `<topic>..<group>`.
    ///
    /// Groups and topics are separate name spaces: a group called `ctl` does not meet the control topic.
    pub fn scoped(&self, group: &Group) -> String {
        format!("{self}..{group}")
    }

    /// The user's topic that a derived topic belongs to; else the name itself.
    pub fn base(&self) -> &str {
        match self.name.rsplit_once("..") {
            Some((base, _)) if self.kind != TopicKind::Inbox => base,
            _ => &self.name,
        }
    }

    /// Whether anymq has named this topic after a user's.
    pub fn is_derived(&self) -> bool {
        self.base().len() < self.name.len()
    }

    /// Whether it holds one group's scheduled retries.
    pub fn is_retries(&self) -> bool {
        self.kind == TopicKind::Plain && self.is_derived()
    }

    /// Whether it holds one group's dead letters. A crash log has the same kind.
    pub fn is_dead_letters(&self) -> bool {
        self.kind == TopicKind::DeadLetters && self.name.ends_with(DEAD_LETTERS)
    }

    /// Whether a user has named it, to publish to or to serve.
    pub fn is_users(&self) -> bool {
        self.kind == TopicKind::Plain && !self.is_derived()
    }

    /// What the topic is for.
    pub fn kind(&self) -> TopicKind {
        self.kind
    }

    /// The whole name.
    pub fn as_str(&self) -> &str {
        &self.name
    }
}

/// What follows the mark of an inbox in a name, unless the name belongs to a group.
fn inbox_id(name: &str) -> Option<&str> {
    let (_, id) = name.split_once(INBOX)?;
    // The dead letters of a group `inbox` on a topic `logs.anymq` are `logs.anymq..inbox.dlq`.
    (![DEAD_LETTERS, RETRIES, CRASHES, CONTROL].contains(&id)).then_some(id)
}

/// A valid group name: at most 32 bytes of `A-Z a-z 0-9 _ -`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Group(Arc<str>);

impl Group {
    /// Checks a group name.
    pub fn new(name: &str) -> Result<Self> {
        // A group's name becomes part of its dead-letter topic, so it shares the topics' other limits.
        match segment_fault(name, MAX_GROUP, |byte| byte != b'.' && is_name_byte(byte)) {
            None => Ok(Self(name.into())),
            Some(fault) => {
                Err(invalid("group", name, &fault, "use letters, digits, `_` and `-`, such as `billing`"))
            }
        }
    }

    /// The one group of a topic that holds dead letters, retries or a crash log.
    pub fn holding() -> Self {
        Self("hold".into())
    }

    /// The group that all servers of a topic join.
    pub fn servers() -> Self {
        Self("default".into())
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<'de> Deserialize<'de> for Group {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let checked = Self::new(&String::deserialize(deserializer)?);
        checked.map_err(|error| {
            D::Error::custom(format_args!("must name one of this program's groups; {error}"))
        })
    }
}

/// A name is checked at each publish, and a table has no branch to mispredict.
fn is_name_byte(byte: u8) -> bool {
    const ALLOWED: [bool; 256] = {
        let (mut allowed, mut byte) = ([false; 256], 0_u8);
        while byte.is_ascii() {
            allowed[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
            byte += 1;
        }
        allowed
    };
    ALLOWED[usize::from(byte)]
}

fn segment_fault(name: &str, max: usize, allowed: impl Fn(u8) -> bool) -> Option<String> {
    if name.is_empty() {
        Some("it is empty".into())
    } else if name.len() > max {
        Some(format!("it has {} bytes and the limit is {max}", name.len()))
    } else if let Some(at) = name.bytes().position(|byte| !allowed(byte)) {
        name[at..].chars().next().map(|c| format!("it holds {c:?}"))
    } else {
        let is_reserved = name.as_bytes().array_windows().any(|bytes| bytes == b"-partition-");
        is_reserved.then(|| "it holds `-partition-`, which Pulsar reserves".into())
    }
}

fn topic_fault(name: &str) -> Option<String> {
    segment_fault(name, MAX_TOPIC, is_name_byte).or_else(|| {
        let has_gap = name.starts_with('.') || name.as_bytes().array_windows().any(|bytes| bytes == b"..");
        has_gap.then(|| "it has an empty segment".into())
    })
}

fn invalid(what: &str, name: &str, fault: &str, hint: &str) -> Error {
    let shown: String = name.chars().take(60).collect();
    let more = if shown.len() < name.len() { "..." } else { "" };
    Error::new(ErrorKind::InvalidName, format!("{shown:?}{more} is not a valid {what} name: {fault}; {hint}"))
}

macro_rules! print_as_text {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.as_str().fmt(f)
            }
        }
    )*};
}
print_as_text!(Topic, Group);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn valid_topics_are_accepted() {
        for name in ["a", "order.created", "A_b-9", "openjiuwen.single_agent.echo.", &"x".repeat(200)] {
            assert_eq!(Topic::new(name).unwrap().as_str(), name);
        }
    }

    #[test]
    fn invalid_names_say_why() {
        let long = "x".repeat(201);
        let topics = [("", "empty"), (".a", "segment"), ("a..b", "segment"), ("a/b", "'/'"), ("上", "'上'")];
        for (name, why) in topics.into_iter().chain([("a-partition-0", "Pulsar"), (&long, "201 bytes")]) {
            let error = Topic::new(name).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidName);
            assert!(error.message().contains(why), "{error}");
        }
        for name in ["", "a.b", "a b", "a-partition-1", &"g".repeat(33)] {
            assert_eq!(Group::new(name).unwrap_err().kind(), ErrorKind::InvalidName);
        }
    }

    #[test]
    fn derived_names_are_frozen() {
        let topic = Topic::new("order.created").unwrap();
        let group = Group::new("billing").unwrap();
        assert_eq!(topic.scoped(&group), "order.created..billing");
        assert_eq!(topic.dead_letters(&group).as_str(), "order.created..billing.dlq");
        assert_eq!(topic.dead_letters(&group).scoped(&Group::holding()), "order.created..billing.dlq..hold");
        assert_eq!(topic.control().as_str(), "order.created..ctl");
        assert_eq!(Topic::inbox(None, "7f").unwrap().as_str(), "anymq..inbox.7f");
        assert_eq!(Topic::inbox(Some("test"), "7f").unwrap().as_str(), "test.anymq..inbox.7f");
    }

    #[test]
    fn a_derived_name_knows_its_base_even_after_a_trailing_dot() {
        let topic = Topic::new("agent.").unwrap();
        assert_eq!(topic.control().base(), "agent.");
        assert_eq!(topic.dead_letters(&Group::servers()).base(), "agent.");
    }

    #[test]
    fn dead_letters_are_never_taken_for_an_inbox() {
        let letters = Topic::new("logs.anymq").unwrap().dead_letters(&Group::new("inbox").unwrap());
        assert!(!letters.is_anymq_inbox() && Topic::reply_to(letters.as_str()).is_err());
        assert_eq!(Topic::inbox(Some("logs"), "7f").unwrap().inbox_id(), Some("7f"));
    }

    #[test]
    fn a_reply_address_cannot_name_another_derived_topic() {
        assert!(Topic::reply_to("anymq..inbox.1").unwrap().is_anymq_inbox());
        assert!(!Topic::reply_to("openjiuwen.reply.runner.1").unwrap().is_anymq_inbox());
        for name in ["orders..billing.dlq", "anymq..inbox.1..ctl", "persistent://a/b/c", ""] {
            assert!(Topic::reply_to(name).is_err(), "{name}");
        }
    }
}
