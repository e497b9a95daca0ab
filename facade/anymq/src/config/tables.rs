//! The keys of `mq.toml` that mean the same on every backend.

use std::{
    num::{NonZeroU16, NonZeroU32},
    time::Duration,
};

use anymq_core::{
    Feature, Result,
    settings::{Section, Size, Span},
};
use serde::{Deserialize, de::IgnoredAny};

use super::declared::DECLARE;
use crate::built_in;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Top {
    pub(super) backend: String,
    pub(super) app_id: Option<String>,
    pub(super) prefix: Option<String>,
    pub(super) create_topics: bool,
    pub(super) require: Vec<Feature>,
    pub(super) timeouts: Timeouts,
    pub(super) limits: Limits,
    #[serde(rename = "backends")]
    _backends: IgnoredAny,
    #[serde(rename = "topics")]
    _topics: IgnoredAny,
}

impl Default for Top {
    fn default() -> Self {
        Self {
            backend: built_in::DEFAULT.into(),
            app_id: None,
            prefix: None,
            create_topics: true,
            require: Vec::new(),
            timeouts: Timeouts::default(),
            limits: Limits::default(),
            _backends: IgnoredAny,
            _topics: IgnoredAny,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Timeouts {
    pub(crate) connect: Span,
    pub(crate) publish: Span,
    /// Subscribing, declaring, and each step of reading dead letters.
    pub(crate) admin: Span,
    pub(crate) call: Span,
    pub(crate) shutdown: Span,
    pub(crate) handler: Option<Span>,
}

impl Default for Timeouts {
    fn default() -> Self {
        let usual = Span::from(Duration::from_secs(30));
        let connect = Span::from(Duration::from_secs(10));
        Self { connect, publish: usual, admin: usual, call: usual, shutdown: usual, handler: None }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Limits {
    pub(crate) payload: Size,
    pub(crate) headers: Size,
    prefetch: Option<NonZeroU16>,
    /// What a subscription may hold, with its backend's buffers.
    prefetch_bytes: Size,
    calls: Option<NonZeroU32>,
    /// What a stream may buffer when its server knows no flow control.
    pub(crate) stream_buffer: Size,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            payload: Size::from(900_000),
            headers: Size::from(16 << 10),
            prefetch: None,
            prefetch_bytes: Size::from(64 << 20),
            calls: None,
            stream_buffer: Size::from(64 << 20),
        }
    }
}

impl Limits {
    pub(crate) fn prefetch(&self) -> usize {
        self.prefetch.map_or(500, |prefetch| prefetch.get().into())
    }

    /// `prefetch_bytes` is split evenly between what the engine holds and what its backend buffers.
    pub(crate) fn half_of_prefetch_bytes(&self) -> usize {
        self.prefetch_bytes.get().div_ceil(2)
    }

    pub(crate) fn calls(&self) -> usize {
        self.calls.map_or(10_000, |calls| calls.get() as usize).min(tokio::sync::Semaphore::MAX_PERMITS)
    }
}

/// Tables of other backends are not read, so a key that strayed among them would pass unnoticed.
pub(super) fn check_shape(root: &Section) -> Result<()> {
    let only_tables = |parent: &Section, example: &str| {
        parent.check_table()?;
        match parent.keys().find(|key| !parent.child(key).is_table()) {
            Some(key) => Err(parent
                .error(key, format_args!("is not a known key; it belongs in a table such as {example}"))),
            None => Ok(()),
        }
    };
    only_tables(&root.child("backends"), "[backends.pulsar]")?;
    let topics = root.child("topics");
    let example = "[topics.\"order.created\".amqp]";
    only_tables(&topics, example)?;
    let belongs_to_topic = |key: &str| key == DECLARE || built_in::has(key);
    for name in topics.keys() {
        let topic = topics.child(name);
        only_tables(&topic, example)?;
        let holds_a_backend = |key: &&str| {
            let table = topic.child(key);
            table.keys().any(|inner| belongs_to_topic(inner) && table.child(inner).is_table())
        };
        if let Some(key) = topic.keys().filter(|key| !belongs_to_topic(key)).find(holds_a_backend) {
            return Err(topic.error(
                key,
                format_args!("is not a backend; put a dotted topic in quotes, as in {example}"),
            ));
        }
    }
    Ok(())
}
