//! The broker's refusals and the socket's failures, as anymq's errors.

use std::{error::Error as _, fmt, io};

use anymq_core::{Error, ErrorKind};
use pulsar::proto::ServerError;

/// How the broker says that a subscription's consumers are of a type that cannot share it with anymq's.
const FOREIGN_CONSUMERS: [&str; 4] =
    ["type of 'Shared'", "type of 'Failover'", "key_shared mode", "out of order delivery"];

/// The broker's own code, kept as the source of an error.
#[derive(Debug)]
struct Code(ServerError);

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_str_name())
    }
}

impl std::error::Error for Code {}

/// Whether the broker refused with this code.
pub(crate) fn is(error: &Error, code: ServerError) -> bool {
    error.source().and_then(|source| source.downcast_ref::<Code>()).is_some_and(|found| found.0 == code)
}

/// The error for a command that the broker refused.
pub(crate) fn refused(code: ServerError, said: &str) -> Error {
    use ErrorKind::{Auth, Backend, Conflict, InvalidName, NotFound, Unavailable};
    use ServerError as E;
    let has = |words: &str| said.contains(words);
    let (kind, meaning) = match code {
        E::AuthenticationError => {
            // The broker's text may quote the token.
            let text = "Pulsar refused the credentials; check `token` and `tls` in [backends.pulsar]";
            return Error::new(Auth, text).with_source(Code(code));
        }
        E::AuthorizationError => (Auth, "the role lacks a permission; grant it on the namespace"),
        _ if has("Namespace not found") || has("Namespace does not exist") || has("Policies not found") => {
            (NotFound, "the namespace does not exist; create it, or change `tenant` and `namespace`")
        }
        E::TopicNotFound | E::SubscriptionNotFound => {
            (NotFound, "it does not exist, and the broker does not create it; create it there")
        }
        // anymq is never such a member of a group, so waiting for it to leave is pointless.
        E::ConsumerBusy if FOREIGN_CONSUMERS.into_iter().any(has) => (
            Conflict,
            "its consumers are of another type; stop them, make them Key_Shared with auto-split and in-order \
             delivery, or use another group",
        ),
        E::ConsumerBusy => (
            Unavailable,
            "someone else is reading it; wait for that to end, stop its subscribers, or use another group",
        ),
        E::NotAllowedError if has("NonDurable subscription with the same name") => {
            (Unavailable, "a reader is using the subscription's name")
        }
        E::ProducerBlockedQuotaExceededError | E::ProducerBlockedQuotaExceededException => {
            (Unavailable, "the backlog quota is used up; consume the backlog, or raise the quota")
        }
        E::InvalidTopicName => (InvalidName, "the broker does not take this name; change it"),
        E::IncompatibleSchema => (Conflict, "the topic enforces a schema, and anymq sends plain bytes"),
        E::NotAllowedError | E::TopicTerminatedError | E::UnsupportedVersionError | E::ProducerFenced => {
            (Backend, "the broker does not allow this")
        }
        _ => (Unavailable, "the broker cannot serve this for now"),
    };
    let said: String = said.chars().take(300).collect();
    Error::new(kind, format!("{meaning} (Pulsar said {said:?})")).with_source(Code(code))
}

/// The error for a broker that could not be connected to.
pub(crate) fn unreachable(address: impl fmt::Display, why: impl fmt::Display) -> Error {
    let mend = "start the broker, or change `backends.pulsar.url`";
    Error::new(ErrorKind::Unavailable, format!("cannot reach Pulsar at {address}: {why}; {mend}"))
}

/// The error for a socket that failed before the broker had greeted.
pub(crate) fn handshake(address: &str, error: &io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(why @ rustls::Error::InvalidCertificate(_)) => {
            let mend = "check the host in `url`, and set `tls.ca_file` in [backends.pulsar]";
            Error::new(ErrorKind::Auth, format!("cannot trust Pulsar at {address}: {why}; {mend}"))
        }
        Some(why @ rustls::Error::AlertReceived(_)) => {
            let mend = "check `tls.cert_file` and `tls.key_file` in [backends.pulsar]";
            Error::new(ErrorKind::Auth, format!("Pulsar at {address} refused TLS: {why}; {mend}"))
        }
        _ => unreachable(address, error),
    }
}

/// An error that asking again may mend.
pub(crate) fn unavailable(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, text)
}

/// The error for any use after `close`.
pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the connection to Pulsar was closed")
}
