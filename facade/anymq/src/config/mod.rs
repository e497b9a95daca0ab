//! `mq.toml`.

mod declared;
mod sources;
mod tables;

use std::{path::Path, str::FromStr};

use anymq_core::{
    Error, Feature, Group, GroupSpec, Result, Settings, Topic,
    engine::{Sources, nearest},
    settings::Section,
};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
pub(crate) use tables::{Limits, Timeouts};

use self::{declared::Declared, tables::Top};
use crate::built_in::{self, canonical};

/// What errors call a configuration that has no file.
const INLINE: &str = "the configuration";

/// Which backend to use, and how.
///
/// The default is Pulsar on this machine. A backend's own table is checked when that backend is created; the tables of
/// other backends are left alone. With serde the whole can be part of an application's own configuration.
///
/// ```
/// let config: anymq::MessageQueueConfig = r#"backend = "RabbitMQ""#.parse()?;
/// assert_eq!(config.backend(), "amqp");
/// # Ok::<(), anymq::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct MessageQueueConfig {
    top: Top,
    declared: Vec<Declared>,
    root: Section,
}

impl Default for MessageQueueConfig {
    fn default() -> Self {
        Self { top: Top::default(), declared: Vec::new(), root: Sources::new(INLINE).into_section(json!({})) }
    }
}

impl MessageQueueConfig {
    /// Layers the defaults, this file, and the environment. The file must exist.
    ///
    /// The variables are `ANYMQ_BACKEND`, `ANYMQ_APP_ID`, `ANYMQ_PREFIX`, `ANYMQ_CREATE_TOPICS`, and `ANYMQ_` names with
    /// `__` between the keys, such as `ANYMQ_BACKENDS__KAFKA__URL`.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(sources::file(path.as_ref(), sources::variables()?)?)
    }

    /// Layers the defaults and this file, whatever the environment says.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(sources::file(path.as_ref(), Vec::new())?)
    }

    /// Layers the defaults and the environment, without a file.
    pub fn from_env() -> Result<Self> {
        Self::read(sources::layer(json!({}), INLINE, sources::variables()?)?)
    }

    /// The memory backend with default settings, whatever the environment says.
    pub fn memory() -> Self {
        Self::default().with_backend(built_in::MEMORY)
    }

    /// The backend's name, in lower case and with aliases resolved.
    pub fn backend(&self) -> &str {
        &self.top.backend
    }

    /// Chooses the backend.
    #[must_use]
    pub fn with_backend(mut self, name: &str) -> Self {
        self.top.backend = canonical(name);
        self
    }

    /// The application's name. Without one, messages carry the name of the executable.
    pub fn app_id(&self) -> Option<&str> {
        self.top.app_id.as_deref()
    }

    /// Sets [`app_id`](Self::app_id).
    #[must_use]
    pub fn with_app_id(mut self, app_id: impl Into<String>) -> Self {
        self.top.app_id = Some(app_id.into());
        self
    }

    /// What is put, with a dot, in front of every topic name.
    pub fn prefix(&self) -> Option<&str> {
        self.top
            .prefix
            .as_deref()
            .map(|prefix| prefix.trim().trim_end_matches('.'))
            .filter(|prefix| !prefix.is_empty())
    }

    /// Sets [`prefix`](Self::prefix).
    #[must_use]
    pub fn with_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.top.prefix = Some(prefix.into());
        self
    }

    /// Lays TOML text over this configuration, to set any key from code.
    ///
    /// ```
    /// let config = anymq::MessageQueueConfig::memory().with_overrides("limits.payload = '1KiB'")?;
    /// assert_eq!((config.backend(), config.max_payload()), ("memory", 1024));
    /// # Ok::<(), anymq::Error>(())
    /// ```
    pub fn with_overrides(&self, toml: &str) -> Result<Self> {
        let set_in_code =
            json!({ "backend": self.top.backend, "app_id": self.top.app_id, "prefix": self.top.prefix });
        let merged = sources::merge([self.root.parse()?, set_in_code, sources::parse_toml(toml, INLINE)?])?;
        Self::read(Sources::new(INLINE).into_section(merged))
    }

    /// The most bytes that a payload may have.
    pub fn max_payload(&self) -> usize {
        self.top.limits.payload.get()
    }

    /// The most bytes that the headers and text properties of a message may have together.
    pub fn max_headers(&self) -> usize {
        self.top.limits.headers.get()
    }

    pub(crate) fn required(&self) -> &[Feature] {
        &self.top.require
    }

    /// The backend whose features and limits the memory backend has taken on.
    pub(crate) fn like(&self) -> Option<String> {
        if self.backend() != built_in::MEMORY {
            return None;
        }
        let table: Value = self.root.child("backends").child(built_in::MEMORY).parse().ok()?;
        table["like"].as_str().map(str::to_owned)
    }

    /// The same without one of the features in `require`.
    pub(crate) fn without_required(mut self, feature: Feature) -> Self {
        self.top.require.retain(|&required| required != feature);
        self
    }

    pub(crate) fn timeouts(&self) -> &Timeouts {
        &self.top.timeouts
    }

    pub(crate) fn limits(&self) -> &Limits {
        &self.top.limits
    }

    /// Checks a user's topic name and puts the prefix in front.
    pub(crate) fn topic(&self, name: &str) -> Result<Topic> {
        let checked = Topic::new(name).and_then(|plain| match self.prefix() {
            Some(prefix) => Topic::new(&format!("{prefix}.{name}")),
            None => Ok(plain),
        });
        checked.map_err(|error| error.with_topic(name))
    }

    /// Checks a user's names for a durable group.
    pub(crate) fn group(&self, topic: &str, group: &str) -> Result<GroupSpec> {
        let spec = GroupSpec::durable(self.topic(topic)?, Group::new(group)?);
        Ok(spec.with_prefetch(self.limits().prefetch()))
    }

    /// The groups of the `declare` tables.
    pub(crate) fn declared_groups(&self) -> Result<Vec<GroupSpec>> {
        let spec = |Declared { topic, group, ordered }: &Declared| {
            Ok(self.group(topic, group)?.with_ordered(*ordered))
        };
        self.declared.iter().map(spec).collect()
    }

    /// The name from which [`topic`](Self::topic) made this topic. A reply address may lack the prefix.
    pub(crate) fn unprefixed<'a>(&self, topic: &'a Topic) -> &'a str {
        let name = topic.as_str();
        self.prefix().and_then(|prefix| name.strip_prefix(prefix)?.strip_prefix('.')).unwrap_or(name)
    }

    /// Names an operation and its topic in an error.
    pub(crate) fn locate(&self, error: Error, operation: &'static str, topic: &Topic) -> Error {
        error.with_operation(operation).with_topic(self.unprefixed(topic))
    }

    /// The chosen backend's share of the configuration.
    pub(crate) fn settings(&self, client_name: &str) -> Result<Settings> {
        if let Some(Err(error)) = self.prefix().map(Topic::new) {
            return Err(self.root.error("prefix", format_args!("is not usable: {error}")));
        }
        let backends = self.root.child("backends");
        let table = self.own_table(&backends)?.unwrap_or_else(|| {
            let is_default = self.backend() == built_in::DEFAULT && self.root.keys().all(|key| key != "backend");
            if is_default && let Some(other) = backends.keys().next() {
                tracing::warn!(
                    "the configuration has `[backends.{}]` and no `backend`, so the default, {}, is used; set `backend`",
                    other.escape_debug(),
                    self.backend()
                );
            }
            backends.child(self.backend())
        });
        // Escaping grows a header by a third, and a dead letter adds its error text and origin.
        let envelope = self.max_headers().saturating_add(6 << 10).saturating_mul(4) / 3;
        let mut settings = Settings::new(table)
            .with_client_name(client_name)
            .with_create_topics(self.top.create_topics)
            .with_connect_timeout(self.top.timeouts.connect.get())
            .with_publish_timeout(self.top.timeouts.publish.get())
            .with_max_message_bytes(self.max_payload().saturating_add(envelope));
        let topics = self.root.child("topics");
        for name in topics.keys() {
            let topic = self
                .topic(name)
                .map_err(|error| self.root.error("topics", format_args!("is wrong: {error}")))?;
            if let Some(table) = self.own_table(&topics.child(name))? {
                settings = settings.with_topic(topic.as_str(), table);
            }
        }
        Ok(settings)
    }

    /// Among tables named after backends, the chosen backend's. A misspelt one is an error, not another backend's.
    fn own_table(&self, tables: &Section) -> Result<Option<Section>> {
        let mut own = tables.keys().filter(|key| canonical(key) == self.backend());
        match (own.next(), own.next()) {
            (Some(key), None) => Ok(Some(tables.child(key))),
            (Some(first), Some(second)) => {
                Err(tables.error(second, format_args!("repeats `{first}`; keep one of them")))
            }
            (None, _) => {
                let foreign = |key: &&str| *key != declared::DECLARE && !built_in::has(&canonical(key));
                match tables.keys().filter(foreign).find(|key| nearest(key, &[self.backend()]).is_some()) {
                    Some(key) => Err(tables
                        .error(key, format_args!("is not a backend; did you mean `{}`?", self.backend()))),
                    None => Ok(None),
                }
            }
        }
    }

    fn read(root: Section) -> Result<Self> {
        tables::check_shape(&root)?;
        let mut top: Top = root.parse()?;
        top.backend = canonical(&top.backend);
        Ok(Self { top, declared: declared::read(&root.child("topics"))?, root })
    }
}

/// Reads TOML text. The environment plays no part.
impl FromStr for MessageQueueConfig {
    type Err = Error;

    fn from_str(toml: &str) -> Result<Self> {
        Self::read(Sources::new(INLINE).into_section(sources::parse_toml(toml, INLINE)?))
    }
}

impl<'de> Deserialize<'de> for MessageQueueConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let root = Sources::new("the anymq configuration").into_section(Value::deserialize(deserializer)?);
        Self::read(root).map_err(serde::de::Error::custom)
    }
}
