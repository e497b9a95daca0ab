//! What librdkafka's error codes and texts mean, and the errors that anymq gives for them.

use anymq_core::{Error, ErrorKind, adapter::process_limits};
use rdkafka::{
    error::{KafkaError, RDKafkaErrorCode as Code},
    types::RDKafkaRespErr,
};

use crate::config::Config;

/// Whether the broker no longer has the topic, or has it with other partitions than the client knew.
pub(crate) fn is_gone(code: Code) -> bool {
    matches!(
        code,
        Code::UnknownTopic | Code::UnknownPartition | Code::UnknownTopicOrPartition | Code::UnknownTopicId
    )
}

/// Whether a record failed because its topic or partition has vanished. The client reports the records that were
/// queued for such a partition as "destroyed".
pub(crate) fn is_destination_gone(code: Code) -> bool {
    is_gone(code) || code == Code::BrokerDestroy
}

/// Whether a record that the client had queued, and then reported as failed, may be on the broker all the same.
///
/// The client sends a record again when it gets no answer, and reports only how the last try ended. So a record is
/// known not to be stored only if it was refused for its content, as every earlier try would have been.
pub(crate) fn may_be_stored(code: Code) -> bool {
    !is_too_large(code) && code != Code::InvalidRecord
}

pub(crate) fn is_too_large(code: Code) -> bool {
    matches!(code, Code::MessageSizeTooLarge | Code::MessageBatchTooLarge)
}

/// The partition and the offset, if a line of the client's log says that the broker's log lacks that offset.
pub(crate) fn out_of_range(facility: &str, line: &str) -> Option<(i32, i64)> {
    if facility != "OFFSET" || !line.ends_with("Offset out of range") {
        return None;
    }
    let (place, rest) = line.split_once("]: offset reset (at offset ")?;
    Some((place.rsplit_once('[')?.1.parse().ok()?, rest.split(' ').next()?.parse().ok()?))
}

/// The error that a line of the client's log stands for, if any. A run of records does not tell that a topic or a partition is gone
/// or forbidden. The client logs that instead, with the code's text at the end.
pub(crate) fn logged_error(facility: &str, line: &str) -> Option<KafkaError> {
    if facility != "ERROR" {
        return None;
    }
    let numbers =
        RDKafkaRespErr::RD_KAFKA_RESP_ERR__BEGIN as i32..RDKafkaRespErr::RD_KAFKA_RESP_ERR_END_ALL as i32;
    let mut codes = numbers.filter_map(|number| RDKafkaRespErr::try_from(number).ok()).map(Code::from);
    // A code shows as `Name (text)`.
    let named =
        codes.find(|code| code.to_string().split_once(' ').is_some_and(|(_, text)| line.ends_with(text)));
    // Without a known text, the partition is taken for gone, so that the consumer starts anew.
    Some(KafkaError::MessageConsumption(named.unwrap_or(Code::UnknownPartition)))
}

pub(crate) fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::Fail)
}

/// Whether another client has joined the group with this one's instance id.
pub(crate) fn is_fenced(error: &KafkaError) -> bool {
    code_of(error) == Code::FencedInstanceId
}

/// Whether a commit was refused because the group has gone on without this member.
pub(crate) fn is_expelled(error: &KafkaError) -> bool {
    is_fenced(error)
        || matches!(code_of(error), Code::UnknownMemberId | Code::IllegalGeneration | Code::Fatal)
}

/// What a client's report about its connections means.
pub(crate) enum ConnectionProblem {
    AllBrokersDown,
    /// The broker refused the login or the TLS handshake.
    Refused,
    Other,
}

impl ConnectionProblem {
    /// `reason` is librdkafka's text. Its codes alone do not tell a refusal from a lost connection.
    pub(crate) fn of(error: &KafkaError, reason: &str) -> Self {
        match code_of(error) {
            Code::AllBrokersDown => Self::AllBrokersDown,
            // A connection that is lost in mid-login has the same code, with a local error as its reason.
            Code::Authentication | Code::SSL if !reason.contains("Local: ") => Self::Refused,
            // Under TLS 1.3 the broker rejects a client's certificate only after the handshake.
            _ if reason.contains("SSL alert number") => Self::Refused,
            _ => Self::Other,
        }
    }
}

/// What a consumer does about an error that its client reports.
pub(crate) enum Severity {
    /// The client recovers by itself, as from a lost connection.
    Transient,
    /// The client tries again, but may not get past it without help.
    Warning,
    /// The consumer must end.
    Fatal,
}

impl Severity {
    /// `explained` is the same error in anymq's terms.
    pub(crate) fn of(error: &KafkaError, explained: &Error) -> Self {
        match code_of(error) {
            _ if matches!(error, KafkaError::MessageConsumptionFatal(_)) => Self::Fatal,
            code if is_gone(code) => Self::Fatal,
            // A login also fails when the broker goes down in the middle of it.
            Code::Authentication | Code::SSL => Self::Warning,
            Code::BadMessage | Code::BadCompression => Self::Warning,
            _ if explained.is_temporary() => Self::Transient,
            _ => Self::Fatal,
        }
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to Kafka is closed")
}

impl Config {
    /// The error for a broker that gives no answer, unless this process cannot open a socket to it.
    pub(crate) fn unreachable(&self, why: impl std::fmt::Display) -> Error {
        if let Err(exhausted) = process_limits::check_open_files(1) {
            return exhausted;
        }
        let text = format!(
            "cannot reach Kafka at {}: {why}; start the broker, or correct `backends.kafka.url`",
            self.address
        );
        Error::new(ErrorKind::Unavailable, text)
    }

    /// The error for a failed login or TLS handshake.
    pub(crate) fn refused(&self, why: impl std::fmt::Display) -> Error {
        let text = format!(
            "cannot log in to Kafka at {}: {why}; check `username`, `password`, `sasl_mechanism`, `oauth2` and `tls` in \
             `backends.kafka`",
            self.address
        );
        Error::new(ErrorKind::Auth, text)
    }

    /// The error for a right that the ACLs do not grant. `kind` is "topic" or "group".
    pub(crate) fn denied(&self, right: &str, kind: &str, name: &str) -> Error {
        let text = format!(
            "Kafka at {} denies this user {right} on {kind} '{name}'; grant that in the ACLs",
            self.address
        );
        Error::new(ErrorKind::Auth, text)
    }

    /// The error for a request that needs this right on a topic.
    pub(crate) fn explain_for_topic(&self, code: Code, right: &str, topic: &str) -> Error {
        // An idempotent producer whose user may write nowhere is refused as a whole.
        match code {
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                self.denied(right, "topic", topic).with_broker_code(code as i32)
            }
            _ => self.explain_code(code),
        }
    }

    /// A failure of the client in anymq's terms, with a hint at what to change.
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
        let error = self.describe(code);
        // Those below -1 are librdkafka's own.
        if code as i32 >= Code::Unknown as i32 { error.with_broker_code(code as i32) } else { error }
    }

    fn describe(&self, code: Code) -> Error {
        let (kind, hint) = match code {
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
            Code::CriticalSystemResource => (
                ErrorKind::Unavailable,
                "raise this process's limits on threads (`ulimit -u`) and open files (`ulimit -n`)",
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
        Error::new(kind, format!("Kafka at {} reports {code}; {hint}", self.address))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logged_error_has_its_code_again() {
        let code = |facility, end| {
            let line = format!("[thrd:app]: a (b)#consumer-1: orders [0]: topic does not exist {end}");
            logged_error(facility, &line)?.rdkafka_error_code()
        };
        assert_eq!(code("ERROR", "(Local: Unknown topic)"), Some(Code::UnknownTopic));
        assert_eq!(
            code("ERROR", "(Broker: Topic authorization failed)"),
            Some(Code::TopicAuthorizationFailed)
        );
        assert_eq!(code("ERROR", "(Broker: Unknown"), Some(Code::UnknownPartition));
        assert_eq!(code("FAIL", "(Local: Unknown topic)"), None);
    }
}
