//! Opening the file, and laying out a new one. A file that is refused is left as it was.

use std::{
    fs::{self, OpenOptions},
    io,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anymq_core::{Error, ErrorKind, Result, adapter::process_limits::explain_out_of_files};
use parking_lot::Mutex;
use rusqlite::{Connection, MAIN_DB, OpenFlags, Transaction, TransactionBehavior, config::DbConfig};

use crate::{
    config::Config,
    error::{self, Outcome},
};

/// The letters `anmq`.
const APPLICATION_ID: i32 = 0x616e_6d71;
const SCHEMA_VERSION: i32 = 1;

/// Before 3.51.3, a checkpoint that races another connection's write can corrupt the file.
const OLDEST_SAFE_SQLITE: i32 = 3_051_003;

/// How often a statement tries for a lock, and how long it pauses in between: over half a second in all.
const LOCK_TRIES: i32 = 2000;
pub(super) const LOCK_PAUSE: Duration = Duration::from_micros(250);

pub(super) fn open(config: &Config) -> Result<Connection> {
    if rusqlite::version_number() < OLDEST_SAFE_SQLITE {
        let text = format!(
            "this program is linked with SQLite {}, which can corrupt a file that processes share; use 3.51.3 or later",
            rusqlite::version()
        );
        return Err(Error::new(ErrorKind::Unsupported, text));
    }
    let path = &config.path;
    create_if_missing(path)
        .map_err(|error| explain_out_of_files(&error).unwrap_or_else(|| error::not_writable(path, &error)))?;
    // SQLite takes a file of one byte for an empty one, and would overwrite it.
    if fs::metadata(path).is_ok_and(|file| file.len() == 1) {
        return Err(error::not_ours(path));
    }
    // When several processes meet a new file, SQLite refuses all but one at once.
    let deadline = Instant::now() + config.settings.connect_timeout();
    loop {
        match try_open(path).map_err(|failure| failure.explain(path)) {
            Err(error) if error.is_temporary() && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(10));
            }
            outcome => return outcome,
        }
    }
}

/// SQLite would let everybody read it. It gives the files beside it the same permissions.
fn create_if_missing(path: &Path) -> io::Result<()> {
    // Closing a file drops every lock that this process has on it. So no thread goes on until it is closed.
    static CREATING: Mutex<()> = Mutex::new(());
    let _creating = CREATING.lock();
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        Err(_) if !fs::metadata(path)?.is_file() => Err(io::Error::other("it is not a plain file")),
        Err(_) => Ok(()),
        Ok(_) => {
            tracing::info!(?path, "made a new SQLite file");
            Ok(())
        }
    }
}

fn try_open(path: &Path) -> Outcome<Connection> {
    #[allow(unused_mut, reason = "later versions of rusqlite need it")]
    let mut db = Connection::open_with_flags(
        path,
        OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    if db.is_readonly(MAIN_DB)? {
        return Err(error::not_writable(path, &"it is read-only").into());
    }
    db.busy_handler(Some(wait_for_lock))?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let is_new = check_format(&db, path)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    // Without this, a statement is compiled again for each value of its LIMIT.
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA temp_store = MEMORY;
         PRAGMA cache_size = -8192;
         PRAGMA wal_autocheckpoint = 4000;
         PRAGMA journal_size_limit = 33554432;",
    )?;
    db.set_prepared_statement_cache_capacity(64);
    rusqlite::vtab::array::load_module(&db)?;
    if is_new {
        lay_out(&db, path)?;
    }
    Ok(db)
}

/// SQLite's own handler soon pauses for 100 ms, and so would hardly ever find a gap between a busy process's writes.
fn wait_for_lock(tries: i32) -> bool {
    thread::sleep(LOCK_PAUSE);
    tries < LOCK_TRIES
}

/// Says whether the database is still empty.
fn check_format(db: &Connection, path: &Path) -> Outcome<bool> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let found: (i32, i32, i64) = db.query_row(query, [], |row| row.try_into())?;
    match found {
        (0, 0, 0) => Ok(true),
        (APPLICATION_ID, SCHEMA_VERSION, _) => Ok(false),
        (APPLICATION_ID, version, _) if version > SCHEMA_VERSION => {
            let problem = format_args!(
                "has schema version {version}, and this anymq knows only up to {SCHEMA_VERSION}; upgrade anymq"
            );
            Err(error::about(path, ErrorKind::Unsupported, problem).into())
        }
        _ => Err(error::not_ours(path).into()),
    }
}

fn lay_out(db: &Connection, path: &Path) -> Outcome<()> {
    let transaction = Transaction::new_unchecked(db, TransactionBehavior::Immediate)?;
    // Another process may have been quicker.
    if check_format(db, path)? {
        db.execute_batch(include_str!("schema.sql"))?;
        db.pragma_update(None, "application_id", APPLICATION_ID)?;
        db.pragma_update(None, "user_version", SCHEMA_VERSION)?;
    }
    Ok(transaction.commit()?)
}

/// What tells the database and its two side files from others that have taken their names. None for one that is missing.
pub(super) fn identity(db: &Connection) -> [Option<u64>; 3] {
    ["", "-wal", "-shm"].map(|suffix| inode(&fs::metadata(format!("{}{suffix}", db.path()?)).ok()?))
}

#[cfg(unix)]
fn inode(file: &fs::Metadata) -> Option<u64> {
    Some(std::os::unix::fs::MetadataExt::ino(file))
}

/// Windows does not let an open file be deleted.
#[cfg(not(unix))]
fn inode(_: &fs::Metadata) -> Option<u64> {
    None
}
