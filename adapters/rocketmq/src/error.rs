//! Socket failures and the broker's refusals, as anymq's errors. No other module reads the broker's codes or its text.

use std::{
    error::Error as StdError,
    fmt::{self, Display},
    io, iter,
};

use anymq_core::{Error, ErrorKind, Result, adapter::process_limits};
use rocketmq_protocol::code::response_code::ResponseCode;
use rocketmq_transport::api::TransportError;

const MAX_REMARK_BYTES: usize = 300;

const NOT_REPLICATED: &str =
    "; only the master has the message; start its slave, or set `backends.rocketmq.accept_unreplicated`";

/// The most descriptors that starting a runtime takes.
const RUNTIME_DESCRIPTORS: usize = 8;

pub(crate) fn unavailable(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, text)
}

/// The error for a server that cannot be reached, unless that is because this process cannot open a socket.
pub(crate) fn unreachable(address: &str, why: impl Display) -> Error {
    if let Err(exhausted) = process_limits::check_open_files(1) {
        return exhausted;
    }
    let hint = "check that it runs, and `backends.rocketmq.url`";
    unavailable(format!("cannot reach RocketMQ at {address}: {why}; {hint}"))
}

pub(crate) fn no_answer(address: &str) -> Error {
    unreachable(address, "it does not answer")
}

pub(crate) fn socket_closed(address: &str) -> Error {
    unreachable(address, "the connection was closed")
}

/// A failure of the client crate's socket. The crate's own text names no cause, so the I/O error is looked for.
pub(crate) fn transport(address: &str, error: TransportError) -> Error {
    let mut causes = iter::successors(Some(&error as &(dyn StdError + 'static)), |&cause| cause.source());
    let mapped = match causes.find_map(|cause| cause.downcast_ref::<io::Error>()) {
        Some(io) => unreachable(address, io),
        None => unreachable(address, "the connection failed"),
    };
    mapped.with_source(error)
}

/// A failure to open a TLS socket. No request has been sent on it.
pub(crate) fn handshake(address: &str, error: io::Error) -> Error {
    let mapped = match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(tls) => {
            let hint = "check the host name and `backends.rocketmq.tls`";
            Error::new(ErrorKind::Auth, format!("TLS with RocketMQ at {address} failed: {tls}; {hint}"))
        }
        None => unreachable(address, &error),
    };
    mapped.with_source(error)
}

/// The end of a TLS socket that was open. Under TLS 1.3 a refused client certificate shows only now, as an alert.
pub(crate) fn own_socket_ended(address: &str, error: io::Error) -> Error {
    let mapped = match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(tls) => {
            unavailable(format!("TLS with RocketMQ at {address} ended: {tls}; check `backends.rocketmq.tls`"))
        }
        None => socket_closed(address),
    };
    mapped.with_source(error)
}

/// Whether a response asks for later requests to use another connection, as a server does that shuts down.
pub(crate) fn is_go_away(code: i32) -> bool {
    ResponseCode::from(code) == ResponseCode::GoAway
}

/// Fails unless a response with this code is a success. A pull that found nothing is one.
pub(crate) fn check_response(code: i32, remark: &str) -> Result<()> {
    use ResponseCode as C;
    match ResponseCode::from(code) {
        C::Success | C::PullNotFound | C::PullRetryImmediately | C::PullOffsetMoved => Ok(()),
        _ => Err(refusal(code, remark)),
    }
}

fn refusal(code: i32, remark: &str) -> Error {
    use ResponseCode as C;
    let denied =
        (ErrorKind::Auth, "; check `backends.rocketmq.username`, `password` and the user's permissions");
    let (kind, hint) = match ResponseCode::from(code) {
        // The broker does not list a group's members as empty. It fails, and only the text tells why.
        C::SystemError if remark.contains("no consumer for this group") => (ErrorKind::NotFound, ""),
        // Brokers before 5.3.2 do not create a group that they are asked about.
        C::SystemError if remark.contains("No group in this broker") => (ErrorKind::NotFound, ""),
        C::NoPermission if remark.contains("subscription group no permission") => {
            (ErrorKind::Auth, "; set the group's `consumeEnable` again")
        }
        // The route changes with these, and the other brokers can still be read.
        C::NoPermission if remark.contains("pulling message is forbidden") => {
            (ErrorKind::Unavailable, "; open the topic and the broker for reading")
        }
        _ if names_an_illegal_queue(remark) => (ErrorKind::Unavailable, ""),
        C::SystemError if remark.contains("timer message is not enabled") => {
            (ErrorKind::Unsupported, "; set the broker's `timerWheelEnable`, or delay by level")
        }
        C::SystemError if remark == "disable" => {
            (ErrorKind::Unsupported, "; set the name server's `enableAllTopicList`")
        }
        C::NoPermission if remark.contains("sending transaction message is forbidden") => (
            ErrorKind::Unsupported,
            "; unset the broker's `rejectTransactionMessage`, or use the outbox of `anymq-sql`",
        ),
        C::NoPermission => denied,
        // The first generation of access control has no code of its own.
        C::SystemError if remark.contains("AclException") => denied,
        C::TopicNotExist | C::SubscriptionGroupNotExist | C::QueryNotFound => (ErrorKind::NotFound, ""),
        C::FlushDiskTimeout => (ErrorKind::Timeout, "; the master has the message, but not yet on its disk"),
        C::FlushSlaveTimeout => (ErrorKind::Timeout, NOT_REPLICATED),
        C::SlaveNotAvailable => (ErrorKind::Unavailable, NOT_REPLICATED),
        C::SystemError | C::SystemBusy | C::ServiceNotAvailable | C::FlowControl | C::GoAway => {
            (ErrorKind::Unavailable, "")
        }
        C::MessageIllegal => {
            (ErrorKind::InvalidMessage, "; check the broker's `maxMessageSize` and timer settings")
        }
        C::RequestCodeNotSupported | C::VersionNotSupported => (
            ErrorKind::Unsupported,
            "; `backends.rocketmq.url` must name the name servers, and neither a broker nor a proxy",
        ),
        _ => (ErrorKind::Backend, ""),
    };
    let remark = &remark[..remark.floor_char_boundary(MAX_REMARK_BYTES)];
    let error = Error::new(kind, format!("RocketMQ answered with code {code}, {remark:?}{hint}"))
        .with_broker_code(code);
    match ResponseCode::from(code) {
        C::FlushDiskTimeout | C::FlushSlaveTimeout | C::SlaveNotAvailable => error.with_stored_in_part(),
        C::SystemBusy | C::FlowControl => error.with_source(Busy),
        _ => error,
    }
}

/// The source of the error for a request that the broker has shed without acting on it.
#[derive(Debug)]
struct Busy;

impl Display for Busy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the broker is busy")
    }
}

impl StdError for Busy {}

pub(crate) fn is_busy(error: &Error) -> bool {
    error.source().is_some_and(|source| source.is::<Busy>())
}

/// Whether a remark, or an error that quotes one, says that the topic has no queue of that id.
pub(crate) fn names_an_illegal_queue(text: &str) -> bool {
    text.contains("queueId[") && text.contains("is illegal")
}

pub(crate) fn no_master(group: &str) -> Error {
    unavailable(format!("RocketMQ's replica group '{group}' has no master; start it, or promote a slave"))
}

/// What those of several servers said that answered. It fails if one has refused for good, or if none has answered.
pub(crate) fn any_success<T>(results: Vec<Result<T>>) -> Result<Vec<T>> {
    let mut answers = Vec::new();
    let mut outage = None;
    for result in results {
        match result {
            Ok(answer) => answers.push(answer),
            Err(error) if error.is_temporary() => outage = Some(error),
            Err(refusal) => return Err(refusal),
        }
    }
    match outage {
        Some(outage) if answers.is_empty() => Err(outage),
        _ => Ok(answers),
    }
}

pub(crate) fn unreadable(what: &str) -> Error {
    Error::new(
        ErrorKind::Backend,
        format!("cannot read {what} in RocketMQ's answer; anymq needs RocketMQ 4.9.4 or later"),
    )
}

pub(crate) fn cannot_encode(source: impl StdError + Send + Sync + 'static) -> Error {
    Error::new(ErrorKind::Backend, "cannot sign or encode a request to RocketMQ").with_source(source)
}

pub(crate) fn cannot_start(source: impl StdError + Send + Sync + 'static) -> Error {
    let exhausted = process_limits::check_open_files(RUNTIME_DESCRIPTORS).err();
    exhausted
        .unwrap_or_else(|| Error::new(ErrorKind::Backend, "cannot start the RocketMQ client"))
        .with_source(source)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_send_that_was_not_flushed_or_replicated_is_a_temporary_failure() {
        for code in [10, 11, 12] {
            assert!(refusal(code, "").is_temporary(), "{code}");
            assert!(refusal(code, "").is_stored_in_part(), "{code}");
        }
    }

    #[test]
    fn a_system_error_is_classified_by_its_remark() {
        let remarks = ["no consumer for this group, g", "org.apache.AclException: no", "disk full"];
        let kinds = remarks.map(|remark| refusal(ResponseCode::SystemError as i32, remark).kind());
        assert_eq!(kinds, [ErrorKind::NotFound, ErrorKind::Auth, ErrorKind::Unavailable]);
    }

    #[test]
    fn only_a_request_that_was_shed_counts_as_busy() {
        let is_busy = |code: ResponseCode| is_busy(&refusal(code as i32, ""));
        assert!(is_busy(ResponseCode::SystemBusy) && !is_busy(ResponseCode::SystemError));
    }

    #[test]
    fn a_remark_is_shown_short_and_without_control_characters() {
        let error = refusal(13, &"\u{1b}上".repeat(1000));
        assert!(error.message().len() < 1000 && !error.message().contains('\u{1b}'), "{error}");
    }
}
