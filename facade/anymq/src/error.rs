//! Errors that many parts of the engine give.

use anymq_core::{Error, ErrorKind, Result};

pub(crate) fn shut_down() -> Error {
    Error::new(ErrorKind::Closed, "this Mq is shut down; create a new one")
}

pub(crate) fn bad_option(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, text)
}

/// Does the work of one of the program's operations, and names that and its topic in an error.
pub(crate) async fn during<T>(
    operation: &'static str,
    topic: Option<&str>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    work.await.map_err(|error| match topic {
        Some(topic) => error.with_operation(operation).with_topic(topic),
        None => error.with_operation(operation),
    })
}
