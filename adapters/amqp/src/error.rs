//! The client's errors as anymq's.

use std::io;

use anymq_core::{Error, ErrorKind, settings::Endpoint};

use crate::config::Config;

const ACCESS_REFUSED: u16 = 403;
const NOT_FOUND: u16 = 404;
pub(crate) const RESOURCE_LOCKED: u16 = 405;
pub(crate) const PRECONDITION_FAILED: u16 = 406;
const NOT_ALLOWED: u16 = 530;
const NOT_IMPLEMENTED: u16 = 540;

/// The code and the text with which the broker closed a channel or a connection.
pub(crate) fn reply(error: &lapin::Error) -> Option<(u16, &str)> {
    match error.kind() {
        lapin::ErrorKind::ProtocolError(reply) => Some((reply.get_id(), reply.get_message().as_str())),
        _ => None,
    }
}

/// The error of any operation on an open connection.
pub(crate) fn failed(error: lapin::Error) -> Error {
    let Some((code, text)) = reply(&error) else {
        let (kind, text) = match error.kind() {
            lapin::ErrorKind::SerialisationError(_) => {
                (ErrorKind::Backend, "AMQP cannot express the request")
            }
            lapin::ErrorKind::ChannelsLimitReached => (
                ErrorKind::Unavailable,
                "every channel of the connection is in use; subscribe less, or raise RabbitMQ's `channel_max`",
            ),
            _ => (ErrorKind::Unavailable, "the connection to RabbitMQ was lost"),
        };
        return Error::new(kind, text).with_source(error);
    };
    let (kind, mend) = match code {
        ACCESS_REFUSED if text.contains("exclusive use") => (ErrorKind::Unavailable, ""),
        ACCESS_REFUSED => (ErrorKind::Auth, "; check the user's permissions on the virtual host"),
        // A queue whose node is down has the same code as one that does not exist.
        NOT_FOUND if text.contains("- no ") => (ErrorKind::NotFound, ""),
        PRECONDITION_FAILED if text.contains("timed out") => (
            ErrorKind::Unavailable,
            "; handle messages sooner, or raise `consumer_timeout` on the broker and in `[backends.amqp]`",
        ),
        PRECONDITION_FAILED | NOT_IMPLEMENTED => (ErrorKind::Backend, ""),
        _ => (ErrorKind::Unavailable, ""),
    };
    Error::new(kind, format!("RabbitMQ answered {text:?}{mend}"))
}

/// The error of an operation on something that was there a moment ago. Another try declares it again.
pub(crate) fn interrupted(error: lapin::Error) -> Error {
    match failed(error) {
        gone if gone.kind() == ErrorKind::NotFound => Error::new(ErrorKind::Unavailable, gone.message()),
        other => other,
    }
}

/// The error of a try to connect to one host.
pub(crate) fn not_connected(config: &Config, at: &Endpoint, error: lapin::Error) -> Error {
    let (user, vhost) = (&config.username, &config.vhost);
    let io_error = match error.kind() {
        lapin::ErrorKind::IOError(error) => Some(&**error),
        _ => None,
    };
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
    Error::new(kind, format!("RabbitMQ at {at} {problem}"))
}

pub(crate) fn unreachable(config: &Config, why: &str) -> Error {
    let text = format!(
        "cannot reach RabbitMQ at {} ({why}); start it, or change `backends.amqp.url`",
        config.address
    );
    Error::new(ErrorKind::Unavailable, text)
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    let inner = error.get_ref()?;
    inner.downcast_ref().or_else(|| tls_error(inner.downcast_ref()?))
}
