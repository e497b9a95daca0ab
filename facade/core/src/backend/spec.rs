//! Descriptions of what a backend subscribes to, creates and removes.

use std::{panic::AssertUnwindSafe, sync::Arc};

use crate::{
    error::{Error, ErrorKind},
    names::{Group, Topic},
};

/// Where a new group begins. An existing group always goes on from its own position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// With what is published from now on.
    #[default]
    Latest,
    /// With the oldest message that the broker still has. It needs [`Feature::Replay`](crate::Feature::Replay).
    Earliest,
}

/// A durable group on a topic, or one broadcast subscriber.
#[derive(Clone, Debug)]
pub struct GroupSpec {
    topic: Topic,
    group: Option<Group>,
    ordered: bool,
    start: Start,
    prefetch: usize,
    window: Option<usize>,
    buffer_bytes: Option<usize>,
    tags: Vec<String>,
    dead_letter_expired: bool,
    rejoining: bool,
    read_only: bool,
    loss_listener: Option<LossListener>,
}

type Listen = dyn Fn(Option<u64>, &str) + Send + Sync;

#[derive(Clone)]
struct LossListener(Arc<AssertUnwindSafe<Box<Listen>>>);

impl std::fmt::Debug for LossListener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

impl GroupSpec {
    /// A durable group, whose members share its messages.
    pub fn durable(topic: Topic, group: Group) -> Self {
        Self { group: Some(group), ..Self::broadcast(topic) }
    }

    /// The group whose [scoped](Topic::scoped) name this is.
    pub fn parse(scoped: &str) -> Option<Self> {
        let (topic, group) = scoped.rsplit_once("..")?;
        Some(Self::durable(Topic::parse(topic)?, Group::new(group).ok()?))
    }

    /// A subscriber that gets its own copy while it is connected.
    pub fn broadcast(topic: Topic) -> Self {
        Self {
            topic,
            group: None,
            ordered: false,
            start: Start::Latest,
            prefetch: 500,
            window: None,
            buffer_bytes: None,
            tags: Vec::new(),
            dead_letter_expired: false,
            rejoining: false,
            read_only: false,
            loss_listener: None,
        }
    }

    /// The group that holds this group's dead letters. It is ordered, so that they stay in the order they failed.
    pub fn dead_letters(&self) -> Option<Self> {
        let topic = self.topic.dead_letters(self.group.as_ref()?);
        Some(Self::durable(topic, Group::holding()).with_ordered(true))
    }

    /// The group that holds this group's scheduled retries. It is never ordered.
    pub fn retries(&self) -> Option<Self> {
        Some(Self::durable(self.topic.retries(self.group.as_ref()?), Group::holding()))
    }

    /// The group that holds this group's crash log. It is laid out and browsed as dead letters are.
    pub fn crash_log(&self) -> Option<Self> {
        Some(Self::durable(self.topic.crash_log(self.group.as_ref()?), Group::holding()).with_ordered(true))
    }

    /// The topic.
    pub fn topic(&self) -> &Topic {
        &self.topic
    }

    /// The group; none for a broadcast.
    pub fn group(&self) -> Option<&Group> {
        self.group.as_ref()
    }

    /// Whether all unacked messages of one key must be with one member, in stored order, whatever their priority.
    ///
    /// It is the one setting that the broker remembers for a group.
    pub fn ordered(&self) -> bool {
        self.ordered
    }

    /// Sets [`ordered`](Self::ordered).
    #[must_use]
    pub fn with_ordered(self, ordered: bool) -> Self {
        Self { ordered, ..self }
    }

    /// Whether a browser with this spec will ack nothing, so that the backend need not remember what it has handed out.
    pub fn read_only(&self) -> bool {
        self.read_only
    }

    /// Sets [`read_only`](Self::read_only).
    #[must_use]
    pub fn with_read_only(self, read_only: bool) -> Self {
        Self { read_only, ..self }
    }

    /// Where the group begins, if it is new.
    pub fn start(&self) -> Start {
        self.start
    }

    /// Sets [`start`](Self::start).
    #[must_use]
    pub fn with_start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// The most unacked messages that the engine will hold, from 1 to 65,535. The backend must let it have that many.
    pub fn prefetch(&self) -> usize {
        self.prefetch
    }

    /// Sets [`prefetch`](Self::prefetch).
    #[must_use]
    pub fn with_prefetch(self, prefetch: usize) -> Self {
        Self { prefetch: prefetch.clamp(1, u16::MAX.into()), ..self }
    }

    /// How many unacked messages the engine wants at first, at most [`prefetch`](Self::prefetch). It changes by
    /// [`Consumer::set_window`](crate::Consumer::set_window). A backend that ignores both goes by the prefetch.
    pub fn window(&self) -> usize {
        self.window.map_or(self.prefetch, |window| window.clamp(1, self.prefetch))
    }

    /// Sets [`window`](Self::window).
    #[must_use]
    pub fn with_window(self, window: usize) -> Self {
        Self { window: Some(window), ..self }
    }

    /// About the most bytes of messages that the consumer may keep before they are received, if there is a limit. One
    /// message always fits. [`Consumer::receive`](crate::Consumer::receive) says what to do when the broker sends more.
    pub fn buffer_bytes(&self) -> Option<usize> {
        self.buffer_bytes
    }

    /// Sets [`buffer_bytes`](Self::buffer_bytes).
    #[must_use]
    pub fn with_buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: Some(bytes), ..self }
    }

    /// The tags that are wanted; none means all. A backend may skip other messages. The engine filters in any case.
    pub fn tags(&self) -> &[String] {
        &self.tags
    }

    /// Sets [`tags`](Self::tags).
    #[must_use]
    pub fn with_tags(self, tags: Vec<String>) -> Self {
        Self { tags, ..self }
    }

    /// Whether a broker that expires messages itself must move them to the [`dead_letters`](Self::dead_letters)
    /// group, which was declared before. Other backends just deliver them.
    pub fn dead_letter_expired(&self) -> bool {
        self.dead_letter_expired
    }

    /// Sets [`dead_letter_expired`](Self::dead_letter_expired).
    #[must_use]
    pub fn with_dead_letter_expired(self, dead_letter_expired: bool) -> Self {
        Self { dead_letter_expired, ..self }
    }

    /// Whether this member has been in the group before, and comes back after an outage or a pause. If the group is missing
    /// then, [report that](Self::report_deleted) and create it.
    pub fn rejoining(&self) -> bool {
        self.rejoining
    }

    /// Sets [`rejoining`](Self::rejoining).
    #[must_use]
    pub fn with_rejoining(self, rejoining: bool) -> Self {
        Self { rejoining, ..self }
    }

    /// Says that the broker has dropped messages which this subscriber had not received, or may have, and how many if that is
    /// known. The engine warns and counts. It does not block, and any thread may call it.
    pub fn report_loss(&self, messages: Option<u64>, cause: &str) {
        if let Some(LossListener(listener)) = &self.loss_listener {
            (listener.0)(messages, cause);
        }
    }

    /// Reports the loss of the group itself.
    pub fn report_deleted(&self) {
        self.report_loss(None, "the group was deleted or has expired on the broker, and is made again");
    }

    /// Sets who hears of [`report_loss`](Self::report_loss).
    #[must_use]
    pub fn with_loss_listener(self, listener: impl Fn(Option<u64>, &str) + Send + Sync + 'static) -> Self {
        Self { loss_listener: Some(LossListener(Arc::new(AssertUnwindSafe(Box::new(listener))))), ..self }
    }

    /// The error for a group that exists with the other value of [`ordered`](Self::ordered).
    pub fn conflict(&self) -> Error {
        let (has, hint) = if self.ordered { ("unordered", "without") } else { ("ordered", "with") };
        let text =
            format!("{self} exists as an {has} group; subscribe {hint} `ordered`, or use another group name");
        Error::new(ErrorKind::Conflict, text)
    }

    /// The error for a group that cannot be browsed or removed, since it has members or another reader.
    pub fn busy(&self) -> Error {
        Error::new(
            ErrorKind::Unavailable,
            format!("{self} is being read by someone else; stop its subscribers first"),
        )
    }

    /// The error for a group that does not exist.
    pub fn not_found(&self) -> Error {
        Error::new(
            ErrorKind::NotFound,
            format!("{self} does not exist; check the names, or declare it first"),
        )
    }
}

impl std::fmt::Display for GroupSpec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.group {
            Some(group) => write!(f, "group '{group}' of topic '{}'", self.topic),
            None => write!(f, "topic '{}'", self.topic),
        }
    }
}

/// Something that lives on the broker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Resource {
    /// A topic.
    Topic(Topic),
    /// A durable group.
    Group(GroupSpec),
}

impl Resource {
    /// The error for a kind of resource that is newer than the backend.
    pub fn unsupported(&self) -> Error {
        Error::new(ErrorKind::Unsupported, format!("this backend does not know {self}; upgrade its crate"))
    }
}

impl std::fmt::Display for Resource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Topic(topic) => write!(f, "topic '{topic}'"),
            Self::Group(spec) => spec.fmt(f),
        }
    }
}
