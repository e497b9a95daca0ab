//! A topic's settings, as the broker describes them.

use std::{collections::HashMap, time::Duration};

use anymq_core::Result;
use rdkafka::admin::{AdminOptions, ResourceSpecifier};

use super::shared::Connection;

/// Work goes on without the answer, so a broker that is down must not hold it up for long.
const TIMEOUT: Duration = Duration::from_secs(2);

/// There are none if the user may not read them.
#[derive(Default)]
pub(crate) struct TopicSettings(HashMap<String, String>);

impl Connection {
    pub(crate) fn topic_settings(&self, topic: &str) -> Result<TopicSettings> {
        let topic = ResourceSpecifier::Topic(topic);
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let answer = self.admin_request(async |admin| admin.describe_configs([&topic], &options).await)?;
        let entries = answer.into_iter().flatten().flat_map(|described| described.entries);
        Ok(TopicSettings(entries.filter_map(|entry| Some((entry.name, entry.value?))).collect()))
    }
}

impl TopicSettings {
    /// `None` for -1, which means no limit.
    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.0.get(key)?.parse().ok()
    }

    pub(crate) fn max_message_bytes(&self) -> Option<usize> {
        self.number("max.message.bytes")?.try_into().ok()
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.0.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }
}
