//! The tables `[backends.rocketmq]` and `[topics."<topic>".rocketmq]`.

use std::{collections::HashMap, num::NonZeroU16, time::Duration};

use anymq_core::{
    Error, ErrorKind, Group, GroupSpec, Result, Settings, Topic, TopicKind,
    adapter::{joined_groups, rustls_config},
    settings::{Address, CredentialSource, Schemes, Secret, Section, Tls, Url},
};
use serde::{Deserialize, Deserializer, de::Error as _};

use crate::names;

const SCHEMES: Schemes =
    Schemes::new("rocketmq", 9876).with_tls("rocketmq+ssl", 9876).with_aliases(&["http"], &[]);

const DEFAULT_QUEUES: u16 = 4;

/// A member keeps one request open for each queue, and the client crate allows 512 on a socket.
const MAX_QUEUES: u16 = 256;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BackendTable {
    url: Option<Url>,
    cluster: Option<String>,
    namespace: Option<PhysicalName<{ names::MAX_NAMESPACE }>>,
    username: Option<String>,
    password: Option<Secret>,
    tls: Option<Tls>,
    partitions: Option<QueueCount>,
    accept_unreplicated: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct TopicTable {
    topic: Option<PhysicalName<{ names::MAX_TOPIC }>>,
    groups: HashMap<Group, PhysicalName<{ names::MAX_GROUP }>>,
    partitions: Option<QueueCount>,
}

#[derive(Clone, Copy, Debug)]
struct QueueCount(u16);

impl<'de> Deserialize<'de> for QueueCount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match NonZeroU16::deserialize(deserializer)?.get() {
            count @ ..=MAX_QUEUES => Ok(Self(count)),
            _ => Err(D::Error::custom(format_args!("must be from 1 to {MAX_QUEUES}"))),
        }
    }
}

/// A name that is used on the broker as it is.
#[derive(Debug)]
struct PhysicalName<const MAX: usize>(String);

impl<'de, const MAX: usize> Deserialize<'de> for PhysicalName<MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_-%|".contains(c);
        if !(1..=MAX).contains(&name.len()) || !name.chars().all(allowed) {
            return Err(D::Error::custom(format_args!(
                "must be 1 to {MAX} letters, digits, `_`, `-`, `%` or `|`"
            )));
        }
        if names::is_reserved(&name) {
            return Err(D::Error::custom("is a name that RocketMQ reserves; use another"));
        }
        Ok(Self(name))
    }
}

#[derive(Debug)]
pub(crate) struct Config {
    pub(crate) settings: Settings,
    pub(crate) name_servers: Address,
    /// The only cluster to make topics on, where the name servers have several.
    pub(crate) cluster: Option<String>,
    /// The access key and the secret key.
    pub(crate) credentials: Option<CredentialSource>,
    /// Whether a message counts as confirmed that a master has stored, but could not replicate or flush in time.
    pub(crate) accept_unreplicated: bool,
    /// What each name on the broker starts with: `<namespace>%`, or nothing.
    pub(crate) prefix: String,
    default_queues: u16,
    topics: HashMap<String, TopicTable>,
}

impl Config {
    pub(crate) fn read(settings: &Settings) -> Result<Self> {
        let section = settings.backend();
        let table: BackendTable = section.parse()?;
        let url = table.url.unwrap_or_else(|| "127.0.0.1:9876".into());
        let name_servers = url.resolve(section, SCHEMES, table.tls)?.hosts_only(section)?;
        if let Some(tls) = name_servers.tls() {
            // Each socket reads the files again. This reports one that cannot be used as a mistake in the settings.
            rustls_config(tls, section)?;
        }
        let username = table.username.filter(|name| !name.is_empty());
        let password = table.password.filter(|secret| !secret.expose().is_empty());
        let credentials = match (username, password) {
            _ if settings.credentials().is_some() => settings.credentials().cloned(),
            (Some(access_key), Some(secret_key)) => {
                Some(CredentialSource::configured(Some(access_key), secret_key))
            }
            (None, None) => None,
            (Some(_), None) => {
                return Err(section.error("password", "must hold the secret key of `username`"));
            }
            (None, Some(_)) => {
                return Err(section.error("username", "must hold the access key of `password`"));
            }
        };
        let topics = settings.topics(Section::parse)?;
        check_groups(&topics)?;
        Ok(Self {
            settings: settings.clone(),
            name_servers,
            cluster: table.cluster,
            prefix: table.namespace.map(|namespace| namespace.0 + "%").unwrap_or_default(),
            credentials,
            accept_unreplicated: table.accept_unreplicated,
            default_queues: table.partitions.map_or(DEFAULT_QUEUES, |queues| queues.0),
            topics,
        })
    }

    /// How long the broker may take over an ordinary request.
    pub(crate) fn request_timeout(&self) -> Duration {
        self.settings.connect_timeout()
    }

    /// The topic's name on the broker.
    pub(crate) fn topic_name(&self, topic: &Topic) -> String {
        self.prefix.clone()
            + &physical_topic(&self.topics, topic.as_str(), names::MAX_TOPIC - self.prefix.len())
    }

    /// The group's name on the broker. Readers without a group borrow one that every broker has.
    pub(crate) fn group_name(&self, spec: &GroupSpec) -> String {
        match (self.foreign_group(spec), spec.group()) {
            (Some(name), _) => name,
            (None, Some(group)) => {
                self.prefix.clone()
                    + &names::physical(&spec.topic().scoped(group), names::MAX_GROUP - self.prefix.len())
            }
            (None, None) => names::BUILT_IN_GROUP.into(),
        }
    }

    /// The topic that has this name on the broker. One whose name was shortened is not found.
    pub(crate) fn topic_named(&self, name: &str) -> Option<Topic> {
        let own = names::dotted(name.strip_prefix(&self.prefix)?);
        let mut candidates = self.topics.keys().chain([&own]).filter_map(|name| Topic::parse(name));
        candidates.find(|topic| self.topic_name(topic) == name)
    }

    /// The groups whose names on the broker the configuration gives.
    pub(crate) fn joined_groups(&self) -> Vec<GroupSpec> {
        joined_groups(&self.topics, |table| &table.groups)
    }

    pub(crate) fn producer_group_name(&self, group: &str) -> String {
        self.prefix.clone() + &names::physical(group, names::MAX_GROUP - self.prefix.len())
    }

    /// The name that the key `groups` gives this group, so that it joins a group of another application.
    pub(crate) fn foreign_group(&self, spec: &GroupSpec) -> Option<String> {
        Some(self.prefix.clone() + &self.topics.get(spec.topic().as_str())?.groups.get(spec.group()?)?.0)
    }

    /// How many queues a new topic gets on each broker.
    pub(crate) fn queues(&self, topic: &Topic) -> u16 {
        match topic.kind() {
            TopicKind::Plain => {
                // A group's retries have as many queues as its topic, so that as many members can share them.
                let own = self.topics.get(topic.base()).and_then(|table| table.partitions);
                own.map_or(self.default_queues, |queues| queues.0)
            }
            _ => 1,
        }
    }
}

fn physical_topic(topics: &HashMap<String, TopicTable>, topic: &str, limit: usize) -> String {
    match topics.get(topic).and_then(|table| table.topic.as_ref()) {
        Some(name) => name.0.clone(),
        None => names::physical(topic, limit),
    }
}

/// Refuses a group that is given two topics. The broker lists a group's members without their topics, so each topic's
/// queues would be divided among the readers of both.
fn check_groups(topics: &HashMap<String, TopicTable>) -> Result<()> {
    let mut uses: Vec<(&str, &str)> = Vec::new();
    for (topic, table) in topics {
        uses.extend(table.groups.values().map(|group| (group.0.as_str(), topic.as_str())));
    }
    uses.sort_unstable();
    for (&(group, first), &(next_group, second)) in uses.iter().zip(uses.iter().skip(1)) {
        if group == next_group
            && physical_topic(topics, first, names::MAX_TOPIC)
                != physical_topic(topics, second, names::MAX_TOPIC)
        {
            let text = format!(
                "`topics.{first:?}.rocketmq.groups` and `topics.{second:?}.rocketmq.groups` both name the group \
                 {group:?}, so some queues of each topic would have no reader; give each topic a group of its own"
            );
            return Err(Error::new(ErrorKind::Config, text));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn read(backend: Value, orders: Value) -> Result<Config> {
        Config::read(&Settings::new(Section::new(backend)).with_topic("order.created", Section::new(orders)))
    }

    fn spec(topic: &str, group: &str) -> GroupSpec {
        GroupSpec::durable(Topic::new(topic).unwrap(), Group::new(group).unwrap())
    }

    #[test]
    fn an_empty_table_means_a_local_name_server_and_four_queues() {
        let config = read(json!({}), json!({})).unwrap();
        let billing = spec("order.created", "billing");
        let dead = billing.dead_letters().unwrap();
        assert_eq!(config.name_servers.to_string(), "127.0.0.1:9876");
        assert_eq!((config.queues(billing.topic()), config.queues(dead.topic())), (4, 1));
        assert_eq!(config.topic_name(billing.topic()), "order|created");
        assert_eq!(config.group_name(&billing), "order|created||billing");
        assert_eq!(config.topic_name(dead.topic()), "order|created||billing|dlq");
        assert_eq!(config.group_name(&dead), "order|created||billing|dlq||hold");
        assert_eq!(config.topic_name(&billing.topic().control()), "order|created||ctl");
    }

    #[test]
    fn a_topic_table_names_only_its_own_topic_and_groups() {
        let orders = json!({ "topic": "ORDERS", "groups": { "billing": "GID_bill" }, "partitions": 8 });
        let config = read(json!({ "partitions": 2 }), orders).unwrap();
        let (billing, other) = (spec("order.created", "billing"), spec("other", "billing"));
        assert_eq!(config.topic_name(billing.topic()), "ORDERS");
        assert_eq!(config.group_name(&billing), "GID_bill");
        assert_eq!(config.group_name(&spec("order.created", "audit")), "order|created||audit");
        assert_eq!(config.group_name(&other), "other||billing");
        assert_eq!((config.queues(billing.topic()), config.queues(other.topic())), (8, 2));
    }

    #[test]
    fn a_namespace_comes_before_every_name_as_java_writes_it() {
        let config = read(json!({ "namespace": "shop" }), json!({ "groups": { "billing": "GID" } })).unwrap();
        let billing = spec("order.created", "billing");
        assert_eq!(config.topic_name(billing.topic()), "shop%order|created");
        assert_eq!(config.group_name(&billing), "shop%GID");
        assert_eq!(
            config.group_name(&billing.dead_letters().unwrap()),
            "shop%order|created||billing|dlq||hold"
        );

        let config = read(json!({ "namespace": "n".repeat(names::MAX_NAMESPACE) }), json!({})).unwrap();
        assert_eq!(config.group_name(&spec(&"t".repeat(100), "g")).len(), names::MAX_GROUP);
    }

    #[test]
    fn a_bad_setting_is_refused_with_its_key() {
        let cases = [
            (json!({ "url": "" }), json!({}), "`url` is empty"),
            (json!({ "url": "ftp://127.0.0.1:8080" }), json!({}), "`url` must start with rocketmq://"),
            (json!({ "partitions": 0 }), json!({}), "`partitions`"),
            (json!({ "partitions": 257 }), json!({}), "`partitions` must be from 1 to 256"),
            (json!({ "partition": 1 }), json!({}), "did you mean `partitions`"),
            (json!({ "username": "app" }), json!({}), "`password`"),
            (json!({ "password": "hunter2" }), json!({}), "`username`"),
            (json!({ "tls": { "ca_file": "/no/such.pem" } }), json!({}), "`tls.ca_file`"),
            (json!({}), json!({ "topic": "a.b" }), "`topic` must be 1 to 127"),
            (json!({}), json!({ "topic": "TBW102" }), "reserves"),
            (json!({}), json!({ "groups": { "legacy.billing": "billing" } }), "not a valid group name"),
            (json!({}), json!({ "groups": { "g": "x".repeat(121) } }), "`groups.g` must be 1 to 120"),
        ];
        for (backend, orders, expected) in cases {
            let error = read(backend, orders).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.message().contains(expected), "{error} lacks {expected}");
        }
    }

    #[test]
    fn debug_hides_the_secret_key() {
        let config = read(json!({ "username": "app", "password": "hunter2" }), json!({})).unwrap();
        assert!(!format!("{config:?}").contains("hunter2"));
    }
}
