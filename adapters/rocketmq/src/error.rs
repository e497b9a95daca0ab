//! The client's failures and the broker's refusals, as anymq's errors. The client's own texts name no cause.

use std::{error::Error as StdError, fmt::Display, io};

use anymq_core::{Error, ErrorKind, Result};
use rocketmq_protocol::code::response_code::ResponseCode;
use rocketmq_transport::api::TransportError;

const MAX_REMARK: usize = 300;

pub(crate) fn unavailable(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, text)
}

pub(crate) fn unreachable(address: &str, why: impl Display) -> Error {
    let mend = "check that it runs, and `backends.rocketmq.url`";
    unavailable(format!("cannot reach RocketMQ at {address}: {why}; {mend}"))
}

pub(crate) fn transport(address: &str, error: TransportError) -> Error {
    let mut causes =
        std::iter::successors(Some(&error as &(dyn StdError + 'static)), |&cause| cause.source());
    let io = causes.find_map(|cause| cause.downcast_ref::<io::Error>());
    let tls = io.and_then(|io| io.get_ref()?.downcast_ref::<rustls::Error>());
    let mapped = match (tls, io) {
        (Some(tls), _) => Error::new(
            ErrorKind::Auth,
            format!(
                "TLS with RocketMQ at {address} failed: {tls}; check the host name and `backends.rocketmq.tls`"
            ),
        ),
        (None, Some(io)) => unreachable(address, io),
        (None, None) => unreachable(address, "the connection failed"),
    };
    mapped.with_source(error)
}

/// An answer other than success.
pub(crate) fn refusal(code: i32, remark: &str) -> Error {
    use ResponseCode as C;
    let denied =
        (ErrorKind::Auth, "; check `backends.rocketmq.username`, `password` and the user's permissions");
    let (kind, mend) = match ResponseCode::from(code) {
        C::NoPermission => denied,
        // The first generation of access control has no code of its own.
        C::SystemError if remark.contains("AclException") => denied,
        C::TopicNotExist | C::SubscriptionGroupNotExist | C::QueryNotFound => (ErrorKind::NotFound, ""),
        C::FlushDiskTimeout | C::FlushSlaveTimeout => {
            (ErrorKind::Timeout, "; the message may have been stored")
        }
        C::SystemError
        | C::SystemBusy
        | C::ServiceNotAvailable
        | C::SlaveNotAvailable
        | C::FlowControl
        | C::GoAway => (ErrorKind::Unavailable, ""),
        C::MessageIllegal => {
            (ErrorKind::InvalidMessage, "; check the broker's `maxMessageSize` and timer settings")
        }
        C::RequestCodeNotSupported | C::VersionNotSupported => {
            (ErrorKind::Unsupported, "; `backends.rocketmq.url` must name the name servers of RocketMQ 5.x")
        }
        _ => (ErrorKind::Backend, ""),
    };
    let remark = &remark[..remark.floor_char_boundary(MAX_REMARK)];
    Error::new(kind, format!("RocketMQ answered with code {code}, {remark:?}{mend}"))
}

pub(crate) fn unreadable(what: &str) -> Error {
    Error::new(
        ErrorKind::Backend,
        format!("cannot read {what} in RocketMQ's answer; anymq needs RocketMQ 5.x"),
    )
}

pub(crate) fn cannot_start(source: impl StdError + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Backend, "cannot start the RocketMQ client").with_source(source)
}

/// RoundRobin `NotFound` into `None`.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_that_was_not_flushed_or_replicated_is_a_temporary_failure() {
        for code in [10, 11, 12] {
            assert!(refusal(code, "").is_temporary(), "{code}");
        }
    }

    #[test]
    fn a_remark_is_shown_short_and_without_control_characters() {
        let error = refusal(13, &"\u{1b}上".repeat(1000));
        assert!(error.message().len() < 1000 && !error.message().contains('\u{1b}'), "{error}");
    }
}
