//! What one backend is given from `mq.toml`.

use std::{collections::HashMap, time::Duration};

use super::{credentials::CredentialSource, section::Section};
use crate::{
    error::{Error, ErrorKind, Result},
    names::{Topic, TopicKind},
};

/// The part of the configuration that concerns one backend.
#[derive(Clone, Debug)]
pub struct Settings {
    backend: Section,
    topics: HashMap<String, Section>,
    client_name: String,
    credentials: Option<CredentialSource>,
    create_topics: bool,
    connect_timeout: Duration,
    publish_timeout: Duration,
    max_message_bytes: usize,
}

impl Settings {
    /// Default settings around the table `[backends.<name>]`.
    pub fn new(backend: Section) -> Self {
        Self {
            backend,
            topics: HashMap::new(),
            client_name: "anymq".into(),
            credentials: None,
            create_topics: true,
            connect_timeout: Duration::from_secs(10),
            publish_timeout: Duration::from_secs(30),
            max_message_bytes: 950_000,
        }
    }

    /// The table `[backends.<name>]`.
    pub fn backend(&self) -> &Section {
        &self.backend
    }

    /// Gives `read` every table `[topics."<topic>".<name>]`; [`Section::parse`] will do, if nothing more is to be
    /// checked. Look a result up by [`Topic::as_str`] or [`Topic::base`].
    pub fn topics<T>(&self, read: impl Fn(&Section) -> Result<T>) -> Result<HashMap<String, T>> {
        self.topics.iter().map(|(topic, section)| Ok((topic.clone(), read(section)?))).collect()
    }

    /// Adds the table of one topic.
    #[must_use]
    pub fn with_topic(mut self, topic: impl Into<String>, section: Section) -> Self {
        self.topics.insert(topic.into(), section);
        self
    }

    /// A name for this client, for the broker's own listings: printable ASCII.
    pub fn client_name(&self) -> &str {
        &self.client_name
    }

    /// Sets [`client_name`](Self::client_name).
    #[must_use]
    pub fn with_client_name(self, name: &str) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "._-".contains(c) { c } else { '_' };
        Self { client_name: name.chars().take(100).map(plain).collect(), ..self }
    }

    /// The program's own source of credentials, which takes the place of those in the table. A backend must ask it as it
    /// connects; the engine refuses one that does not.
    pub fn credentials(&self) -> Option<&CredentialSource> {
        self.credentials.as_ref()
    }

    /// Sets [`credentials`](Self::credentials).
    #[must_use]
    pub fn with_credentials(self, credentials: CredentialSource) -> Self {
        Self { credentials: Some(credentials), ..self }
    }

    /// Whether a user's missing topic may be created. Dead-letter, control, delay and inbox topics always may.
    pub fn create_topics(&self) -> bool {
        self.create_topics
    }

    /// Whether this topic may be created if it is missing. If not, the error is [`missing_topic`](Self::missing_topic).
    ///
    /// An inbox may be created only by subscribing to it. Publishing to a missing one is [`Topic::gone`].
    pub fn may_create(&self, topic: &Topic) -> bool {
        self.create_topics || topic.kind() != TopicKind::Plain || topic.is_derived()
    }

    /// Sets [`create_topics`](Self::create_topics).
    #[must_use]
    pub fn with_create_topics(self, create_topics: bool) -> Self {
        Self { create_topics, ..self }
    }

    /// How long one try to reach the broker may take.
    pub fn connect_timeout(&self) -> Duration {
        self.connect_timeout
    }

    /// Sets [`connect_timeout`](Self::connect_timeout).
    #[must_use]
    pub fn with_connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    /// How long a publish waits for its confirmation, unless it has a timeout of its own.
    pub fn publish_timeout(&self) -> Duration {
        self.publish_timeout
    }

    /// Sets [`publish_timeout`](Self::publish_timeout).
    #[must_use]
    pub fn with_publish_timeout(self, publish_timeout: Duration) -> Self {
        Self { publish_timeout, ..self }
    }

    /// The largest message that the engine may send, with its encoded headers, as a dead letter too.
    pub fn max_message_bytes(&self) -> usize {
        self.max_message_bytes
    }

    /// Sets [`max_message_bytes`](Self::max_message_bytes).
    #[must_use]
    pub fn with_max_message_bytes(self, max_message_bytes: usize) -> Self {
        Self { max_message_bytes, ..self }
    }

    /// The error for a topic that is missing and may not be created.
    pub fn missing_topic(name: &str) -> Error {
        let text =
            format!("topic '{name}' does not exist; create it on the broker, or set `create_topics = true`");
        Error::new(ErrorKind::NotFound, text)
    }
}
