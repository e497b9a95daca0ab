//! The broker's refusals and the socket's failures, as anymq's errors.
//!
//! Only this module reads the broker's codes and its text. Others match on an error's kind, or on its [`Refusal`].

use std::{error::Error as _, fmt, io};

use anymq_core::{Error, ErrorKind, adapter::process_limits};
use pulsar::proto::ServerError;

/// How the broker says that a subscription's consumers are of a type that cannot share it with anymq's.
const FOREIGN_CONSUMERS: [&str; 4] =
    ["type of 'Shared'", "type of 'Failover'", "key_shared mode", OTHER_ORDER];
const OTHER_ORDER: &str = "out of order delivery";

/// How the broker says that a namespace is missing, under several codes.
const MISSING_NAMESPACE: [&str; 3] =
    ["Namespace not found", "Namespace does not exist", "Policies not found"];

/// How the broker says that a topic takes no more consumers, or no more subscriptions.
const TOPIC_LIMITS: [&str; 2] = ["Topic reached max consumers limit", "maximum number of subscriptions"];

/// How it says that `subscriptionTypesEnabled` lacks a type.
const TYPE_DISABLED: &str = "sub type";

/// The most of the broker's text that an error quotes.
const MAX_QUOTED_CHARS: usize = 300;

/// The refusals that callers act on, and that an error's kind does not tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// The subscription has consumers that do not share it with this one.
    SubscriptionBusy,
    /// The same, since they differ from it in whether they allow out-of-order delivery.
    OtherOrder,
    /// A non-durable subscription asked for the name of a durable one.
    DurableSubscriptionExists,
    /// Any other request that the broker does not allow, such as one for a partitioned topic as if it were plain.
    NotAllowed,
    /// The topic has as many consumers or subscriptions as it may.
    TopicFull,
    /// The topic takes no producer without a schema.
    SchemaRequired,
    /// The role lacks a permission.
    Unauthorized,
    /// The broker is starting or shutting down, or the topic is moving.
    NotReady,
}

impl Refusal {
    /// The refusal behind an error, if it is one of these.
    pub(crate) fn of(error: &Error) -> Option<Self> {
        error.source()?.downcast_ref::<BrokerError>()?.refusal
    }

    fn classify(code: ServerError, text: &str) -> Option<Self> {
        // Only the start counts, since the opposite refusal begins with "NonDurable subscription".
        if text.starts_with("Durable subscription with the same name") {
            return Some(Self::DurableSubscriptionExists);
        }
        match code {
            _ if TOPIC_LIMITS.iter().any(|words| text.contains(words)) => Some(Self::TopicFull),
            ServerError::NotAllowedError if text.contains(TYPE_DISABLED) => None,
            ServerError::IncompatibleSchema => Some(Self::SchemaRequired),
            ServerError::ConsumerBusy if text.contains(OTHER_ORDER) => Some(Self::OtherOrder),
            ServerError::ConsumerBusy => Some(Self::SubscriptionBusy),
            ServerError::NotAllowedError => Some(Self::NotAllowed),
            ServerError::AuthorizationError => Some(Self::Unauthorized),
            ServerError::ServiceNotReady => Some(Self::NotReady),
            _ => None,
        }
    }
}

/// The broker's answer, kept as the source of an error. It prints only the code.
#[derive(Debug)]
struct BrokerError {
    code: ServerError,
    refusal: Option<Refusal>,
}

impl fmt::Display for BrokerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code.as_str_name())
    }
}

impl std::error::Error for BrokerError {}

/// The error for a command that the broker refused with this code and text.
pub(crate) fn refused(code: ServerError, text: &str) -> Error {
    let (kind, meaning) = kind_and_meaning(code, text);
    // The text of a failed login may quote the token.
    let message = if code == ServerError::AuthenticationError {
        meaning.to_owned()
    } else {
        let quoted: String = text.chars().take(MAX_QUOTED_CHARS).collect();
        format!("{meaning} (Pulsar said {quoted:?})")
    };
    Error::new(kind, message)
        .with_broker_code(code as i32)
        .with_source(BrokerError { code, refusal: Refusal::classify(code, text) })
}

fn kind_and_meaning(code: ServerError, text: &str) -> (ErrorKind, &'static str) {
    use ErrorKind::{Auth, Backend, Conflict, InvalidMessage, InvalidName, NotFound, TooLarge, Unavailable};
    use ServerError as E;
    let says = |words: &str| text.contains(words);
    match code {
        E::AuthenticationError => {
            (Auth, "Pulsar refused the credentials; check `token`, `oauth2` and `tls` in [backends.pulsar]")
        }
        E::AuthorizationError => (
            Auth,
            "the role lacks a permission; grant `produce` to publish or `consume` to subscribe, on the topic or its namespace",
        ),
        _ if MISSING_NAMESPACE.into_iter().any(says) => {
            (NotFound, "the namespace does not exist; create it, or change `tenant` and `namespace`")
        }
        E::TopicNotFound | E::SubscriptionNotFound => {
            (NotFound, "it does not exist, and the broker does not create it; create it there")
        }
        _ if TOPIC_LIMITS.into_iter().any(says) => {
            (Unavailable, "the topic is at its limit of consumers or subscriptions; raise that by its policy")
        }
        E::NotAllowedError if says("max allowed delivery delay") => (
            InvalidMessage,
            "the delay is longer than the namespace allows; shorten it, or change the policy",
        ),
        E::NotAllowedError if says("maximum message size") => {
            (TooLarge, "the topic has a size limit of its own; send less, or raise it")
        }
        E::MetadataError if says("Encryption is required") => {
            (Backend, "the topic demands that producers encrypt, which anymq cannot")
        }
        // Such consumers are not anymq's own, so they will not leave in a moment.
        E::ConsumerBusy if FOREIGN_CONSUMERS.into_iter().any(says) => (
            Conflict,
            "its consumers are of another type; stop them, make them Key_Shared with auto-split and in-order \
             delivery, or use another group",
        ),
        E::ConsumerBusy => (
            Unavailable,
            "someone else is reading it; wait for that to end, stop its subscribers, or use another group",
        ),
        E::NotAllowedError if says("NonDurable subscription with the same name") => {
            (Unavailable, "a reader is using the subscription's name")
        }
        E::ProducerBlockedQuotaExceededError | E::ProducerBlockedQuotaExceededException => {
            (Unavailable, "the backlog quota is used up; consume the backlog, or raise the quota")
        }
        E::InvalidTopicName => (InvalidName, "the broker does not take this name; change it"),
        E::IncompatibleSchema => (Conflict, "the topic enforces a schema that anymq cannot publish under"),
        E::NotAllowedError | E::TopicTerminatedError | E::UnsupportedVersionError | E::ProducerFenced => {
            (Backend, "the broker does not allow this")
        }
        _ => (Unavailable, "the broker cannot serve this for now"),
    }
}

/// The error for a broker that could not be connected to.
pub(crate) fn unreachable(address: impl fmt::Display, why: impl fmt::Display) -> Error {
    let hint = "start the broker, or change `backends.pulsar.url`";
    Error::new(ErrorKind::Unavailable, format!("cannot reach Pulsar at {address}: {why}; {hint}"))
}

/// The error for a socket that failed before the broker had answered the login.
pub(crate) fn handshake(address: &str, error: &io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(why @ rustls::Error::InvalidCertificate(_)) => {
            let hint = "check the host in `url`, and set `tls.ca_file` in [backends.pulsar]";
            Error::new(ErrorKind::Auth, format!("cannot trust Pulsar at {address}: {why}; {hint}"))
        }
        Some(why @ rustls::Error::AlertReceived(_)) => {
            let hint = "check `tls.cert_file` and `tls.key_file` in [backends.pulsar]";
            Error::new(ErrorKind::Auth, format!("Pulsar at {address} refused TLS: {why}; {hint}"))
        }
        _ => process_limits::explain_out_of_files(error).unwrap_or_else(|| unreachable(address, error)),
    }
}

/// The error for something that may work when it is tried again.
pub(crate) fn unavailable(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, text)
}

/// The error for any use after `close`.
pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to Pulsar was closed")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_classified_apart_from_its_kind_and_survives_added_context() {
        use ErrorKind::{Auth, Backend, Conflict, NotFound, Unavailable};
        use Refusal::{DurableSubscriptionExists, NotAllowed, SubscriptionBusy, Unauthorized};
        use ServerError::{AuthorizationError, ConsumerBusy, NotAllowedError, TopicNotFound};
        let durable = "Durable subscription with the same name already exists.";
        for (code, text, kind, refusal) in [
            (NotAllowedError, durable, Backend, Some(DurableSubscriptionExists)),
            (NotAllowedError, &format!("Non{durable}"), Unavailable, Some(NotAllowed)),
            (ConsumerBusy, "", Unavailable, Some(SubscriptionBusy)),
            (ConsumerBusy, "type of 'Shared'", Conflict, Some(SubscriptionBusy)),
            (AuthorizationError, "", Auth, Some(Unauthorized)),
            (TopicNotFound, "", NotFound, None),
        ] {
            let error = refused(code, text).context("cannot subscribe");
            assert_eq!((error.kind(), Refusal::of(&error)), (kind, refusal), "{error}");
        }
        assert_eq!(Refusal::of(&unavailable(format!("{durable:?}"))), None);
    }
}
