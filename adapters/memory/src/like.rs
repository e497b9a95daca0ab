//! The limits of other backends, which `like` has this one take on. They are those of a broker on its default settings.

use std::time::Duration;

use anymq_core::{Capabilities, Error, ErrorKind, Feature, Result, Settings, Support, Topic};
use serde::Deserialize;

const MIB: usize = 1 << 20;

/// RabbitMQ's `consumer_timeout`.
const AMQP_MAX_HOLD: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Like {
    #[default]
    Memory,
    Pulsar,
    #[serde(alias = "rabbitmq")]
    Amqp,
    RocketMq,
    Kafka,
    Sqlite,
}

impl Like {
    pub(crate) fn has_priority(self) -> bool {
        matches!(self, Self::Memory | Self::Amqp | Self::Sqlite)
    }

    pub(crate) fn has_replay(self) -> bool {
        !matches!(self, Self::Memory | Self::Amqp)
    }

    /// Whether a group has only a position, which cannot pass an unacked message.
    pub(crate) fn stores_offsets(self) -> bool {
        matches!(self, Self::Kafka | Self::RocketMq)
    }

    pub(crate) fn max_hold(self) -> Option<Duration> {
        (self == Self::Amqp).then_some(AMQP_MAX_HOLD)
    }

    pub(crate) fn capabilities(self) -> Capabilities {
        let native_if = |has| if has { Support::Native } else { Support::Unavailable };
        let capabilities = Capabilities::default()
            .with(Feature::Delay, Support::Native)
            .with(Feature::Priority, native_if(self.has_priority()))
            .with(Feature::Replay, native_if(self.has_replay()))
            .with(Feature::WorkSharing, Support::Supplied)
            .with_sparse_acks(!self.stores_offsets());
        match self.max_hold() {
            Some(max_hold) => capabilities.with_max_hold(max_hold),
            None => capabilities,
        }
    }

    /// Refuses limits that allow a larger message than the broker takes.
    pub(crate) fn check_size(self, settings: &Settings) -> Result<()> {
        let (broker, limit) = match self {
            Self::Memory | Self::Sqlite => return Ok(()),
            Self::Pulsar => ("Pulsar", 5 * MIB),
            Self::Amqp => ("RabbitMQ", 16 * MIB),
            Self::RocketMq => ("RocketMQ", 4 * MIB),
            Self::Kafka => ("Kafka", MIB),
        };
        let needed = settings.max_message_bytes();
        if needed <= limit {
            return Ok(());
        }
        let text = format!(
            "the limits allow messages of {needed} bytes, and {broker} takes {limit} by default; lower `limits.payload`, or test without that broker's limits"
        );
        Err(Error::new(ErrorKind::Config, text))
    }

    /// Refuses a new topic that the broker cannot tell from one of the others.
    pub(crate) fn check_name<'a>(
        self,
        new: &Topic,
        mut others: impl Iterator<Item = &'a String>,
    ) -> Result<()> {
        if self != Self::Kafka {
            return Ok(());
        }
        let blurred = new.as_str().replace('.', "_");
        match others.find(|other| *other != new.as_str() && other.replace('.', "_") == blurred) {
            Some(other) => {
                let text = format!(
                    "Kafka cannot tell topic '{new}' from '{other}'; use names that differ in more than `.` and `_`"
                );
                Err(Error::new(ErrorKind::Conflict, text))
            }
            None => Ok(()),
        }
    }
}
