//! What topics and groups are called on the broker. These names are a stored format.

use anymq_core::{Error, ErrorKind, Group, Result, Topic, TopicKind};
use lapin::{ExchangeKind, types::ShortString};

use crate::config::{Config, ExchangeType, TopicTable};

/// The exchange of every topic that is not mapped to another.
pub(crate) const EXCHANGE: &str = "anymq";

/// Where the messages of one topic are published.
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

impl Config {
    pub(crate) fn route(&self, topic: &Topic) -> Result<Route> {
        let table = self.table(topic);
        let key = match table.and_then(|table| table.routing_key.as_ref()) {
            Some(key) => key.0.clone(),
            None => short(topic.to_string())?,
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

    pub(crate) fn queue(&self, topic: &Topic, group: &Group) -> Result<GroupQueue> {
        Ok(match self.table(topic).and_then(|table| table.queues.get(group)) {
            Some(name) => GroupQueue { name: name.0.clone(), foreign: true },
            None => GroupQueue { name: own_queue(topic.scoped(group))?, foreign: false },
        })
    }

    /// The way to one group's queue alone, whatever that is bound to.
    pub(crate) fn route_to_group(&self, topic: &Topic, group: &Group) -> Result<Route> {
        Ok(Route { exchange: ShortString::default(), key: self.queue(topic, group)?.name, kind: None })
    }

    /// Whether the topic has queues whose bindings are not anymq's, and so may not match its route.
    pub(crate) fn names_queues(&self, topic: &Topic) -> bool {
        self.table(topic).is_some_and(|table| !table.queues.is_empty())
    }

    /// Whether what is missing for this topic may be created. What anymq derives always may.
    pub(crate) fn may_create(&self, topic: &Topic) -> bool {
        self.create_topics || topic.kind() != TopicKind::Plain
    }

    fn table(&self, topic: &Topic) -> Option<&TopicTable> {
        self.topics.get(topic.as_str()).filter(|_| topic.kind() == TopicKind::Plain)
    }
}

fn exchange_kind(kind: ExchangeType) -> ExchangeKind {
    match kind {
        ExchangeType::Direct => ExchangeKind::Direct,
        ExchangeType::Topic => ExchangeKind::Topic,
        ExchangeType::Fanout => ExchangeKind::Fanout,
        ExchangeType::Headers => ExchangeKind::Headers,
    }
}

/// The routing key with which the broker drops a group's expired messages into [`EXCHANGE`].
pub(crate) fn expired_key(topic: &Topic, group: &Group) -> Result<ShortString> {
    short(format!("{}.expired", topic.scoped(group)))
}

/// The queue that marks a group as being browsed.
pub(crate) fn browse_lock(topic: &Topic, group: &Group) -> Result<ShortString> {
    own_queue(format!("{}.lock", topic.scoped(group)))
}

/// A fresh name for the queue of one broadcast subscriber.
pub(crate) fn broadcast_queue(topic: &Topic) -> Result<ShortString> {
    own_queue(format!("{topic}..all.{:016x}", uuid::Uuid::new_v4().as_u64_pair().1))
}

fn own_queue(name: String) -> Result<ShortString> {
    // The broker keeps this prefix for itself.
    short(if name.starts_with("amq.") { format!("anymq..{name}") } else { name })
}

fn short(name: String) -> Result<ShortString> {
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
    use crate::config::tests::read;

    fn show(config: &Config, topic: &Topic, group: &Group) -> String {
        let (route, queue) = (config.route(topic).unwrap(), config.queue(topic, group).unwrap());
        format!("{} {} {}", route.exchange, route.key, queue.name)
    }

    #[test]
    fn physical_names_are_frozen() {
        let config = read(json!({}), json!({})).unwrap();
        let (topic, group) = (Topic::new("a.b").unwrap(), Group::new("g").unwrap());
        assert_eq!(show(&config, &topic, &group), "anymq a.b a.b..g");
        assert_eq!(
            show(&config, &topic.dead_letters(&group), &Group::holding()),
            "anymq a.b..g.dlq a.b..g.dlq..hold"
        );
        assert_eq!(show(&config, &Topic::new("amq.x").unwrap(), &group), "anymq amq.x anymq..amq.x..g");
        assert_eq!(expired_key(&topic, &group).unwrap().as_str(), "a.b..g.expired");
        assert_eq!(browse_lock(&topic, &group).unwrap().as_str(), "a.b..g.lock");
        let inbox = config.route(&Topic::inbox(None, "7f").unwrap()).unwrap();
        assert_eq!((inbox.exchange.as_str(), inbox.key.as_str()), ("", "anymq..inbox.7f"));
    }

    #[test]
    fn a_table_maps_its_topic_and_nothing_derived_from_it() {
        let table = json!({ "exchange": "x", "routing_key": "k", "queues": { "g": "q" } });
        let config = read(json!({}), table).unwrap();
        let (topic, group) = (Topic::new("mapped").unwrap(), Group::new("g").unwrap());
        assert_eq!(show(&config, &topic, &group), "x k q");
        assert_eq!(show(&config, &topic, &Group::new("h").unwrap()), "x k mapped..h");
        assert_eq!(config.route(&topic.control()).unwrap().exchange.as_str(), "anymq");
    }

    #[test]
    fn the_longest_names_fit() {
        let (topic, group) = (Topic::new(&"t".repeat(200)).unwrap(), Group::new(&"g".repeat(32)).unwrap());
        assert!(browse_lock(&topic.dead_letters(&group), &Group::holding()).is_ok());
        assert!(expired_key(&topic, &group).is_ok() && broadcast_queue(&topic.control()).is_ok());
        assert_eq!(short("x".repeat(256)).unwrap_err().kind(), ErrorKind::InvalidName);
    }
}
