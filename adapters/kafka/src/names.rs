//! What topics and groups are called on the broker, and how topics are laid out. Both are a stored format.

use std::{collections::HashMap, num::NonZeroU16};

use anymq_core::{
    Group, GroupSpec, Result, Settings, Topic, TopicKind,
    adapter::{Progress, joined_groups},
    settings::Section,
};
use serde::{Deserialize, Deserializer, de::Error as _};

/// A delay topic has one partition for each tier.
pub(crate) const DELAY_PARTITIONS: usize = 15;

/// The metadata of a relay's commits.
pub(crate) const RELAY_COMMIT_METADATA: &str = "anymq:relay";

/// In a commit's metadata, this comes before the offsets that are finished beyond the position.
const FINISHED_MARK: &str = ";finished=";

/// The default of the broker's `offset.metadata.max.bytes`.
const MAX_METADATA: usize = 4096;

const DELAY_SUFFIX: &str = "..delay";

/// Kafka allows 249 characters, and the name of the delay topic must fit too.
const MAX_NAME: usize = 249 - DELAY_SUFFIX.len();

const KEPT_FOREVER: &[(&str, &str)] =
    &[("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
const SHORT_LIVED: &[(&str, &str)] =
    &[("cleanup.policy", "delete"), ("retention.ms", "3600000"), ("segment.ms", "600000")];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TopicTable {
    topic: Option<BrokerName>,
    groups: HashMap<Group, BrokerName>,
    partitions: Option<NonZeroU16>,
}

/// The name that an existing topic or group has on the broker.
struct BrokerName(String);

impl<'de> Deserialize<'de> for BrokerName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        if name.is_empty() || name.contains(char::is_control) {
            return Err(D::Error::custom("must be a name without control characters"));
        }
        Ok(Self(name))
    }
}

fn read_topic(section: &Section) -> Result<TopicTable> {
    let table: TopicTable = section.parse()?;
    let Some(BrokerName(name)) = &table.topic else { return Ok(table) };
    let legal = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    if !legal || name.len() > MAX_NAME || name == "." || name == ".." {
        let problem = format_args!("must be at most {MAX_NAME} letters, digits, `.`, `_` and `-`");
        return Err(section.error("topic", problem));
    }
    Ok(table)
}

/// A topic on the broker, and how to create it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub(crate) name: String,
    pub(crate) partitions: i32,
    pub(crate) settings: &'static [(&'static str, &'static str)],
    pub(crate) serves: Serves,
}

impl Layout {
    pub(crate) fn keeps_forever(&self) -> bool {
        self.settings == KEPT_FOREVER
    }

    pub(crate) fn is_short_lived(&self) -> bool {
        self.settings == SHORT_LIVED
    }

    pub(crate) fn is_delay(&self) -> bool {
        self.name.ends_with(DELAY_SUFFIX)
    }
}

/// What a topic is for, which decides how many replicas it gets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Serves {
    /// It is a user's own.
    Itself,
    /// It is derived from the user's topic that has this name on the broker.
    Topic(String),
    /// It is an inbox.
    Calls,
}

pub(crate) struct Names {
    topics: HashMap<String, TopicTable>,
    partitions: i32,
}

impl Names {
    pub(crate) fn read(settings: &Settings, partitions: i32) -> Result<Self> {
        Ok(Self { topics: settings.topics(read_topic)?, partitions })
    }

    pub(crate) fn topic<'a>(&'a self, topic: &'a Topic) -> &'a str {
        self.on_broker(topic.as_str())
    }

    fn on_broker<'a>(&'a self, topic: &'a str) -> &'a str {
        let renamed = self.topics.get(topic).and_then(|table| table.topic.as_ref());
        renamed.map_or(topic, |name| &name.0)
    }

    /// The names on the broker of the topics that have a table.
    pub(crate) fn joined_topics(&self) -> impl Iterator<Item = &str> {
        self.topics.keys().map(|topic| self.on_broker(topic))
    }

    /// The topic that has this name on the broker.
    pub(crate) fn topic_named(&self, name: &str) -> Option<Topic> {
        let renamed = self.topics.keys().find(|topic| self.on_broker(topic) == name);
        Topic::parse(renamed.map_or(name, String::as_str)).filter(|topic| self.topic(topic) == name)
    }

    /// The groups whose names on the broker the configuration gives.
    pub(crate) fn joined_groups(&self) -> Vec<GroupSpec> {
        joined_groups(&self.topics, |table| &table.groups)
    }

    /// Whether the configuration gives the group's name on the broker.
    pub(crate) fn is_joined(&self, spec: &GroupSpec) -> bool {
        let table = self.topics.get(spec.topic().as_str());
        table.zip(spec.group()).is_some_and(|(table, group)| table.groups.contains_key(group))
    }

    fn serves_base(&self, topic: &Topic) -> Serves {
        Serves::Topic(self.on_broker(topic.base()).into())
    }

    pub(crate) fn layout(&self, topic: &Topic) -> Layout {
        // A group's retries have as many partitions as its topic, so that as many members can share them.
        let configured = self.topics.get(topic.base()).and_then(|table| table.partitions);
        let (partitions, settings) = match topic.kind() {
            TopicKind::Plain => (configured.map_or(self.partitions, |count| count.get().into()), &[][..]),
            TopicKind::DeadLetters => (1, KEPT_FOREVER),
            _ => (1, SHORT_LIVED),
        };
        let serves = match topic.kind() {
            TopicKind::Inbox => Serves::Calls,
            _ if topic.is_derived() => self.serves_base(topic),
            _ => Serves::Itself,
        };
        Layout { name: self.topic(topic).into(), partitions, settings, serves }
    }

    /// Where a topic's delayed messages wait.
    pub(crate) fn delay(&self, topic: &Topic) -> Layout {
        Layout {
            name: format!("{}{DELAY_SUFFIX}", self.topic(topic)),
            partitions: DELAY_PARTITIONS as i32,
            settings: KEPT_FOREVER,
            serves: self.serves_base(topic),
        }
    }

    /// The group that relays a topic's delayed messages. No group of a user can have this name.
    pub(crate) fn relay_group(&self, topic: &Topic) -> String {
        format!("{}{DELAY_SUFFIX}..relay", self.topic(topic))
    }

    /// A broadcast gets a name too, as the client demands one. It never joins or commits, so the broker makes no group.
    pub(crate) fn group(&self, spec: &GroupSpec) -> String {
        let Some(group) = spec.group() else { return format!("{}..broadcast..reader", spec.topic()) };
        let renamed = self.topics.get(spec.topic().as_str()).and_then(|table| table.groups.get(group));
        renamed.map_or_else(|| spec.topic().scoped(group), |name| name.0.clone())
    }
}

/// The metadata of a group's commits, by which the broker remembers its `ordered` setting.
pub(crate) fn commit_metadata(ordered: bool) -> &'static str {
    if ordered { "anymq:ordered" } else { "anymq:unordered" }
}

/// `plain`, followed by as many of the finished offsets as a broker takes by default, if there are any.
pub(crate) fn metadata_with_progress(plain: &str, progress: &Progress) -> String {
    if progress.finished_count() == 0 {
        return plain.into();
    }
    format!("{plain}{FINISHED_MARK}{}", progress.to_text(MAX_METADATA - plain.len() - FINISHED_MARK.len()))
}

/// The plain part of a commit's metadata, and the progress that follows it.
pub(crate) fn split_metadata(metadata: &str) -> (&str, Option<Progress>) {
    match metadata.split_once(FINISHED_MARK) {
        Some((plain, progress)) if plain.starts_with("anymq:") => (plain, Progress::from_text(progress)),
        _ => (metadata, None),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::config::testing::{refusal, settings};

    fn with_table(table: Value) -> Settings {
        settings(json!({})).with_topic("order.created", settings(table).backend().clone())
    }

    fn billing() -> GroupSpec {
        GroupSpec::durable(Topic::new("order.created").unwrap(), Group::new("billing").unwrap())
    }

    fn shape(layout: Layout) -> String {
        let retention = layout.settings.iter().find(|(key, _)| *key == "retention.ms");
        format!("{} {} {}", layout.name, layout.partitions, retention.map_or("default", |(_, value)| value))
    }

    #[test]
    fn physical_names_and_layouts_are_frozen() {
        let names = Names::read(&settings(json!({})), 4).unwrap();
        let spec = billing();
        let topic = spec.topic();
        let letters = spec.dead_letters().unwrap();
        assert_eq!(shape(names.layout(topic)), "order.created 4 default");
        assert_eq!(shape(names.layout(letters.topic())), "order.created..billing.dlq 1 -1");
        assert_eq!(shape(names.layout(&topic.control())), "order.created..ctl 1 3600000");
        assert_eq!(shape(names.layout(&Topic::inbox(None, "7f").unwrap())), "anymq..inbox.7f 1 3600000");
        assert_eq!(shape(names.delay(topic)), "order.created..delay 15 -1");
        assert_eq!(names.group(&spec), "order.created..billing");
        assert_eq!(names.group(&letters), "order.created..billing.dlq..hold");
        assert_eq!(names.relay_group(topic), "order.created..delay..relay");
        assert_eq!([true, false].map(commit_metadata), ["anymq:ordered", "anymq:unordered"]);
    }

    #[test]
    fn the_metadata_that_lists_finished_offsets_is_frozen() {
        let metadata = "anymq:ordered;finished=rAIBoJwBAgM";
        let (plain, Some(progress)) = split_metadata(metadata) else { panic!("it has no progress") };
        assert_eq!((plain, progress.position(), progress.finished_count()), ("anymq:ordered", 300, 20_003));
        assert_eq!(metadata_with_progress(plain, &progress), metadata);
        assert_eq!(metadata_with_progress(plain, &Progress::at(300)), plain);
        assert_eq!(split_metadata("theirs;finished=rAIBoJwBAgM").1, None);
    }

    #[test]
    fn a_topics_table_renames_the_topic_and_its_groups_but_not_its_dead_letters() {
        let table = json!({ "topic": "ORDERS", "groups": { "billing": "billing service" }, "partitions": 9 });
        let names = Names::read(&with_table(table), 4).unwrap();
        let spec = billing();
        assert_eq!(shape(names.layout(spec.topic())), "ORDERS 9 default");
        assert_eq!(names.delay(spec.topic()).name, "ORDERS..delay");
        assert_eq!(names.group(&spec), "billing service");
        assert_eq!(names.layout(spec.dead_letters().unwrap().topic()).serves, Serves::Topic("ORDERS".into()));
        let retries = spec.retries().unwrap();
        assert_eq!(shape(names.layout(retries.topic())), "order.created..billing.retry 9 default");
        assert_eq!(names.delay(retries.topic()).name, "order.created..billing.retry..delay");
        assert_eq!(names.group(&retries), "order.created..billing.retry..hold");
        assert_eq!(
            shape(names.layout(spec.dead_letters().unwrap().topic())),
            "order.created..billing.dlq 1 -1"
        );
    }

    #[test]
    fn a_name_that_the_client_would_take_for_a_pattern_or_choke_on_is_refused() {
        for name in ["^orders.*", "a\0b", "", "..", "a b", &"x".repeat(243)] {
            assert!(refusal(&with_table(json!({ "topic": name }))).contains("topic` must be"), "{name}");
        }
        assert!(refusal(&with_table(json!({ "groups": { "g": "a\0b" } }))).contains("`groups.g` must be"));
        assert!(refusal(&with_table(json!({ "groups": { "a.b": "g" } }))).contains("not a valid group name"));
    }
}
