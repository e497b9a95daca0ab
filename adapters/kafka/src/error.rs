//! The client's errors, in anymq's terms.

use anymq_core::{Error, ErrorKind};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::config::Config;

/// Whether the broker no longer has the topic, or has it with other partitions than the client knew.
pub(crate) fn is_gone(code: Code) -> bool {
    matches!(
        code,
        Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicOrPartition | Code::UnknownTopicId
    )
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to Kafka is closed")
}

impl Config {
    /// The error for a broker that gives no answer.
    pub(crate) fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        let text = format!(
            "cannot reach Kafka at {}: {why}; start the broker, or correct `backends.kafka.url`",
            self.address
        );
        Error::new(ErrorKind::Unavailable, text)
    }

    /// The error for a failed login or TLS handshake.
    pub(crate) fn refused(&self, why: impl std::fmt::Display) -> Error {
        let text = format!(
            "cannot log in to Kafka at {}: {why}; check `username`, `password`, `sasl_mechanism` and `tls` in \
             `backends.kafka`",
            self.address
        );
        Error::new(ErrorKind::Auth, text)
    }

    pub(crate) fn explain(&self, error: KafkaError) -> Error {
        match (error.rdkafka_error_code(), error) {
            (Some(code), _) | (_, KafkaError::AdminOp(code)) => self.explain_code(code),
            // The whole error would print the value.
            (_, KafkaError::ClientConfig(_, _, key, _)) => {
                Error::new(ErrorKind::Config, format!("the Kafka client refuses the value of `{key}`"))
            }
            (_, KafkaError::ClientCreation(why)) => Error::new(
                ErrorKind::Config,
                format!("the Kafka client cannot start: {why}; check `backends.kafka`"),
            ),
            (_, other) => Error::new(ErrorKind::Unavailable, format!("the Kafka client failed: {other}")),
        }
    }

    pub(crate) fn explain_code(&self, code: Code) -> Error {
        let (kind, mend) = match code {
            Code::BrokerTransportFailure | Code::AllBrokersDown | Code::Resolve | Code::OperationTimedOut => {
                return self.unreachable(code);
            }
            Code::Authentication | Code::SaslAuthenticationFailed | Code::SSL => return self.refused(code),
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed => (ErrorKind::Auth, "grant this user the right in the ACLs"),
            Code::MessageTimedOut | Code::PurgeInflight => {
                (ErrorKind::Timeout, "the message may or may not have been stored")
            }
            Code::NoOffset => (ErrorKind::Unavailable, "the message is not confirmed, so send it again"),
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                (ErrorKind::TooLarge, "raise the topic's `max.message.bytes`, or send a reference instead")
            }
            Code::InvalidRecord => {
                (ErrorKind::InvalidMessage, "a compacted topic needs a key on every message")
            }
            Code::InvalidReplicationFactor => {
                (ErrorKind::Config, "set `backends.kafka.replication` to at most the number of brokers")
            }
            Code::InvalidPartitions => (ErrorKind::Config, "change `partitions`"),
            Code::InvalidSessionTimeout => (
                ErrorKind::Config,
                "set `backends.kafka.session_timeout` within the broker's range, by default 6s to 30m",
            ),
            Code::InconsistentGroupProtocol => (
                ErrorKind::Conflict,
                "set the option `partition.assignment.strategy` to that of the group's other members",
            ),
            Code::NonEmptyGroup => (ErrorKind::Conflict, "close the group's subscribers first"),
            Code::InvalidTopic
            | Code::InvalidGroupId
            | Code::InvalidConfig
            | Code::InvalidRequest
            | Code::InvalidTimestamp
            | Code::PolicyViolation
            | Code::TopicDeletionDisabled
            | Code::GroupMaxSizeReached
            | Code::UnsupportedFeature
            | Code::UnsupportedVersion
            | Code::UnsupportedCompressionType => (ErrorKind::Backend, "see the broker's settings and log"),
            _ => (ErrorKind::Unavailable, "try again later"),
        };
        Error::new(kind, format!("Kafka at {} reports {code}; {mend}", self.address))
    }
}
