//! What topics and groups are called on the broker. These names are a stored format.

use std::collections::{BTreeSet, HashMap};

use anymq_core::{Group, GroupSpec, Topic, adapter::joined_groups};
use serde::Deserialize;

/// The subscription that keeps a marker. It is exclusive, so it is the marker's lock too.
pub(crate) const MARKER_SUBSCRIPTION: &str = "setting";

/// The payload of the one message in a marker topic.
pub(crate) fn marker_payload(ordered: bool) -> &'static str {
    if ordered { "ordered" } else { "unordered" }
}

/// `[topics."<topic>".pulsar]`: the names that one topic has in place of the usual ones.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct TopicTable {
    pub(crate) tenant: Option<String>,
    pub(crate) namespace: Option<String>,
    pub(crate) topic: Option<String>,
    pub(crate) groups: HashMap<Group, String>,
}

pub(crate) struct Names {
    pub(crate) tenant: String,
    pub(crate) namespace: String,
    pub(crate) inbox_namespace: Option<String>,
    pub(crate) topics: HashMap<String, TopicTable>,
}

impl Names {
    /// `<tenant>/<namespace>`.
    pub(crate) fn namespace(&self, topic: &Topic) -> String {
        if let Some(namespace) = self.inbox_namespace.as_ref().filter(|_| topic.is_anymq_inbox()) {
            return format!("{}/{namespace}", self.tenant);
        }
        let table = self.topics.get(topic.base());
        let tenant = table.and_then(|table| table.tenant.as_ref()).unwrap_or(&self.tenant);
        let namespace = table.and_then(|table| table.namespace.as_ref()).unwrap_or(&self.namespace);
        format!("{tenant}/{namespace}")
    }

    /// The full name. A derived topic follows the topic that it belongs to.
    pub(crate) fn topic(&self, topic: &Topic) -> String {
        let (base, suffix) = topic.as_str().split_at(topic.base().len());
        let base = self.topics.get(base).and_then(|table| table.topic.as_deref()).unwrap_or(base);
        format!("persistent://{}/{base}{suffix}", self.namespace(topic))
    }

    /// The subscription that stands for a group.
    pub(crate) fn subscription<'a>(&'a self, topic: &Topic, group: &'a Group) -> &'a str {
        let table = self.topics.get(topic.as_str()).filter(|_| topic.is_users());
        table.and_then(|table| table.groups.get(group)).map_or(group.as_str(), String::as_str)
    }

    /// Whether the configuration names the group's subscription.
    pub(crate) fn is_joined(&self, topic: &Topic, group: &Group) -> bool {
        self.topics.get(topic.as_str()).is_some_and(|table| table.groups.contains_key(group))
    }

    /// Every `<tenant>/<namespace>` that may have a user's topic.
    pub(crate) fn namespaces(&self) -> BTreeSet<String> {
        let joined = self.topics.keys().filter_map(|name| Some(self.namespace(&Topic::parse(name)?)));
        joined.chain([format!("{}/{}", self.tenant, self.namespace)]).collect()
    }

    /// The topic that has this full name, or whose partition has it.
    pub(crate) fn topic_named(&self, full: &str) -> Option<Topic> {
        let full = without_partition(full);
        let local = full.rsplit_once('/')?.1;
        let (base, suffix) = local.split_at(local.rfind("..").unwrap_or(local.len()));
        let mut candidates = self
            .topics
            .keys()
            .map(String::as_str)
            .chain([base])
            .filter_map(|base| Topic::parse(&format!("{base}{suffix}")));
        candidates.find(|topic| self.topic(topic) == full)
    }

    /// The group that a subscription stands for. Its name is without the `subscription_prefix`.
    pub(crate) fn group_named(&self, topic: &Topic, subscription: &str) -> Option<GroupSpec> {
        let joined =
            self.topics.get(topic.as_str()).into_iter().flat_map(|table| table.groups.keys().cloned());
        let group = joined
            .chain(Group::new(subscription))
            .find(|group| self.subscription(topic, group) == subscription)?;
        Some(GroupSpec::durable(topic.clone(), group))
    }

    /// The group whose [marker topic](Self::marker_topic) has this full name.
    pub(crate) fn group_of_marker(&self, full: &str) -> Option<GroupSpec> {
        let (topic, subscription) = without_partition(full).strip_suffix(".group")?.rsplit_once("..")?;
        self.group_named(&self.topic_named(topic)?, &subscription.replace("%2F", "/"))
    }

    /// The groups whose subscriptions the configuration names.
    pub(crate) fn joined_groups(&self) -> Vec<GroupSpec> {
        joined_groups(&self.topics, |table| &table.groups)
    }

    /// The topic that remembers whether a group is ordered. Groups of derived topics have none.
    pub(crate) fn marker_topic(&self, topic: &Topic, group: &Group) -> Option<String> {
        let subscription = self.subscription(topic, group).replace('/', "%2F");
        topic.is_users().then(|| format!("{}..{subscription}.group", self.topic(topic)))
    }
}

fn without_partition(name: &str) -> &str {
    name.rsplit_once("-partition-")
        .filter(|(_, index)| index.parse::<u32>().is_ok())
        .map_or(name, |(topic, _)| topic)
}

/// The full name of one partition of a partitioned topic.
pub(crate) fn partition(topic: &str, index: u32) -> String {
    format!("{topic}-partition-{index}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn physical_names_are_frozen() {
        let joined = TopicTable {
            tenant: Some("shop".into()),
            namespace: Some("eu".into()),
            topic: Some("Orders:v2".into()),
            groups: [(Group::new("billing").unwrap(), "legacy/bill".into())].into(),
        };
        let names = Names {
            tenant: "public".into(),
            namespace: "default".into(),
            inbox_namespace: None,
            topics: [("joined".into(), joined)].into(),
        };
        let group = Group::new("billing").unwrap();
        for (topic, physical, subscription, marker) in [
            ("agent.echo.", "persistent://public/default/agent.echo.", "billing", "billing"),
            ("joined", "persistent://shop/eu/Orders:v2", "legacy/bill", "legacy%2Fbill"),
        ] {
            let topic = Topic::new(topic).unwrap();
            let letters = topic.dead_letters(&group);
            assert_eq!(names.topic(&topic), physical);
            assert_eq!(names.topic(&topic.control()), format!("{physical}..ctl"));
            assert_eq!(names.topic(&letters), format!("{physical}..billing.dlq"));
            assert_eq!(names.subscription(&topic, &group), subscription);
            assert_eq!(names.subscription(&letters, &Group::holding()), "hold");
            assert_eq!(names.marker_topic(&topic, &group), Some(format!("{physical}..{marker}.group")));
            assert_eq!(names.marker_topic(&letters, &Group::holding()), None);
            let retries = topic.retries(&group);
            assert_eq!(names.topic(&retries), format!("{physical}..billing.retry"));
            assert_eq!(names.marker_topic(&retries, &Group::holding()), None);
        }
        let inbox = Topic::inbox(None, "7f").unwrap();
        assert_eq!(names.topic(&inbox), "persistent://public/default/anymq..inbox.7f");
        assert_eq!(
            [MARKER_SUBSCRIPTION, marker_payload(true), marker_payload(false)],
            ["setting", "ordered", "unordered"]
        );
    }
}
