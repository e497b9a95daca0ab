//! The running brokers, found through the environment.

use std::{path::Path, sync::Arc};

use anymq_core::{Backend, MessageQueue, Settings, settings::Section};

/// One of the four real brokers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Broker {
    /// Apache Pulsar.
    Pulsar,
    /// RabbitMQ.
    Amqp,
    /// Apache RocketMQ.
    RocketMq,
    /// Apache Kafka.
    Kafka,
}

impl Broker {
    /// All four.
    pub const ALL: [Self; 4] = [Self::Pulsar, Self::Amqp, Self::RocketMq, Self::Kafka];

    /// Those that the command line names; all four if it names none.
    pub fn named_in_arguments() -> Vec<Self> {
        let find = |name: String| {
            Self::ALL
                .into_iter()
                .find(|broker| broker.name() == name)
                .expect("a broker is pulsar, amqp, rocketmq or kafka")
        };
        let named: Vec<_> = std::env::args().skip(1).map(find).collect();
        if named.is_empty() { Self::ALL.into() } else { named }
    }

    /// The backend's name in `mq.toml`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pulsar => "pulsar",
            Self::Amqp => "amqp",
            Self::RocketMq => "rocketmq",
            Self::Kafka => "kafka",
        }
    }

    /// `$ANYMQ_TEST_<NAME>_URL`, else the broker's usual address on this machine.
    pub fn url(self) -> String {
        let usual = match self {
            Self::Pulsar => "pulsar://127.0.0.1:6650",
            Self::Amqp => "amqp://guest:guest@127.0.0.1:5672/%2f",
            Self::RocketMq => "127.0.0.1:9876",
            Self::Kafka => "127.0.0.1:9092",
        };
        std::env::var(format!("ANYMQ_TEST_{}_URL", self.name().to_uppercase()))
            .unwrap_or_else(|_| usual.into())
    }

    /// An `mq.toml` for this broker. It ends inside the backend's table, so that keys and tables can be appended.
    pub fn toml(self) -> String {
        self.toml_at(&self.url())
    }

    /// The same for another instance, or a proxy in front of one.
    pub fn toml_at(self, url: &str) -> String {
        format!("backend = \"{0}\"\n[backends.{0}]\nurl = {url:?}\n", self.name())
    }

    /// Connects an adapter directly, without the engine.
    pub async fn adapter(self, backend: impl Backend) -> Arc<dyn MessageQueue> {
        let table = Section::new(serde_json::json!({ "url": self.url() }));
        backend.connect(&Settings::new(table)).await.expect("the broker is running")
    }
}

/// An `mq.toml` for a SQLite file in this folder. It ends inside the backend's table.
pub fn sqlite_toml(folder: &Path) -> String {
    format!("backend = \"sqlite\"\n[backends.sqlite]\npath = {:?}\n", folder.join("anymq.db"))
}

/// A topic name that no other test or run uses.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}
