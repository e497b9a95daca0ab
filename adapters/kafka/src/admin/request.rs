//! What the admin client's requests have in common.

use std::time::Duration;

use rdkafka::{admin::AdminOptions, error::RDKafkaErrorCode as Code};

pub(super) fn options(timeout: Duration) -> AdminOptions {
    AdminOptions::new().request_timeout(Some(timeout)).operation_timeout(Some(timeout))
}

/// The broker's error for the one topic or group that a request named.
pub(super) fn error_code(answer: Vec<Result<String, (String, Code)>>) -> Option<Code> {
    answer.into_iter().find_map(Result::err).map(|(_, code)| code)
}
