//! What topics and groups are called on the broker. These names are a stored format.

use anymq_core::{Error, ErrorKind, Group, GroupSpec, Result, Topic, TopicKind, adapter::java_string_hash};
use lapin::{ExchangeKind, types::ShortString};

use crate::config::{Config, ExchangeType, TopicTable};

/// The exchange of every topic that is not mapped to another.
pub(crate) const EXCHANGE: &str = "anymq";

/// The exchanges for getting over a deletion of [`EXCHANGE`]. `admin::witnesses` explains them.
pub(crate) const INTACT: &str = "anymq..intact";
pub(crate) const ORIGINAL: &str = "anymq..original";
pub(crate) const BACKUP: &str = "anymq..backup";

/// The start of the headers that route a message through the delay ladder. `delay` explains them.
pub(crate) const TIER_HEADER_PREFIX: &str = "anymq-tier-";

/// The headers with which format version 1 names a delayed message's destination.
const EXIT_HEADERS: [&str; 2] = ["anymq-exit-exchange", "anymq-exit-queue"];

/// Where the messages of one topic are published.
#[derive(Clone)]
pub(crate) struct Route {
    /// Empty for the default exchange, which routes to the queue that the key names.
    pub(crate) exchange: ShortString,
    pub(crate) key: ShortString,
    /// What to create the exchange as, if that is known.
    pub(crate) kind: Option<ExchangeKind>,
}

/// The queue of one group.
pub(crate) struct GroupQueue {
    pub(crate) name: ShortString,
    /// Whether the configuration names it, so that it is not ours to change.
    pub(crate) foreign: bool,
}

pub(crate) fn route(config: &Config, topic: &Topic) -> Result<Route> {
    let table = topic_table(config, topic);
    let key = match table.and_then(|table| table.routing_key.as_ref()) {
        Some(key) => key.0.clone(),
        None => short_string(topic.to_string())?,
    };
    let (exchange, kind) = match table {
        Some(TopicTable { exchange: Some(name), exchange_type, .. }) if name.0.as_str() != EXCHANGE => {
            (name.0.clone(), exchange_type.map(exchange_kind))
        }
        _ if topic.kind() == TopicKind::Inbox => (ShortString::default(), None),
        _ => (EXCHANGE.into(), Some(ExchangeKind::Direct)),
    };
    Ok(Route { exchange, key, kind })
}

pub(crate) fn queue(config: &Config, topic: &Topic, group: &Group) -> Result<GroupQueue> {
    Ok(match topic_table(config, topic).and_then(|table| table.queues.get(group)) {
        Some(name) => GroupQueue { name: name.0.clone(), foreign: true },
        None => GroupQueue { name: own_queue(topic.scoped(group))?, foreign: false },
    })
}

/// The group that reads this queue, if it is one of anymq's own.
pub(crate) fn group_of(name: &str) -> Option<GroupSpec> {
    GroupSpec::parse(name.strip_prefix("anymq..").filter(|rest| rest.starts_with("amq.")).unwrap_or(name))
}

/// The route that reaches one group's queue alone, whatever that is bound to.
pub(crate) fn group_route(config: &Config, topic: &Topic, group: &Group) -> Result<Route> {
    Ok(Route { exchange: ShortString::default(), key: queue(config, topic, group)?.name, kind: None })
}

/// Whether the configuration names queues for the topic. Their bindings are not anymq's, and may not match its route.
pub(crate) fn has_foreign_queues(config: &Config, topic: &Topic) -> bool {
    topic_table(config, topic).is_some_and(|table| !table.queues.is_empty())
}

/// Only a user's topic has a table. One that anymq derives from it, such as its dead letters, keeps the default names.
fn topic_table<'a>(config: &'a Config, topic: &Topic) -> Option<&'a TopicTable> {
    config.topics.get(topic.as_str()).filter(|_| topic.is_users())
}

fn exchange_kind(kind: ExchangeType) -> ExchangeKind {
    match kind {
        ExchangeType::Direct => ExchangeKind::Direct,
        ExchangeType::Topic => ExchangeKind::Topic,
        ExchangeType::Fanout => ExchangeKind::Fanout,
        ExchangeType::Headers => ExchangeKind::Headers,
    }
}

/// The routing key with which the broker dead-letters a group's expired messages to [`EXCHANGE`].
pub(crate) fn expired_key(topic: &Topic, group: &Group) -> Result<ShortString> {
    short_string(format!("{}.expired", topic.scoped(group)))
}

/// The queue that marks a group as being browsed. A later `number` stands in for one that was lost with its node.
pub(crate) fn browse_lock(topic: &Topic, group: &Group, number: u8) -> Result<ShortString> {
    match number {
        0 => own_queue(format!("{}.lock", topic.scoped(group))),
        _ => own_queue(format!("{}.lock{number}", topic.scoped(group))),
    }
}

/// A fresh name for the queue of one broadcast subscriber.
pub(crate) fn broadcast_queue(topic: &Topic) -> Result<ShortString> {
    own_queue(format!("{topic}..all.{:016x}", uuid::Uuid::new_v4().as_u64_pair().1))
}

/// The queue through which a topic's delayed messages pass once they are due.
pub(crate) fn due_queue(topic: &Topic, route: &Route) -> Result<ShortString> {
    short_string(format!("anymq..delay..{}", due_name(topic, route)))
}

/// What the messages for that queue call it. The queue gives them their routing key, so each key has its own.
pub(crate) fn due_name(topic: &Topic, route: &Route) -> String {
    match route.key.as_str() {
        key if key == topic.as_str() => key.into(),
        key => format!("{topic}..key.{:08x}", java_string_hash(key)),
    }
}

/// Whether the address is that of a caller's channel. The broker returns a mandatory message to one even if it has delivered it.
pub(crate) fn is_direct_reply(address: &Topic) -> bool {
    address.as_str().starts_with("amq.rabbitmq.reply-to.")
}

pub(crate) fn is_delay_header(name: &str) -> bool {
    name.starts_with(TIER_HEADER_PREFIX) || EXIT_HEADERS.contains(&name)
}

/// The name of a queue that anymq creates.
fn own_queue(name: String) -> Result<ShortString> {
    // The broker reserves this prefix.
    short_string(if name.starts_with("amq.") { format!("anymq..{name}") } else { name })
}

fn short_string(name: String) -> Result<ShortString> {
    ShortString::try_new(name.as_str()).map_err(|_| {
        let text =
            format!("the name '{name}' is longer than the 255 bytes of AMQP; shorten the topic or group");
        Error::new(ErrorKind::InvalidName, text)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::from_tables;

    fn show(config: &Config, topic: &Topic, group: &Group) -> String {
        let route = route(config, topic).unwrap();
        let queue = queue(config, topic, group).unwrap();
        format!("{} {} {}", route.exchange, route.key, queue.name)
    }

    #[test]
    fn physical_names_are_frozen() {
        let config = from_tables(json!({}), json!({})).unwrap();
        let topic = Topic::new("a.b").unwrap();
        let group = Group::new("g").unwrap();
        assert_eq!(show(&config, &topic, &group), "anymq a.b a.b..g");
        assert_eq!(
            show(&config, &topic.dead_letters(&group), &Group::holding()),
            "anymq a.b..g.dlq a.b..g.dlq..hold"
        );
        assert_eq!(show(&config, &Topic::new("amq.x").unwrap(), &group), "anymq amq.x anymq..amq.x..g");
        assert_eq!(expired_key(&topic, &group).unwrap().as_str(), "a.b..g.expired");
        assert_eq!(browse_lock(&topic, &group, 0).unwrap().as_str(), "a.b..g.lock");
        let inbox = route(&config, &Topic::inbox(None, "7f").unwrap()).unwrap();
        assert_eq!((inbox.exchange.as_str(), inbox.key.as_str()), ("", "anymq..inbox.7f"));
    }

    #[test]
    fn a_table_maps_its_topic_and_nothing_derived_from_it() {
        let table = json!({ "exchange": "x", "routing_key": "k", "queues": { "g": "q" } });
        let config = from_tables(json!({}), table).unwrap();
        let topic = Topic::new("mapped").unwrap();
        let group = Group::new("g").unwrap();
        assert_eq!(show(&config, &topic, &group), "x k q");
        assert_eq!(show(&config, &topic, &Group::new("h").unwrap()), "x k mapped..h");
        assert_eq!(
            show(&config, &topic.retries(&group), &Group::holding()),
            "anymq mapped..g.retry mapped..g.retry..hold"
        );
        assert_eq!(route(&config, &topic.control()).unwrap().exchange.as_str(), "anymq");
    }

    #[test]
    fn the_longest_names_fit() {
        let topic = Topic::new(&"t".repeat(200)).unwrap();
        let group = Group::new(&"g".repeat(32)).unwrap();
        assert!(browse_lock(&topic.dead_letters(&group), &Group::holding(), 1).is_ok());
        assert!(browse_lock(&topic.crash_log(&group), &Group::holding(), 1).is_ok());
        assert!(expired_key(&topic.retries(&group), &Group::holding()).is_ok());
        let keyed = |key: &str| Route { exchange: EXCHANGE.into(), key: key.into(), kind: None };
        let retries = topic.retries(&group);
        assert!(
            due_queue(&retries, &keyed(retries.as_str())).is_ok() && due_queue(&topic, &keyed("k")).is_ok()
        );
        assert!(expired_key(&topic, &group).is_ok() && broadcast_queue(&topic.control()).is_ok());
        assert_eq!(short_string("x".repeat(256)).unwrap_err().kind(), ErrorKind::InvalidName);
    }
}
