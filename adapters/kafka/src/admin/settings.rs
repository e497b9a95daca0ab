//! Reading the settings of a topic that somebody else may have made.

use std::time::Duration;

use anymq_core::{Error, ErrorKind, Result};

use crate::{
    connection::{Connection, Rules, TopicSettings},
    names::Layout,
};

/// A delayed message waits for up to a day in one partition, and then for a subscriber.
const LEAST_DELAY_RETENTION: Duration = Duration::from_secs(2 * 86_400);

/// What a topic refuses, as far as the user may read its settings.
pub(crate) fn rules(connection: &Connection, topic: &str) -> Rules {
    if let Some(known) = connection.rules.get(topic) {
        return known;
    }
    let settings = connection.topic_settings(topic).unwrap_or_default();
    let rules = Rules {
        max_bytes: settings.max_message_bytes().or(connection.cluster.max_message_bytes),
        needs_keys: settings.is_compacted(),
        has_refused_a_size: false,
    };
    connection.rules.insert(topic, rules);
    rules
}

/// Refuses a topic for dead letters or delayed messages whose settings would drop those, and warns if they might.
pub(super) fn check_keeps_messages(connection: &Connection, layout: &Layout) -> Result<()> {
    if !layout.keeps_forever() || connection.keeping.lock().contains(&layout.name) {
        return Ok(());
    }
    let name = &layout.name;
    let settings = connection.topic_settings(name).unwrap_or_default();
    let mend = "give it `cleanup.policy=delete`, `retention.ms=-1` and `retention.bytes=-1`";
    if let Some(fault) = fault(&settings, layout) {
        return Err(Error::new(ErrorKind::Conflict, format!("topic '{name}' {fault}; {mend}")));
    }
    if settings.number("retention.ms").or(settings.number("retention.bytes")).is_some() {
        tracing::warn!("Kafka's retention will delete what waits in topic '{name}'; {mend}");
    }
    connection.keeping.lock().insert(name.clone());
    Ok(())
}

fn fault(settings: &TopicSettings, layout: &Layout) -> Option<&'static str> {
    let is_short = |ms| Duration::from_millis(ms) < LEAST_DELAY_RETENTION;
    if settings.is_compacted() {
        Some("is compacted, so it would keep only the last message of each key")
    } else if layout.is_delay() && settings.number("retention.ms").is_some_and(is_short) {
        Some("has a `retention.ms` under two days, so it would delete messages that wait in it")
    } else {
        None
    }
}
