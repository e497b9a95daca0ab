//! Why a command ended early, and the exit status that says so.

use std::{fmt, process::ExitCode};

use anymq::ErrorKind;

use crate::output;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The command line or the configuration is wrong.
    Usage(String),
    /// The operation failed.
    Failed(String),
    /// The reader of stdout has all it wants.
    PipeClosed,
}

impl Failure {
    pub(crate) fn usage(text: impl fmt::Display) -> Self {
        Self::Usage(text.to_string())
    }

    pub(crate) fn failed(text: impl fmt::Display) -> Self {
        Self::Failed(text.to_string())
    }

    /// Changes the text and keeps the exit status.
    pub(crate) fn reword(self, change: impl FnOnce(String) -> String) -> Self {
        match self {
            Self::Usage(text) => Self::Usage(change(text)),
            Self::Failed(text) => Self::Failed(change(text)),
            Self::PipeClosed => self,
        }
    }

    pub(crate) fn report(self) -> ExitCode {
        let status = match self {
            Self::Usage(_) => 2,
            Self::Failed(_) => 1,
            Self::PipeClosed => return ExitCode::SUCCESS,
        };
        output::error(self);
        ExitCode::from(status)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Usage(text) | Self::Failed(text) => text,
            Self::PipeClosed => "stdout is closed",
        })
    }
}

impl std::error::Error for Failure {}

impl From<anymq::Error> for Failure {
    fn from(error: anymq::Error) -> Self {
        tracing::debug!(?error, "the operation failed");
        match error.kind() {
            ErrorKind::Config | ErrorKind::InvalidName | ErrorKind::Unsupported => Self::usage(error),
            ErrorKind::Remote => {
                Self::failed(format!("the server failed with code {}: {error}", error.code()))
            }
            _ => Self::failed(error),
        }
    }
}
