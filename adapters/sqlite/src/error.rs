//! SQLite's errors, in anymq's terms.

use std::{fmt::Display, path::Path};

use anymq_core::{Error, ErrorKind, adapter::process_limits::check_open_files};
use rusqlite::ErrorCode;

/// What statements give. `?` takes both SQLite's errors and anymq's.
pub(crate) type Outcome<T> = Result<T, Failure>;

pub(crate) enum Failure {
    /// It rolls the whole transaction back.
    Sqlite(rusqlite::Error),
    /// It fails only its own request, and undoes nothing.
    Refused(Error),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Failure {
    pub(crate) fn explain(self, path: &Path) -> Error {
        match self {
            Self::Refused(error) => error,
            Self::Sqlite(rusqlite::Error::QueryReturnedNoRows) => damaged(path, &"a row is missing"),
            Self::Sqlite(error) => match error.sqlite_error() {
                Some(result) => describe(path, &error).with_broker_code(result.extended_code),
                None => describe(path, &error),
            },
        }
    }
}

fn describe(path: &Path, error: &rusqlite::Error) -> Error {
    let (kind, problem) = match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::FileLockingProtocolFailed) => (
            ErrorKind::Unavailable,
            "is held by another process in the middle of a write; if that is stopped, resume or end it"
                .into(),
        ),
        Some(ErrorCode::DiskFull) => {
            (ErrorKind::Unavailable, "cannot grow, since its disk is full; free some space".into())
        }
        Some(ErrorCode::SystemIoFailure) => (
            ErrorKind::Unavailable,
            format!("cannot be read or written ({error}); check its disk, and that there is space on it"),
        ),
        Some(ErrorCode::ReadOnly | ErrorCode::CannotOpen | ErrorCode::PermissionDenied) => {
            // SQLite does not say when it is out of descriptors. It needs one for each of its three files.
            return check_open_files(3).err().unwrap_or_else(|| not_writable(path, error));
        }
        Some(ErrorCode::NotADatabase) => return not_ours(path),
        Some(ErrorCode::DatabaseCorrupt) => return damaged(path, error),
        _ => (ErrorKind::Backend, format!("cannot be used: {error}")),
    };
    about(path, kind, problem)
}

pub(crate) fn about(path: &Path, kind: ErrorKind, problem: impl Display) -> Error {
    Error::new(kind, format!("the file {path:?} {problem}"))
}

pub(crate) fn not_writable(path: &Path, cause: &dyn Display) -> Error {
    let problem = format_args!(
        "cannot be opened for writing ({cause}); its folder must exist, and this user must be allowed to write both \
         the folder and the file; or change `backends.sqlite.path`"
    );
    about(path, ErrorKind::Config, problem)
}

pub(crate) fn not_ours(path: &Path) -> Error {
    about(
        path,
        ErrorKind::Config,
        "is not a database of anymq; give `backends.sqlite.path` a file of its own",
    )
}

fn damaged(path: &Path, cause: &dyn Display) -> Error {
    let problem = format_args!(
        "is damaged ({cause}); restore a backup, or rescue what is left with `.recover` in sqlite3"
    );
    about(path, ErrorKind::Backend, problem)
}
