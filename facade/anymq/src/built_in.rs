//! The backends that come with anymq. Nothing else in this crate knows one by name.

use std::sync::Arc;

use anymq_core::Backend;

/// Compiled in or not. Each has a Cargo feature of its name, except the last.
pub(crate) const NAMES: [&str; 6] = [DEFAULT, "amqp", "rocketmq", "kafka", "sqlite", MEMORY];
pub(crate) const DEFAULT: &str = "pulsar";
pub(crate) const MEMORY: &str = "memory";

pub(crate) const ALIASES: [(&str, &str); 3] = [("rabbitmq", "amqp"), ("fake", MEMORY), ("in-memory", MEMORY)];

pub(crate) fn compiled() -> Vec<Arc<dyn Backend>> {
    vec![
        #[cfg(feature = "pulsar")]
        Arc::new(anymq_pulsar::PulsarBackend::default()),
        #[cfg(feature = "amqp")]
        Arc::new(anymq_amqp::AmqpBackend::default()),
        #[cfg(feature = "rocketmq")]
        Arc::new(anymq_rocketmq::RocketMqBackend::default()),
        #[cfg(feature = "kafka")]
        Arc::new(anymq_kafka::KafkaBackend::default()),
        #[cfg(feature = "sqlite")]
        Arc::new(anymq_sqlite::SqliteBackend::default()),
        Arc::new(anymq_memory::MemoryBackend::default()),
    ]
}

pub(crate) fn has(name: &str) -> bool {
    NAMES.contains(&name)
}

/// A backend's name in lower case, and with aliases resolved.
pub(crate) fn canonical(name: &str) -> String {
    let name = name.trim().to_lowercase();
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |&(_, meant)| meant.into())
}

/// What OpenTelemetry calls a backend's broker.
pub(crate) fn messaging_system(name: &str) -> &str {
    if name == "amqp" { "rabbitmq" } else { name }
}
