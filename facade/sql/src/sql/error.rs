//! sqlx's errors, in anymq's terms. Nothing else reads a database's codes.

use anymq::{Error, ErrorKind};
use sqlx::error::DatabaseError;

use super::dialect::FORMAT_VERSION;

const MAKE_TABLES: &str = "make anymq's tables with `anymq outbox init`, or with `Store::init`";

/// What a failure is, and its mend.
type Diagnosis = (ErrorKind, &'static str);

const MISSING_TABLE: Diagnosis = (ErrorKind::NotFound, MAKE_TABLES);
const CHANGED_TABLE: Diagnosis =
    (ErrorKind::Conflict, "compare anymq's tables with `anymq outbox init --print`");
const BAD_LOGIN: Diagnosis = (ErrorKind::Auth, "check the user and the password in its URL");
const NO_RIGHT: Diagnosis = (ErrorKind::Auth, "check the URL, and the user's rights on anymq's tables");
const NO_DATABASE: Diagnosis = (ErrorKind::Config, "check the database's name in the URL");
const NOT_NOW: Diagnosis = (ErrorKind::Unavailable, "it may work later");
const OTHER: Diagnosis = (ErrorKind::Backend, "see the database's log");

pub(crate) fn explain(error: sqlx::Error) -> Error {
    use sqlx::Error as E;
    let (kind, text) = match &error {
        E::Database(refusal) => {
            let (kind, mend) = diagnose(&**refusal);
            (kind, format!("the database says: {}; {mend}", refusal.message()))
        }
        E::Io(_) | E::Protocol(_) | E::WorkerCrashed => {
            (ErrorKind::Unavailable, format!("{error}; check that it runs, and its URL"))
        }
        E::PoolTimedOut => (
            ErrorKind::Unavailable,
            "no connection to the database came in time; check that it runs, its URL, and the size of the pool".into(),
        ),
        E::PoolClosed => (ErrorKind::Closed, "the pool of connections to the database is closed".into()),
        E::Tls(_) => (ErrorKind::Auth, format!("{error}; check the TLS options in the database's URL")),
        E::Configuration(_) => {
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            (ErrorKind::Config, format!("the database's URL cannot be used: {}", causes.last().unwrap_or(&error)))
        }
        _ => (ErrorKind::Backend, format!("the database has failed: {error}")),
    };
    Error::new(kind, text).with_source(error)
}

fn diagnose(refusal: &dyn DatabaseError) -> Diagnosis {
    let code = refusal.code().unwrap_or_default();
    #[cfg(feature = "sqlite")]
    if refusal.try_downcast_ref::<sqlx::sqlite::SqliteError>().is_some() {
        // The low byte is the primary code.
        return match code.parse::<u32>().unwrap_or_default() & 0xff {
            // With 17, another connection has changed the schema while the statement was compiled.
            1 | 17 if refusal.message().starts_with("no such table") => MISSING_TABLE,
            1 if refusal.message().contains("column") => CHANGED_TABLE,
            5 | 6 | 10 | 13 | 15 | 17 => NOT_NOW,
            8 => NO_RIGHT,
            14 | 26 => (
                ErrorKind::Config,
                "check the path in the URL; only `anymq outbox init` makes a new file, in a folder that exists",
            ),
            _ => OTHER,
        };
    }
    #[cfg(feature = "mysql")]
    match refusal.try_downcast_ref::<sqlx::mysql::MySqlDatabaseError>().map(|error| error.number()) {
        Some(1044 | 1142 | 1143) => return NO_RIGHT,
        Some(1049) => return NO_DATABASE,
        // MySQL 8.4 picks a login plugin at random for a user that it does not know, and may then say that it is not loaded.
        Some(1524) => return BAD_LOGIN,
        // Their SQLSTATE says nothing: limits on connections, a full disk, a lock's timeout, a failed commit, a replica, and a
        // connection that the server has ended.
        Some(1040 | 1203 | 1226 | 1021 | 1114 | 1205 | 1180 | 1290 | 1836 | 1927 | 4031) => return NOT_NOW,
        _ => {}
    }
    // The SQLSTATE, whose first two characters are its class.
    match (&*code, code.get(..2).unwrap_or_default()) {
        ("42P01" | "42S02", _) => MISSING_TABLE,
        ("42703" | "42S22", _) => CHANGED_TABLE,
        ("42501", _) => NO_RIGHT,
        ("3D000", _) => NO_DATABASE,
        (_, "28") => BAD_LOGIN,
        ("25006" | "55P03", _) | (_, "08" | "40" | "53" | "57" | "58" | "70") => NOT_NOW,
        _ => OTHER,
    }
}

/// Fails unless this is the version that the crate writes. None means that `anymq_format` has no row.
pub(crate) fn check_version(version: Option<i64>) -> anymq::Result<()> {
    match version {
        Some(FORMAT_VERSION) => Ok(()),
        Some(other) => Err(Error::new(
            ErrorKind::Unsupported,
            format!(
                "anymq's tables have format version {other}, and this anymq knows only {FORMAT_VERSION}; upgrade anymq"
            ),
        )),
        None => {
            Err(Error::new(ErrorKind::NotFound, format!("the table anymq_format is empty; {MAKE_TABLES}")))
        }
    }
}
