//! Results for things that may be missing.

use crate::error::{ErrorKind, Result};

/// Adds [`optional`](Self::optional) to anymq's results.
pub trait OptionalExt<T>: sealed::Sealed {
    /// Turns a `NotFound` error into `None`, and keeps any other error.
    fn optional(self) -> Result<Option<T>>;
}

mod sealed {
    pub trait Sealed {}

    impl<T> Sealed for crate::error::Result<T> {}
}

impl<T> OptionalExt<T> for Result<T> {
    fn optional(self) -> Result<Option<T>> {
        match self {
            Ok(found) => Ok(Some(found)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}
