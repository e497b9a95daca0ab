//! lapin's errors as anymq's. This is the only module that looks at the broker's reply codes and texts.

use std::io;

use anymq_core::{Error, ErrorKind, adapter::process_limits, settings::Endpoint};

use crate::config::{Config, QueueType};

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
const RESOURCE_LOCKED: u16 = 405;
const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;
const NOT_IMPLEMENTED: u16 = 540;

/// How the broker says that a queue exists and cannot be reached. It has the same code for that as for one that is missing.
const QUEUE_IS_AWAY: [&str; 4] =
    ["down or inaccessible", "is stopped by supervisor", "has crashed", "due to timeout"];

/// The error of any operation on an open connection.
pub(crate) fn failed(error: lapin::Error) -> Error {
    let Some((code, text)) = reply(&error) else { return client_failed(error) };
    let (kind, hint) = match code {
        ACCESS_REFUSED if text.contains("exclusive use") => (ErrorKind::Unavailable, ""),
        ACCESS_REFUSED => (ErrorKind::Auth, "; grant that in the user's permissions on the virtual host"),
        NOT_FOUND if !QUEUE_IS_AWAY.iter().any(|words| text.contains(words)) => (ErrorKind::NotFound, ""),
        PRECONDITION_FAILED if text.contains("timed out") => (
            ErrorKind::Unavailable,
            "; handle messages sooner, or raise `consumer_timeout` on the broker and in `[backends.amqp]`",
        ),
        PRECONDITION_FAILED | NOT_IMPLEMENTED => (ErrorKind::Backend, ""),
        _ => (ErrorKind::Unavailable, ""),
    };
    Error::new(kind, format!("RabbitMQ answered {text:?}{hint}")).with_broker_code(code.into())
}

/// The error of an operation on something that existed a moment ago. If it is missing, the error is temporary, since
/// another try declares it again.
pub(crate) fn interrupted(error: lapin::Error) -> Error {
    as_interruption(failed(error))
}

pub(crate) fn as_interruption(error: Error) -> Error {
    if error.kind() != ErrorKind::NotFound {
        return error;
    }
    let interruption = Error::new(ErrorKind::Unavailable, error.message());
    match error.broker_code() {
        Some(code) => interruption.with_broker_code(code),
        None => interruption,
    }
}

/// The error of a published message whose channel was closed before its confirmation came.
pub(crate) fn not_confirmed(error: lapin::Error, body_bytes: usize) -> Error {
    match reply(&error) {
        Some((code, why)) if why.contains(&format!("message size {body_bytes} ")) => {
            let text = format!("RabbitMQ answered {why:?}; send less, or raise its `max_message_size`");
            Error::new(ErrorKind::TooLarge, text).with_broker_code(code.into())
        }
        Some((_, why)) if why.contains("message size") => {
            Error::new(ErrorKind::Unavailable, "RabbitMQ closed the channel over another, oversized message")
        }
        // The broker does not say which message it refused. It may have stored this one, and not yet confirmed it.
        _ => interrupted(error).with_may_be_stored(),
    }
}

/// The error of a message that was not sent, since its channel was lost over earlier ones.
pub(crate) fn closed_by_others(error: lapin::Error) -> Error {
    Error::new(ErrorKind::Unavailable, "the channel to RabbitMQ was lost before the message was sent")
        .with_source(error)
}

/// The error of a published message that the broker answered with `basic.nack`.
pub(crate) fn nacked() -> Error {
    let text =
        "a queue rejected the message: it is at its length limit, or out of service; others may have a copy";
    Error::new(ErrorKind::Unavailable, text)
}

/// The error of a publish during a memory or disk alarm.
pub(crate) fn blocked(kind: ErrorKind) -> Error {
    Error::new(kind, "RabbitMQ is blocking publishers because it is short of memory or disk; free some")
}

/// Whether the request was about a queue that is exclusive to another connection, or to its single active consumer.
pub(crate) fn is_locked(error: &lapin::Error) -> bool {
    matches!(reply(error), Some((RESOURCE_LOCKED, _)))
}

/// The broker's explanation, if it refused to declare a queue because that exists with other arguments.
pub(crate) fn inequivalent_arguments(error: &lapin::Error) -> Option<&str> {
    match reply(error) {
        Some((PRECONDITION_FAILED, why)) if why.contains("inequivalent") => Some(why),
        _ => None,
    }
}

/// What a queue is, by the broker's refusal of a consumer that names a stream's offset and has no prefetch. A stream wants the
/// prefetch, and any other queue refuses the offset.
pub(crate) enum Probed {
    Queue(QueueType),
    Stream,
}

impl Probed {
    pub(crate) fn of(error: &lapin::Error) -> Option<Self> {
        match reply(error)? {
            (PRECONDITION_FAILED, why) if why.contains("prefetch count is not set") => Some(Self::Stream),
            (PRECONDITION_FAILED, why) if why.ends_with("rabbit_quorum_queue") => {
                Some(Self::Queue(QueueType::Quorum))
            }
            (PRECONDITION_FAILED, why) if why.ends_with("rabbit_classic_queue") => {
                Some(Self::Queue(QueueType::Classic))
            }
            _ => None,
        }
    }
}

/// The error of a try to connect to one host.
pub(crate) fn not_connected(config: &Config, host: &Endpoint, user: &str, error: lapin::Error) -> Error {
    let vhost = &config.vhost;
    let io_error = match error.kind() {
        lapin::ErrorKind::IOError(error) => Some(&**error),
        _ => None,
    };
    if let Some(exhausted) = io_error.and_then(process_limits::explain_out_of_files) {
        return exhausted;
    }
    let (kind, problem) = match (reply(&error), io_error.and_then(tls_error)) {
        (Some((ACCESS_REFUSED, _)), _) => (
            ErrorKind::Auth,
            format!("refused the user {user:?}; check `backends.amqp.username` and `password`"),
        ),
        (Some((NOT_ALLOWED, text)), _) if text.ends_with("not found") => (
            ErrorKind::Config,
            format!("has no virtual host {vhost:?}; check the path of `backends.amqp.url`"),
        ),
        (Some((NOT_ALLOWED, text)), _) if !text.contains("limit") => (
            ErrorKind::Auth,
            format!("keeps the user {user:?} out of the virtual host {vhost:?}; grant access"),
        ),
        (_, Some(rustls::Error::InvalidMessage(_))) => {
            (ErrorKind::Config, "does not speak TLS; check the scheme and port of `backends.amqp.url`".into())
        }
        (_, Some(why)) => (
            ErrorKind::Auth,
            format!("failed the TLS handshake ({why}); check the host name and `backends.amqp.tls`"),
        ),
        _ => return unreachable(config, &error.to_string()),
    };
    let refusal = Error::new(kind, format!("RabbitMQ at {host} {problem}"));
    match reply(&error) {
        Some((code, _)) => refusal.with_broker_code(code.into()),
        None => refusal,
    }
}

pub(crate) fn unreachable(config: &Config, why: &str) -> Error {
    let text = format!(
        "cannot reach RabbitMQ at {} ({why}); start it, or change `backends.amqp.url`",
        config.address
    );
    Error::new(ErrorKind::Unavailable, text)
}

/// The code and the text with which the broker closed a channel or a connection.
fn reply(error: &lapin::Error) -> Option<(u16, &str)> {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(reply) => Some((reply.get_id(), reply.get_message().as_str())),
        _ => None,
    }
}

/// An error that comes from lapin itself, with no reply from the broker.
fn client_failed(error: lapin::Error) -> Error {
    let (kind, text) = match error.kind() {
        lapin::ErrorKind::SerialisationError(_) => (ErrorKind::Backend, "AMQP cannot express the request"),
        lapin::ErrorKind::ChannelsLimitReached => (
            ErrorKind::Unavailable,
            "every channel of the connection is in use; subscribe less, or raise RabbitMQ's `channel_max`",
        ),
        _ => (ErrorKind::Unavailable, "the connection to RabbitMQ was lost"),
    };
    Error::new(kind, text).with_source(error)
}

/// The rustls error inside an I/O error, however deeply it is wrapped.
fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    let inner = error.get_ref()?;
    inner.downcast_ref().or_else(|| tls_error(inner.downcast_ref()?))
}
