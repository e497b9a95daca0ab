//! Errors that many parts of the engine give.

use anymq_core::{Error, ErrorKind};

pub(crate) fn shut_down() -> Error {
    Error::new(ErrorKind::Closed, "this Mq is shut down; create a new one")
}

pub(crate) fn bad_option(text: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, text)
}
