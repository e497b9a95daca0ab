//! Why a command ended early, and the exit status that says so.

use std::{fmt, process::ExitCode};

use anymq::ErrorKind;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// The command line or the configuration is wrong.
    Usage(String),
    /// The operation failed.
    Failed(String),
    /// The operation failed, since something that it names does not exist.
    NotFound(String),
    /// The reader of stdout has stopped reading, as `head` does. The command ends quietly, with status 0.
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
            Self::NotFound(text) => Self::NotFound(change(text)),
            Self::PipeClosed => self,
        }
    }

    pub(crate) fn exit_code(&self) -> ExitCode {
        match self {
            Self::Usage(_) => ExitCode::from(2),
            Self::Failed(_) | Self::NotFound(_) => ExitCode::from(1),
            Self::PipeClosed => ExitCode::SUCCESS,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Usage(text) | Self::Failed(text) | Self::NotFound(text) => text,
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
            ErrorKind::NotFound => Self::NotFound(error.to_string()),
            ErrorKind::Remote => {
                Self::failed(format!("the server failed with code {}: {error}", error.code()))
            }
            _ => Self::failed(error),
        }
    }
}
